"""autoosd-fleet.service: this board as a member of its fleet."""

import sys
import time

from autoosd.errors import EXPECTED, explain
from autoosd.fleet.member import Member
from autoosd.fleet.station import ThisStation
from autoosd.host.connection import pause_after
from autoosd.host.journal import Event, report
from autoosd.settings import STATE_DIR
from autoosd.settings_files import load_settings

_FIRST_PAUSE_SECONDS = 5


def main() -> int:
    """Step the member until `fleet.url` is unset, reading the settings again each time."""
    member, failures, last_error = None, 0, ""
    while True:
        try:
            settings = load_settings()
            if not settings.fleet.url:
                return 0
            if not member or member.settings != settings:
                member = Member(STATE_DIR, settings, ThisStation(STATE_DIR, settings))
            pause, failures, last_error = member.step(), 0, ""
        except EXPECTED as error:
            if (message := str(explain(error))) != last_error:
                report(Event.NOTICE, message)
                last_error = message
            pause, failures = pause_after(failures, _FIRST_PAUSE_SECONDS), failures + 1
        time.sleep(pause)


if __name__ == "__main__":
    sys.exit(main())
