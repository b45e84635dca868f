"""Commands about the champion: promote, rollback and reprove."""

from argparse import Namespace

from autoosd.cli.output import Reply
from autoosd.cli.state import open_store, settings_or_defaults
from autoosd.deploy import record, whole, withdrawal
from autoosd.deploy.champions import Champions
from autoosd.errors import AutoosdError, InputError
from autoosd.host import kernel
from autoosd.kexec import image, reboot
from autoosd.machine import health_check
from autoosd.monitor import metrics
from autoosd.settings_files import load_settings
from autoosd.trial import control, this_machine
from autoosd.trial.records import Request, Trial
from autoosd.trial.store import writer_lock


def promote(arguments: Namespace) -> Reply:
    """Have later boots enter the champion, or start its completion if its kernel is not whole."""
    settings, state_dir = load_settings(arguments.settings), arguments.state_dir
    running = this_machine.running()
    with open_store(arguments) as store:
        latest = store.campaign()
        if (latest and not latest.ended) or running.temporary:
            raise AutoosdError(
                "the campaign is under way", "wait for its end, or `autoosctl stop` it"
            )
        # Under a champion, the running kernel has a command line and a release of its own.
        stock = (kernel.command_line(), kernel.release())
        if latest and running.promoted:
            stock = (latest.setup.cmdline, latest.setup.stock.release)
        store.note(constraints := this_machine.board(settings).facts.constraints(*stock))
        best = _chosen(Champions(store, settings), arguments.trial)
        campaign = store.campaign(best.experiment.campaign)
    assert campaign
    assert latest
    if objection := record.objection(best, settings, constraints, arguments.approve):
        raise objection
    identity = (
        image.stock_identity(settings.stock) if running.on_stock else latest.setup.stock_identity
    )
    if campaign.setup.stock_identity != identity:
        raise AutoosdError("the stock kernel has been updated since", "start a new campaign")
    losses, missing = record.losses(best, settings), whole.missing(best.lacks, settings)
    completes = bool(missing) or not best.kernels["candidate"].is_intact()
    if completes:
        request = Request(
            purpose="complete",
            given=best.changes,
            whole=True,
            completes=best.id,
            approved=arguments.approve,
        )
        control.request(state_dir, request)
        text = (
            f"The kernel of trial {best.id} {f'lacks {missing}' if missing else 'is gone'}. It is"
            " now built whole in the background, confirmed with reboots if its code differs, and"
            " then promoted. Follow it with `autoosctl status`."
        )
    else:
        with writer_lock(state_dir), record.lock(state_dir):
            promotion = record.of_trial(
                campaign, best, health_check.settled_snapshot(settings.health)
            )
            record.stored(state_dir).save(promotion)
        metrics.publish(state_dir, settings)
        score = best.observation.against_stock
        text = f"From the next boot on, the machine enters trial {best.id}: {score}."
    lines = [text, "It gives up:" if losses else "It gives up nothing that is known."]
    lines += [f"  {loss}" for loss in losses]
    return Reply({"trial": best.id, "completing": completes, "gives_up": losses}, "\n".join(lines))


def _chosen(champions: Champions, number: int | None) -> Trial:
    if number is not None:
        trial = champions.store.trial(number)
        if not (trial and trial.observation.proved):
            raise InputError(f"trial {number} has proved no gain", "see `autoosctl trials`")
        return trial
    if best := champions.champion():
        return best
    for trial, why in champions.passed_over():
        raise AutoosdError(f"trial {trial.id} is not champion: {why.cause}", why.hint)
    raise AutoosdError("there is no champion", "see `autoosctl trials`")


def withdraw(arguments: Namespace) -> None:
    """End any campaign, forget the promoted champion and the built kernels, and update metrics."""
    settings = settings_or_defaults(arguments)
    withdrawal.withdraw(arguments.state_dir, settings)
    metrics.publish(arguments.state_dir, settings)


def rollback(arguments: Namespace) -> Reply:
    """Return to the stock kernel for good, with a reboot if another kernel is running."""
    withdraw(arguments)
    running = this_machine.running()
    reboots = not running.on_stock and not (running.promoted and arguments.no_reboot)
    text = "The machine runs its stock kernel."
    if not running.on_stock:
        text = f"The machine {'now reboots' if reboots else 'will boot'} into its stock kernel."
    if reboots:
        reboot.reboot_through_firmware()
    return Reply({"reboots": reboots}, text)


def reprove(arguments: Namespace) -> Reply:
    """Start a campaign of one trial, with the promoted champion's changes."""
    promotion = record.stored(arguments.state_dir).load()
    if not promotion:
        raise AutoosdError("no champion has been promoted", "`systemctl start autoosd` finds one")
    control.request(arguments.state_dir, Request(purpose="reprove", given=promotion.tuning.changes))
    text = (
        f"Trying the changes of trial {promotion.trial} again. Follow it with `autoosctl status`."
    )
    return Reply({"trial": promotion.trial}, text)
