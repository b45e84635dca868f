"""Moves campaigns and rollouts on. Any number of processes may do so at once."""

import logging
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from autoosd.agent.advisor import Advisor
from autoosd.change import BUILD
from autoosd.errors import EXPECTED, explain
from autoosd.fleet.hub import campaigns, classes, jobs, leases, operations, rollouts
from autoosd.fleet.hub.campaigns import Campaign
from autoosd.fleet.hub.database import Hub
from autoosd.fleet.hub.searching import ClassSearch, next_steps
from autoosd.fleet.hub.tables import fleet
from autoosd.fleet.hub.tables import operations as table
from autoosd.fleet.protocol import wire
from autoosd.search.proposal import choose_advisor

_SEARCH_SECONDS = 1800  # that a process may take over one, before another tries
_RETRY_SECONDS = 60
log = logging.getLogger(__name__)


@dataclass
class Coordinator:
    """Does the hub's periodic work: `steer` for leases, and `search` for what to try."""

    hub: Hub
    advisor: Advisor | None = None
    _running_since: float | None = None

    def steer(self) -> None:
        """Judge the results that have come in, offer new leases, and expire old ones."""
        hub, bench = self.hub, self.hub.settings.bench
        with hub.alone() as db:
            # While the hub was down, no board could be heard. That is no sign of theirs.
            self._running_since = self._running_since or hub.now()
            listening = hub.now() - self._running_since
            for row in operations.live(db, "campaign"):
                campaigns.advance(hub, db, row, bench, listening)
            if listening > classes.ABSENT_SECONDS:
                leases.expire(hub, db)
            for row in operations.live(db, "rollout"):
                rollouts.advance(hub, db, row, bench, listening)
            for row in rollouts.stale_rollouts(db):
                rollouts.roll_back(hub, db, row, listening)

    def search(self) -> None:
        """Take the steps that the campaigns' searches want."""
        with self.hub.transaction() as db:
            controls = db.execute(sa.select(fleet)).one()
            cap = leases.fleet_cap(db, wire.Caps.load_json(controls.caps))
            rows = [] if controls.paused else operations.live(db, "campaign")
            members = {row.id: len(classes.members(db, row.board_class)) for row in rows}
        for row in rows:
            record, slots = Campaign.load_json(row.record), max(min(cap, members[row.id]), 1)
            unbuilt = any(t.experiment.config and not (t.built or t.outcome) for t in record.trials)
            is_due = unbuilt or next_steps(self.hub, self.hub.settings, record, slots)
            if is_due and self._claim(row.id, _SEARCH_SECONDS, if_free=True):
                self._claim(row.id, self._search(row, record, slots))

    def _claim(self, number: int, seconds: float, if_free: bool = False) -> bool:
        now = self.hub.now()
        chosen = [table.c.id == number, *([table.c.claimed_until <= now] if if_free else [])]
        with self.hub.transaction() as db:
            return bool(
                db.execute(
                    table.update().where(*chosen).values(claimed_until=now + seconds)
                ).rowcount
            )

    def _advisor(self) -> Advisor:
        # A step starts again after each question to a builder, and must find its answers.
        llm = self.hub.settings.llm and self.hub.settings.llm.but(cache=True)
        self.advisor = self.advisor or choose_advisor(llm, self.hub.state_dir)
        return self.advisor

    def _search(self, row: Any, record: Campaign, slots: int) -> float:
        """Run one campaign's search, and return the seconds until it is worth another try."""
        hub, ended, pause = self.hub, None, 0.0
        with hub.transaction() as db:
            profile = classes.profile(db, row.board_class)
            wants_builds = BUILD in profile.kinds and self.hub.settings.campaign.kconfig
            can_build = wants_builds and bool(jobs.toolchain(db, profile.target))
        facts = (
            row.board_class,
            profile,
            self._advisor,
            jobs.Queue(hub, profile.target),
            can_build,
        )
        try:
            ended = ClassSearch(hub, self.hub.settings, *facts, record).run(slots)
            record.note = (
                f"no builder has Linux {profile.target}" if wants_builds > can_build else ""
            )
        except jobs.Pending:
            record.note = "waiting for a builder"
        except EXPECTED as error:
            record.note, pause = f"waiting: {explain(error)}", _RETRY_SECONDS
        with hub.alone() as db:
            stored = sa.select(table.c.status, table.c.record).where(table.c.id == row.id)
            if db.execute(stored).one() != ("active", row.record):
                return pause  # results have come in meanwhile, and this is done again with them
            if ended:
                best, record.ended = record.history(hub).champion(), hub.now()
                found = best and f"trial {best.id} is champion, {best.observation.against_stock}"
                hub.note(db, "the hub", f"campaign {row.id} has finished: {found or 'no champion'}")
            operations.save(db, row.id, "finished" if ended else "active", record)
        return pause


def keep_doing(work: Callable[[], None], seconds: float, stop: threading.Event) -> None:
    """Call `work` every so many seconds until `stop` is set, and log its errors."""
    while not stop.wait(seconds):
        try:
            work()
        except Exception:  # such as a database that is restarting
            log.exception("going on after an error")
