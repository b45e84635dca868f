"""Commands about the champion: promote, rollback and reprove."""

from argparse import Namespace
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from autoosd.change import STAGES
from autoosd.cli.output import Reply
from autoosd.cli.state import open_store, settings_or_defaults
from autoosd.deploy import history, record, updates, whole, withdrawal
from autoosd.deploy.champions import Champions
from autoosd.deploy.keeper import Keeper
from autoosd.deploy.record import Promotion
from autoosd.deploy.tuning import Tuning
from autoosd.deploy.updates import Carry
from autoosd.errors import AutoosdError, InputError
from autoosd.host import kernel
from autoosd.kexec import image, reboot
from autoosd.knobs.kinds import stage_of
from autoosd.machine import health_check
from autoosd.monitor import metrics
from autoosd.settings import Settings
from autoosd.settings_files import load_settings
from autoosd.trial import control, this_machine
from autoosd.trial.board import Running
from autoosd.trial.records import Campaign, Request, Trial
from autoosd.trial.store import Store, writer_lock


def promote(arguments: Namespace) -> Reply:
    """Promote the champion, or start what it needs first: its completion, or its carrying over."""
    promoting = _Promoting.of(arguments, arguments.trial, arguments.approve)
    return promoting.run(arguments.now)


@dataclass
class _Promoting:
    """A trial that may be promoted, with the machine as it is now."""

    state_dir: Path
    settings: Settings
    running: Running
    stock: str  # the identity of the present stock kernel
    latest: Campaign
    campaign: Campaign  # the trial's own
    trial: Trial
    approved: bool

    @classmethod
    def of(cls, arguments: Namespace, number: int | None, approved: bool) -> "_Promoting":
        """Raise an error unless this trial, or else the champion, may be promoted now."""
        settings, running = load_settings(arguments.settings), this_machine.running()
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
            best = _chosen(Champions(store, settings), number)
            campaign = store.campaign(best.experiment.campaign)
        assert campaign
        assert latest
        if objection := record.objection(best, settings, constraints, approved):
            raise objection
        identity = latest.setup.stock_identity
        if running.on_stock:
            identity = image.stock_identity(settings.stock)
        facts = (running, identity, latest, campaign, best, approved)
        return cls(arguments.state_dir, settings, *facts)

    def run(self, now: bool) -> Reply:
        """Promote it, or start what it needs first."""
        trial, settings = self.trial, self.settings
        carries = self.campaign.setup.stock_identity != self.stock
        if now or carries:
            why = "--now" if now else "the stock kernel has been updated since, and a carry"
            control.require_served(self.state_dir, why)
        control.stop_following(self.state_dir)
        try:
            lacking = None if carries else self._lacking()
            if carries:
                reply = self._carry()
            else:
                reply = self._complete(lacking, now) if lacking else self._promote(now)
        finally:
            control.start_following(self.state_dir)
        metrics.publish(self.state_dir, settings)
        losses = record.losses(trial, settings)
        lines = [reply.text, "It gives up:" if losses else "It gives up nothing that is known."]
        lines += [f"  {loss}" for loss in losses]
        next_steps = {"running": False, "completing": bool(lacking), "carrying": carries}
        data = {"trial": trial.id, **next_steps, "gives_up": losses, **reply.data}
        return Reply(data, "\n".join(lines), reply.ok)

    def _lacking(self) -> str | None:
        """Say why the trial's kernel has to be built or installed again."""
        candidate = self.trial.kernels["candidate"]
        if missing := whole.missing(self.trial.lacks, self.settings):
            return f"lacks {missing}"
        if not candidate.is_intact():
            return "is gone"
        kernels = this_machine.board(self.settings).kernels
        added = kernels.lacking(candidate, self.campaign.setup.stock.release)
        return f"lacks {', '.join(added)}" if added else None

    def _complete(self, lacking: str, now: bool) -> Reply:
        request = Request(
            purpose="complete",
            given=self.trial.changes,
            whole=True,
            completes=self.trial.id,
            approved=self.approved,
            now=now,
        )
        control.request(self.state_dir, request)
        return Reply(
            {},
            f"The kernel of trial {self.trial.id} {lacking}. It is now built whole in the"
            " background, confirmed with reboots if its code differs, and then promoted."
            " Follow it with `autoosctl status`.",
        )

    def _carry(self) -> Reply:
        tuning = Tuning.of(self.campaign, self.trial)
        dearest = max(map(stage_of, tuning.changes), key=STAGES.index)
        carry = Carry(
            tuning=tuning, stock=self.stock, stages=[dearest], asked=True, concluded=self.latest.id
        )
        with record.lock(self.state_dir):
            updates.stored(self.state_dir).save(carry)
        reboots = "needs no reboot" if self.trial.live else "reboots the machine"
        return Reply(
            {},
            f"The stock kernel has been updated since trial {tuning.trial}. Its changes are now"
            f" tried on Linux {carry.release}, which {reboots}, and promoted if they still gain."
            " Follow it with `autoosctl status`.",
        )

    def _promote(self, now: bool) -> Reply:
        trial, state_dir, boot_id = self.trial, self.state_dir, self.running.boot_id
        with writer_lock(state_dir):
            healthy = health_check.settled_snapshot(self.settings.health)
            promotion = record.of_trial(self.campaign, trial, healthy)
            if (old := record.stored(state_dir).load()) and old.trial == trial.id:
                promotion.origin = old.origin
                if old.healthy_boot == boot_id:  # it goes on running
                    promotion.nonce, promotion.healthy_boot = old.nonce, boot_id
                    promotion.failures = 1
            history.promote(state_dir, promotion)
            is_running = promotion.healthy_boot == boot_id
            failures = self._enter_now(promotion) if now else []
        if failures:
            text = f"Trial {trial.id} is promoted, but its values were taken back: {failures[0]}"
            return Reply({}, text, ok=False)
        is_running |= now and promotion.live and self.running.on_stock
        text = f"From the next boot on, the machine uses the changes of trial {trial.id}"
        if is_running:
            text = f"The machine uses the changes of trial {trial.id}, now and in each later boot"
        lines = [f"{text}. Its gain is {promotion.tuning.against_stock.in_percent}."]
        if now and not is_running:
            blocker = this_machine.board(self.settings).policy.blocker()
            waits = f"It waits to reboot, since {blocker.why}." if blocker else "It now reboots."
            lines.append(waits)
        outlook = updates.outlook(promotion, self.settings)
        lines.append(f"A kernel update drops it; {outlook}.")
        return Reply({"running": is_running}, "\n".join(lines))

    def _enter_now(self, promotion: Promotion) -> list[str]:
        """Set its runtime values, and have the machine rebooted if it takes more than those."""
        failures: list[str] = []
        if self.running.on_stock and promotion.launch.values:
            with closing(Store(self.state_dir)) as store:
                keeper = Keeper(store, this_machine.board(self.settings), self.settings)
                failures = keeper.enter_now(kernel.command_line())
        elif promotion.healthy_boot == self.running.boot_id:
            values = this_machine.board(self.settings).values
            values.set_values(promotion.launch.values, None)  # they may have been overridden
        if not failures:
            record.make_due(self.state_dir, self.running.boot_id)
        return failures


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
    if arguments.previous:
        return _return_to_previous(arguments)
    withdraw(arguments)
    running = this_machine.running()
    reboots = not running.on_stock and not (running.promoted and arguments.no_reboot)
    text = "The machine runs its stock kernel."
    if not running.on_stock:
        text = f"The machine {'now reboots' if reboots else 'will boot'} into its stock kernel."
    if reboots:
        reboot.reboot_through_firmware()
    return Reply({"reboots": reboots}, text)


def _return_to_previous(arguments: Namespace) -> Reply:
    """Give up the promoted champion for the one that it replaced."""
    state_dir = arguments.state_dir
    if not (past := history.previous(state_dir)):
        raise AutoosdError(
            "no earlier champion was replaced on this stock kernel",
            "see `autoosctl history`; `autoosctl rollback` returns to stock",
        )
    promoting = _Promoting.of(arguments, past.tuning.trial, approved=True)
    control.require_served(state_dir, "--previous")
    # First, so that a power cut or a failure leaves stock, and not what the user has rejected.
    control.stop_following(state_dir)
    history.retire(state_dir)
    this_machine.board(promoting.settings).values.restore_values()
    running = promoting.running
    reply = promoting.run(
        now=running.on_stock and (promoting.trial.live or not arguments.no_reboot)
    )
    # A completion or a carry reboots by itself.
    is_promoted = not (reply.data["completing"] or reply.data["carrying"])
    if reboots := is_promoted and running.promoted and not arguments.no_reboot:
        reboot.reboot_through_firmware()
    text = reply.text + ("\nThe machine now reboots." if reboots else "")
    return Reply(reply.data | {"reboots": reboots}, text, reply.ok)


def reprove(arguments: Namespace) -> Reply:
    """Start a campaign of one trial, with the promoted champion's changes."""
    promotion = record.stored(arguments.state_dir).load()
    if not promotion:
        raise AutoosdError("no champion has been promoted", "`systemctl start autoosd` finds one")
    tuning = promotion.origin or promotion.tuning
    control.request(arguments.state_dir, Request(purpose="reprove", given=tuning.changes))
    text = f"Trying the changes of trial {tuning.trial} again. Follow it with `autoosctl status`."
    return Reply({"trial": tuning.trial}, text)
