"""Starts the campaign in a guest, follows it to its end, and collects the result."""

import json
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from autoosd.host import systemd
from autoosd.host.journal import Event
from autoosd.lab.estimate import boot_step
from autoosd.lab.progress import Progress
from autoosd.lab.qemu import Guest, GuestLost
from autoosd.watchdog.guard import GREETING

_QUIET_EVENTS = (Event.CHECKING.value, Event.MEASURING.value)


@dataclass(frozen=True)
class Result:
    """What the guest reports at the end of a run, and how often its watchdog reset it."""

    status: dict[str, Any]
    trials: list[dict[str, Any]]
    text: str
    watchdog_resets: int
    error: str | None
    report: Path | None = None


def autoosctl(guest: Guest, *arguments: str) -> str:
    """Run autoosctl in the guest and return its output. Raises GuestLost if it fails."""
    completed = guest.run("autoosctl", *arguments)
    if completed.status:
        raise GuestLost(f"in the guest, {completed.errors}", guest.hint)
    return completed.output.rstrip()


class Follower:
    """Follows a guest's campaign through its journal and QEMU's events, and prints progress."""

    def __init__(self, guest: Guest, progress: Progress, event_log: Path, patience: float) -> None:
        self._guest, self._progress = guest, progress
        self._event_log, self._patience = event_log, patience

    def run(self, campaign: int = 1) -> Result:
        """Start or resume that campaign, and follow it to its end. An interrupt pauses it."""
        try:
            latest = json.loads(autoosctl(self._guest, "status", "--json"))
            starts = (latest["campaign"] or 0) < campaign or latest["status"] == "paused"
            if starts:
                self._progress.say("in the guest: systemctl start autoosd")
                self._guest.run("systemctl", "start", systemd.DAEMON_UNIT)
            error = self.follow() if starts or latest["status"] == "active" else None
        except KeyboardInterrupt:
            self._progress.say("pausing the campaign; interrupt again to cut the power")
            self.pause()
            raise
        return self.collect(error)

    def follow(self) -> str | None:
        """Wait for the campaign's end, and return the daemon's error if it ended with one."""
        while self._progress.silence < self._patience:
            self._guest.check_alive()
            self._note_events()
            for entry in self._guest.journal():
                kind, message = entry.get("MESSAGE_ID"), str(entry.get("MESSAGE"))
                if kind == Event.JUMPING.value:
                    trial, boot = int(entry["AUTOOSD_TRIAL"]), int(entry["AUTOOSD_BOOT"])
                    self._progress.begin(boot_step(trial, boot))
                elif kind == Event.DRILL.value:
                    self._progress.begin(entry["AUTOOSD_STAGE"])
                if kind not in _QUIET_EVENTS and not message.startswith(GREETING.format("")):
                    self._progress.say(message)
                if kind in (Event.CAMPAIGN_ENDED.value, Event.ERROR.value):
                    return message if kind == Event.ERROR.value else None
            self._progress.tick()
            time.sleep(0.5)
        minutes = self._patience / 60
        raise GuestLost(f"the guest has been silent for {minutes:.0f} minutes", self._guest.hint)

    def _note_events(self) -> None:
        for event in self._guest.events():
            with self._event_log.open("a") as log:
                print(event, file=log)
            if event == "WATCHDOG":
                self._progress.say("QEMU reports that the watchdog has reset the board")

    def collect(self, error: str | None) -> Result:
        """Ask the guest for its status and trials, and count the watchdog's resets."""
        self._note_events()
        self._event_log.touch()
        return Result(
            status=json.loads(autoosctl(self._guest, "status", "--json")),
            trials=json.loads(autoosctl(self._guest, "trials", "--json"))["trials"],
            text="\n\n".join(autoosctl(self._guest, name) for name in ("trials", "status")),
            watchdog_resets=self._event_log.read_text().split().count("WATCHDOG"),
            error=error,
        )

    def pause(self) -> None:
        """Pause, then power off: a cut in mid-boot would be held against the booting kernel."""
        with suppress(GuestLost):
            for _ in range(3):  # systemd refuses while a jump is under way
                attempt = self._guest.run("autoosctl", "pause", patience=180)
                if not attempt.status or "no campaign" in attempt.errors:
                    break
            self._guest.power_off()
