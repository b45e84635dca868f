"""Feeds the watchdog while runtime values are tried, so that a kernel they freeze is reset.

Unlike the guard, it has no deadline and stops the timer afterwards: this boot is stock's own, and
must outlive a daemon that dies.
"""

import errno
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from autoosd.errors import AutoosdError
from autoosd.host import files, journal, systemd
from autoosd.settings import STATE_DIR, WatchdogSettings
from autoosd.settings_files import load_settings
from autoosd.watchdog import binding, deadline, drill
from autoosd.watchdog.chips import chips_or_none
from autoosd.watchdog.timer import FEED_SECONDS, Timer, outrank_the_workload

_TIMEOUT = 60
_UNSTOPPABLE = deadline.PATH.with_name("unstoppable")  # the timer has nowayout


@contextmanager
def running(settings: WatchdogSettings) -> Iterator[None]:
    """Keep this module's unit running in the block, on a machine that has a watchdog."""
    if not chips_or_none(settings.device):
        yield
        return
    systemd.systemctl("start", systemd.RUNTIME_GUARD_UNIT)
    try:
        yield
    finally:
        if not _UNSTOPPABLE.exists():
            systemd.systemctl("stop", systemd.RUNTIME_GUARD_UNIT, check=False)


def _start(settings: WatchdogSettings) -> Timer | None:
    """Start the first timer that can be had. One that has passed the drill goes first."""
    last = drill.stored(STATE_DIR).load()
    drilled = last.recipe.module if last and last.stage == "passed" else None
    for chip in sorted(chips_or_none(settings.device), key=lambda chip: chip.module != drilled):
        limits = (_TIMEOUT, settings.timeout_seconds, settings.longest_seconds, chip.longest)
        try:
            device = binding.ensure_loaded(chip.name, chip.module)
            return Timer(device, min(filter(None, limits)))
        except AutoosdError as error:  # such as a chip that the firmware has disabled
            print(error.cause, file=sys.stderr)
        except OSError as error:
            if error.errno != errno.EBUSY:
                raise
            return None  # PID 1 or a watchdog daemon feeds it, and would freeze with the kernel
    return None


def main() -> None:
    """Feed a watchdog until SIGTERM, and then stop it. Exit at once if none can be had."""
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    timer = _start(load_settings().watchdog)
    if not timer:
        journal.ready()
        return
    try:
        if timer.device.nowayout:
            files.write_text(_UNSTOPPABLE, "")
        outrank_the_workload()
        journal.ready()
        while True:
            timer.feed()
            time.sleep(FEED_SECONDS)
    finally:
        timer.stop()


if __name__ == "__main__":
    main()
