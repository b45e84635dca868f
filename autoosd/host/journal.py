"""Structured journal entries, and the status line of `systemctl status`."""

import enum
import os
import sys
import syslog
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from autoosd.errors import one_line
from systemd import daemon, journal


class Event(enum.Enum):
    """The kinds of journal entry. Each value is a MESSAGE_ID."""

    CAMPAIGN_RUNNING = "5b1f0c7e9a3d4e6b8c21f4a7d09e3b52"
    CAMPAIGN_ENDED = "c84e2a915f6b47d0a3e7b19c6d25f8a4"
    PROPOSING = "1e7d93b4c2a84f5e9b60d8f3a7c14e29"
    REFUSED = "27e5a9c1d84b4f06b3f7e0d2a6c918b5"
    CORRECTING = "b8d13f6a72c04e59a1b6c4e9f30d827a"
    BUILDING = "9a42f6d81c3e4b7a85d0e2c9b6f71a38"
    JUMPING = "3f8b5e20d7c649a1b4e9c07a2d63f815"
    CHECKING = "e60c4a7b38f24d95a1c8f5b2e9d07c63"
    MEASURING = "72d9b1e5a04c4f38b6a3e8d1c5f92b07"
    CONFIRMING = "4ca70e2d95b8416fa3d1c7e68b02f594"
    BOOT_LOST = "b3a67f09e1d54c82a9f4d6b0c83e5a71"
    TRIAL_ENDED = "48c1e9d63b7f40a5b2d8a6f4e07c9d13"
    REBOOTING_TO_STOCK = "d5f2083ac9e64b17a8c3b7e15d4a60f9"
    DRILL = "6c3a91e7f5d2480b9e47a0c8d21b5f36"
    WAITING = "f29b7d04c6e1453a8b5d93e0a7c4f182"
    CHAMPION = "84d0e6b3a92f4c71b8e5f1a6c03d7e49"
    CHAMPION_DROPPED = "5e3c8b1a74f9402d96b7a0d4e2c61f83"
    LEASED = "91b7e4c05a2d4f68b3c9d7f1e8a6043c"
    NOTICE = "0b96d4f7e2a84c31957ec1a8f3d6b240"
    ERROR = "a71e5c3d840b49f6b9d2e4c7f1a8035e"


_PRIORITY = {
    Event.ERROR: syslog.LOG_ERR,
    Event.NOTICE: syslog.LOG_WARNING,
    Event.BOOT_LOST: syslog.LOG_WARNING,
    Event.CHAMPION_DROPPED: syslog.LOG_WARNING,
}


def report(event: Event, message: str, **fields: object) -> None:
    """Log one entry and make it the status line. Outside systemd, print it."""
    line = one_line(message, limit=1500)
    if "JOURNAL_STREAM" not in os.environ:
        print(line, file=sys.stderr)
        return
    journal.send(
        line,
        MESSAGE_ID=event.value,
        PRIORITY=str(_PRIORITY.get(event, syslog.LOG_INFO)),
        SYSLOG_IDENTIFIER="autoosd",
        **{f"AUTOOSD_{name.upper()}": str(value) for name, value in fields.items()},
    )
    show_status(line)


def _tell_systemd(line: str) -> None:
    daemon.notify(f"STATUS={line}")


_status_display: ContextVar[Callable[[str], None]] = ContextVar("display", default=_tell_systemd)


def show_status(line: str) -> None:
    """Say what is being done now, in `systemctl status` or on a command's terminal.

    `autoosctl status` takes a line that starts with "waiting" for a reason to wait.
    """
    _status_display.get()(one_line(line))


@contextmanager
def status_lines_to(display: Callable[[str], None]) -> Iterator[None]:
    """Give this thread's status lines to `display` during the block, and not to systemd."""
    token = _status_display.set(display)
    try:
        yield
    finally:
        _status_display.reset(token)


def ready() -> None:
    """Tell systemd that this service has started."""
    daemon.notify("READY=1")
