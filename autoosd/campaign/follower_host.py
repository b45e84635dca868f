"""Follows updates on the machine that autoosd runs on."""

import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from autoosd.campaign.following import Follower
from autoosd.deploy import updates
from autoosd.errors import AutoosdError
from autoosd.host import kernel
from autoosd.host.journal import Event, report
from autoosd.machine import reboot_policy
from autoosd.monitor import metrics
from autoosd.settings import Settings
from autoosd.settings_files import load_settings
from autoosd.trial import control, this_machine
from autoosd.trial.records import Campaign, Request
from autoosd.trial.store import Store

if TYPE_CHECKING:
    from autoosd.campaign.searching import BoardSearch


def run(state_dir: Path) -> None:
    """Take steps until nothing is left to do in this boot."""
    follower = None
    while True:
        # It may wait for days, and a person who changes the window means the reboot that waits.
        settings = load_settings()
        if not follower or follower.settings != settings:
            parts = (this_machine.board(settings), settings, ThisHost(state_dir, settings))
            follower = Follower(state_dir, *parts)
        if (seconds := follower.step()) is None:
            return
        if not seconds:  # something has changed
            metrics.publish(state_dir, settings)
        time.sleep(seconds)


@dataclass
class ThisHost:
    """The Host of the machine that this runs on. Most boots need none of what it imports late."""

    state_dir: Path
    settings: Settings

    def start(self, request: Request) -> None:
        control.request(self.state_dir, request)

    def stop(self) -> None:
        control.stop_any(self.state_dir, "it has made way for a kernel update")

    def is_daemon_active(self) -> bool:
        return control.is_daemon_active(self.state_dir)

    def daemon_error(self) -> str:
        return control.daemon_error()

    def queued_update(self, stock: str) -> str | None:
        is_queued = updates.QUEUED.exists()
        return updates.installed_update(stock, self.settings.stock) if is_queued else None

    def is_installing(self) -> bool:
        return bool(reboot_policy.packages())

    def command_line(self) -> str:
        return kernel.command_line()

    def fetch_source(self, release: str) -> None:
        from autoosd.build import origin
        from autoosd.doctor.build import builds_remotely, find_source

        if builds_remotely(self.settings) or self.settings.build.source:
            return
        with suppress(AutoosdError):
            find_source(self.settings, release)
            return
        report(Event.BUILDING, f"fetching the source of Linux {release}")
        origin.fetch(release, self.settings.build.cache_dir)

    def rehearse(self, store: Store, request: Request) -> "tuple[Campaign, BoardSearch]":
        from autoosd.campaign.opening import new_campaign
        from autoosd.campaign.searching import BoardSearch

        return new_campaign(store, self.settings, request), BoardSearch.here(store, self.settings)
