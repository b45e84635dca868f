"""The guard owns the watchdog, and feeds it only until the deadline.

It starts early in every boot that autoosd jumped into, and runs until systemd's last kill. It never
stops the timer, so whatever kills the guard for good also resets the machine into stock. All that
it needs is imported at the start, as the package may be removed while it runs.
"""

import errno
import os
import signal
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from autoosd.errors import AutoosdError
from autoosd.host import cmdline, files, kernel, process, systemd
from autoosd.kexec import reboot, sysfs
from autoosd.watchdog import binding, deadline
from autoosd.watchdog.deadline import Deadline
from autoosd.watchdog.device import Device, lookup
from autoosd.watchdog.timer import FEED_SECONDS, Timer, outrank_the_workload

# A failed boot is looked up in the journal by these lines, also after an upgrade.
GREETING = "guarding the boot {}"
LAPSE = "the lease has lapsed: rebooting into the stock kernel"
_FEEDER_NAME = "autoosd-feeder"  # see feeder.c
_POLL_SECONDS = 0.1
_LOAD_AGAIN_SECONDS = 3.0


def feed_until_deadline(
    feed: Callable[[], object],
    until: Callable[[], float],
    now: Callable[[], float] = kernel.uptime,
    sleep: Callable[[float], None] = time.sleep,
) -> None:
    """Feed the timer until the deadline has passed, or has been lifted."""
    while now() < until() < deadline.NEVER:
        feed()
        sleep(FEED_SECONDS)


def _deadline() -> float:
    current = deadline.current(kernel.command_line())
    return current.uptime if current else 0.0


def _await_device(name: str, module: str | None) -> Device | None:
    """Load the driver, and wait for it to probe: udev may have yet to load its bus."""
    next_load = 0.0
    while not (device := lookup(name)) and kernel.uptime() < _deadline():
        if module and kernel.uptime() >= next_load:
            with suppress(AutoosdError, OSError):
                binding.load(module)
            next_load = kernel.uptime() + _LOAD_AGAIN_SECONDS
        else:
            time.sleep(_POLL_SECONDS)
    return device


def _kill_feeder() -> bool:
    for comm in Path("/proc").glob("[0-9]*/comm"):
        # Any user can give a process that name.
        if files.read_attribute(comm) == _FEEDER_NAME and comm.parent.stat().st_uid == 0:
            os.kill(int(comm.parent.name), signal.SIGKILL)
            return True
    return False


def _open(current: Deadline, module: str | None) -> Timer | None:
    """Take the device, from the early feeder or from PID 1 if one of them has it."""
    while (device := _await_device(current.device, module)) and kernel.uptime() < _deadline():
        try:
            return Timer(device, current.timeout)
        except OSError as error:
            with suppress(AutoosdError, OSError):
                if error.errno == errno.EBUSY and not _kill_feeder():
                    systemd.release_watchdog()
            time.sleep(5 * _POLL_SECONDS)
    return None


def _on_sigterm(timer: Timer) -> None:
    """Unbind the driver if the recipe asks for that, and exit.

    SIGTERM is the last moment before the kexec at which a process can act.
    """
    if deadline.UNBIND.exists() and sysfs.is_loaded():
        try:
            timer.feed()
            binding.unbind_running(timer.device)
        except (AutoosdError, OSError):
            reboot.unload()  # the jump would be unguarded, so it becomes a reboot
    sys.exit()


def _hand_over(timer: Timer, timeout: int) -> None:
    """Give the device to PID 1, which will outlive this package, or else go on feeding."""
    timer.close()
    if timer.device.node.name in ("watchdog0", "watchdog"):  # those that PID 1 opens
        with suppress(AutoosdError):
            systemd.hold_watchdog(timeout)
    try:
        timer = Timer(timer.device, timeout)
    except OSError as error:
        if error.errno != errno.EBUSY:
            raise
        print("PID 1 feeds the watchdog from here on", file=sys.stderr)
        return
    while True:
        timer.feed()
        time.sleep(FEED_SECONDS)


def _start_unfed(current: Deadline, parameters: dict[str, str]) -> None:
    """Do in a drill what a boot does before the guard's first feed."""
    module = parameters.get(deadline.MODULE_PARAMETER)
    if not module or parameters.get("module_blacklist") == module or lookup(current.device):
        return
    if parameters.get("modprobe.blacklist") == module:  # a late hand-over
        _open(current, module)
    else:
        _await_device(current.device, module)


def guard() -> None:
    """Feed the watchdog until the deadline and then reboot, or hand it over if that is lifted."""
    current = deadline.current(kernel.command_line())
    if not current:
        sys.exit("there is no deadline, so nothing to guard")
    outrank_the_workload()
    parameters = cmdline.parameters(kernel.command_line())
    name = parameters.get(reboot.NONCE_PARAMETER, "of the stock kernel until it has jumped")
    print(GREETING.format(name), file=sys.stderr)
    if deadline.UNFED_PARAMETER in parameters:
        _start_unfed(current, parameters)
        feed_until_deadline(lambda: None, _deadline)
    elif timer := _open(current, parameters.get(deadline.MODULE_PARAMETER)):
        signal.signal(signal.SIGTERM, lambda *_: _on_sigterm(timer))
        files.write_text(deadline.HELD_SINCE, str(kernel.uptime()))
        feed_until_deadline(timer.feed, _deadline)
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        if _deadline() == deadline.NEVER:
            _hand_over(timer, current.timeout)
            return
    # Nothing feeds the timer now, so if any of this hangs, the watchdog resets the machine.
    if deadline.RELEASED.exists():
        print("the trial was stopped: rebooting into the stock kernel", file=sys.stderr)
    else:
        print(f"<2>{LAPSE}", file=sys.stderr)  # journald syncs at this priority
    with suppress(AutoosdError):
        process.run(["journalctl", "--flush"], timeout=10)
    with suppress(AutoosdError):
        reboot.reboot_through_firmware()


def after_exit() -> None:
    """Cancel a jump that counts on the guard, which has ended before systemd's last kill."""
    if deadline.UNBIND.exists():
        reboot.unload()


if __name__ == "__main__":
    (after_exit if sys.argv[1:] == ["--after-exit"] else guard)()
