"""The guard owns the watchdog, and feeds it only while the lease lasts.

It starts early in every boot that autoosd jumped into, and runs until systemd's last kill. It
never stops the timer, so whatever kills the guard for good also brings the machine home.
"""

import fcntl
import os
import struct
import sys
import time
from collections.abc import Callable
from contextlib import suppress

from autoosd.errors import AutoosdError
from autoosd.host import kernel
from autoosd.watchdog import lease
from autoosd.watchdog.chips import find_device

_WDIOC_SETTIMEOUT = 0xC0045706
_FEED_SECONDS = 2.0


def feed_until_lapse(
    feed: Callable[[], object],
    deadline: Callable[[], float],
    now: Callable[[], float] = kernel.uptime,
    sleep: Callable[[float], None] = time.sleep,
) -> None:
    while now() < deadline():
        feed()
        sleep(_FEED_SECONDS)


def _deadline() -> float:
    terms = lease.current(kernel.command_line())
    return terms.deadline if terms else 0.0


def _open(terms: lease.Lease) -> int | None:
    # A modular driver appears only once udev has loaded it.
    while kernel.uptime() < _deadline():
        with suppress(AutoosdError, FileNotFoundError):
            return os.open(find_device(terms.driver).node, os.O_WRONLY)
        time.sleep(1)
    return None


def main() -> None:
    terms = lease.current(kernel.command_line())
    if not terms:
        sys.exit("there is no lease, so nothing to guard")
    device = _open(terms)
    if device is not None:
        fcntl.ioctl(device, _WDIOC_SETTIMEOUT, struct.pack("i", terms.timeout))
        feed_until_lapse(lambda: os.write(device, b"\0"), _deadline)
    print("the lease has lapsed: rebooting into the stock kernel", file=sys.stderr)
    # Imported late to keep the guard's start short. If this fails or hangs, the watchdog bites.
    from autoosd.kexec.jump import reboot_through_firmware

    reboot_through_firmware()


if __name__ == "__main__":
    main()
