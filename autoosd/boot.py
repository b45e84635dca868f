"""What the small units run at boot and shutdown: `python -m autoosd.boot VERB`."""

import sys
from contextlib import closing

from autoosd import notices
from autoosd.build.kernels import Kernels
from autoosd.deploy.keeper import Keeper
from autoosd.errors import EXPECTED, InputError, explain
from autoosd.host import kernel, process
from autoosd.host.journal import Event, report
from autoosd.kexec import kdump, reboot
from autoosd.machine import health_check
from autoosd.monitor import metrics
from autoosd.settings import SETTINGS_DIR, STATE_DIR, Settings
from autoosd.settings_files import load_settings
from autoosd.trial import interrupt, this_machine
from autoosd.trial.store import Store
from autoosd.watchdog import arming, deadline


def enter(keeper: Keeper) -> None:
    """Jump from stock into the champion, early in a boot, if one is promoted and may run."""
    kdump.remember_stock(STATE_DIR)
    keeper.enter(kernel.command_line())


def confirm(keeper: Keeper) -> None:
    """Check the champion's boot, and if it may stay, lift the deadline and set its timers."""
    if keeper.confirm():
        if arming.current_deadline():
            reboot.veto_kexec_reboot()
            arming.set_deadline(deadline.NEVER)
            _keep_crash_dumps()
        # Many boards only ever stop by losing their power. A day's life is no failure.
        _run_later("trust", "--on-active=1d")
        conditions = (f"{STATE_DIR}/promotion.json", f"!{STATE_DIR}/active")
        hourly = ("--on-active=1h", "--on-unit-active=1h")
        _run_later("review", *hourly, *(f"--property=ConditionPathExists={c}" for c in conditions))
        _unpack_headers(keeper.settings)


def _unpack_headers(settings: Settings) -> None:
    try:
        Kernels(settings.build.cache_dir).unpack_headers()
    except EXPECTED as error:
        report(Event.NOTICE, f"no module can be built for the champion: {explain(error)}")


def _run_later(verb: str, *options: str) -> None:
    timer = ["systemd-run", "--quiet", f"--unit=autoosd-{verb}", *options]
    process.run([*timer, sys.executable, "-I", "-m", "autoosd.boot", verb], check=False)


def _keep_crash_dumps() -> None:
    try:
        kdump.load_stock_crash_kernel(STATE_DIR)
    except EXPECTED as error:
        message = f"a panic of the champion will leave no crash dump: {explain(error)}"
        notices.post(STATE_DIR, "attention", message)
        report(Event.NOTICE, message)


def trust(keeper: Keeper) -> None:
    """Clear the champion's earlier failures, once this boot has lived for a day."""
    keeper.clear_failures(this_boot_too=False)


def review(keeper: Keeper) -> None:
    """Drop the champion if new software or a new setting rules it out. This runs hourly."""
    keeper.review(kernel.command_line())


def leave(keeper: Keeper) -> None:
    """Clear the champion's failures at a clean shutdown, this boot's included."""
    keeper.clear_failures(this_boot_too=True)


def follow(keeper: Keeper) -> None:
    """Carry the promoted tuning over to a new stock kernel, and enter a champion that is due."""
    from autoosd.campaign import follower_host  # not for the verbs that hold up the boot

    health_check.await_start_up(keeper.settings.health)
    follower_host.run(STATE_DIR)


def restore(keeper: Keeper) -> None:
    """Put a drained machine back into service."""
    interrupt.restore(keeper.store, keeper.board)


def notify(keeper: Keeper) -> None:
    """Deliver the waiting notices to the scripts in notify.d, and exit with 1 if one fails."""
    seconds = keeper.settings.manners.hook_seconds
    if not notices.deliver(STATE_DIR, SETTINGS_DIR / "notify.d", seconds):
        sys.exit(1)  # systemd tries again


def _settings(lenient: bool) -> Settings:
    try:
        return load_settings()
    except InputError:
        if not lenient:  # a notice may be about these very settings
            raise
        return Settings()


def main(verb: str) -> int:
    """Run the function that `verb` names, publish the metrics, and return the exit status."""
    actions = (enter, confirm, trust, review, leave, follow, restore, notify)
    action = {function.__name__: function for function in actions}[verb]
    try:
        settings = _settings(lenient=action is notify)
        with closing(Store(STATE_DIR)) as store:
            action(Keeper(store, this_machine.board(settings), settings))
        metrics.publish(STATE_DIR, settings)
    except EXPECTED as error:
        if action is follow:  # nobody is watching
            notices.post(STATE_DIR, "attention", str(explain(error)))
        report(Event.ERROR, str(explain(error)))
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
