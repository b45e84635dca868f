"""The guard owns the watchdog, and feeds it only while the lease lasts.

It starts early in every boot that autoosd jumped into, and runs until systemd's last kill. It
never stops the timer, so whatever kills the guard for good also brings the machine home. All
that it needs is imported at the start, as the package may be removed while it runs.
"""

import ctypes
import errno
import fcntl
import os
import struct
import sys
import time
from collections.abc import Callable
from contextlib import suppress

from autoosd.errors import AutoosdError
from autoosd.host import cmdline, files, kernel, process, systemd
from autoosd.kexec import home
from autoosd.watchdog import lease
from autoosd.watchdog.device import find_device

# A failed boot is looked up in the journal by these lines.
GREETING = "guarding the boot {}"
LAPSE = "the lease has lapsed: rebooting into the stock kernel"
_WDIOC_SETTIMEOUT = 0xC0045706
_MCL_CURRENT_AND_FUTURE = 3
_FEED_SECONDS = 2.0


def feed_until_lapse(
    feed: Callable[[], object],
    deadline: Callable[[], float],
    now: Callable[[], float] = kernel.uptime,
    sleep: Callable[[float], None] = time.sleep,
) -> None:
    """Returns as well when the lease is made good for ever."""
    while now() < deadline() < lease.FOR_GOOD:
        feed()
        sleep(_FEED_SECONDS)


def _deadline() -> float:
    terms = lease.current(kernel.command_line())
    return terms.deadline if terms else 0.0


def _outrank_the_workload() -> None:
    # Not in the unit file, where a kernel that refuses either would keep the guard from starting.
    with suppress(OSError):
        os.sched_setscheduler(0, os.SCHED_FIFO | os.SCHED_RESET_ON_FORK, os.sched_param(99))
    ctypes.CDLL(None).mlockall(_MCL_CURRENT_AND_FUTURE)


def _open(terms: lease.Lease) -> int | None:
    """Waits for udev to load a modular driver, and for PID 1 to let go."""
    while kernel.uptime() < _deadline():
        try:
            device = os.open(find_device(terms.device).node, os.O_WRONLY)
        except (AutoosdError, OSError) as error:
            if isinstance(error, OSError) and error.errno == errno.EBUSY:
                with suppress(AutoosdError, OSError):
                    systemd.release_watchdog()
            time.sleep(0.5)
        else:
            with suppress(OSError):  # the drill has measured what a fixed timeout allows
                fcntl.ioctl(device, _WDIOC_SETTIMEOUT, struct.pack("i", terms.timeout))
            files.write_text(lease.HELD_SINCE, str(kernel.uptime()))
            return device
    return None


def _hand_over(terms: lease.Lease) -> None:
    """PID 1 will outlive this package. If it does not take the device, go on feeding."""
    node = find_device(terms.device).node
    if node.name == "watchdog0":  # the one that PID 1 opens
        with suppress(AutoosdError):
            systemd.hold_watchdog(terms.timeout)
    try:
        device = os.open(node, os.O_WRONLY)
    except OSError as error:
        if error.errno != errno.EBUSY:
            raise
        print("PID 1 feeds the watchdog from here on", file=sys.stderr)
        return
    while True:
        os.write(device, b"\0")
        time.sleep(_FEED_SECONDS)


def main() -> None:
    terms = lease.current(kernel.command_line())
    if not terms:
        sys.exit("there is no lease, so nothing to guard")
    _outrank_the_workload()
    parameters = cmdline.parameters(kernel.command_line())
    print(GREETING.format(parameters.get(home.NONCE_PARAMETER, "from firmware")), file=sys.stderr)
    if lease.UNFED_PARAMETER in parameters:
        feed_until_lapse(lambda: None, _deadline)
    elif (device := _open(terms)) is not None:
        feed_until_lapse(lambda: os.write(device, b"\0"), _deadline)
        if _deadline() == lease.FOR_GOOD:
            os.close(device)
            _hand_over(terms)
            return
    # Nothing feeds the timer now, so if any of this hangs, the watchdog bites.
    print(f"<2>{LAPSE}", file=sys.stderr)  # journald syncs at this priority
    with suppress(AutoosdError):
        process.run(["journalctl", "--flush"], timeout=10)
    with suppress(AutoosdError):
        home.reboot_through_firmware()


if __name__ == "__main__":
    main()
