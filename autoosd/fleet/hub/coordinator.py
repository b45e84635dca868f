"""Moves campaigns and rollouts on. Any number of processes may do so at once."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import sqlalchemy as sa
from sqlalchemy.exc import SQLAlchemyError

from autoosd.agent.advisor import Advisor
from autoosd.change import BUILD
from autoosd.errors import EXPECTED, explain, one_line
from autoosd.fleet.hub import (
    campaigns,
    carrying,
    classes,
    controls,
    jobs,
    leases,
    operations,
    tidying,
    waves,
)
from autoosd.fleet.hub.campaigns import Campaign
from autoosd.fleet.hub.database import Hub
from autoosd.fleet.hub.hearing import Listener
from autoosd.fleet.hub.searching import ClassSearch, next_steps
from autoosd.fleet.hub.tables import operations as table
from autoosd.search.proposal import choose_advisor

_SEARCH_SECONDS = 1800  # that a process may take over one, before another tries
_RETRY_SECONDS = 60
log = logging.getLogger(__name__)


class Coordinator:
    """Does the hub's periodic work: `steer` for leases, and `search` for what to try."""

    def __init__(self, hub: Hub, interval: float = 30) -> None:
        self.hub, self._listener = hub, Listener(interval)
        self.advisor: Advisor | None = None

    def steer(self) -> None:
        """Judge the results that have come in, offer new leases, and expire old ones."""
        hub = self.hub
        with hub.alone() as db:
            hearing = self._listener.hearing(db, hub.now())
            leases.expire(hub, db, hearing)
            for row in operations.live(db, "campaign"):
                campaigns.advance(hub, db, row, hearing)
            for row in operations.live(db, "rollout"):
                waves.advance(hub, db, row, hearing)
            carrying.advance(hub, db)

    def search(self) -> None:
        """Take the steps that the campaigns' searches want."""
        with self.hub.transaction() as db:
            rows = [] if controls.is_paused(db) else operations.live(db, "campaign")
            cap = controls.fleet_cap(db, controls.caps(db)) if rows else 0
            members = {row.id: classes.count(db, row.board_class) for row in rows}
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
                record.note = _carried(record, bool(best)) if record.carries else ended
                found = best and f"trial {best.id} is champion, {best.observation.against_stock}"
                hub.note(db, "the hub", f"campaign {row.id} has finished: {found or 'no champion'}")
            campaigns.save(hub, db, row.id, "finished" if ended else "active", record)
        return pause


@contextmanager
def running(hub: Hub, interval: float) -> Iterator[None]:
    """Do the hub's periodic work in threads, for boards that report every `interval` seconds."""
    coordinator, stop = Coordinator(hub, interval), threading.Event()
    for work, seconds in (
        (coordinator.steer, min(interval, 2)),
        (coordinator.search, min(interval, 2)),
        (partial(tidying.tidy, hub), tidying.PERIOD_SECONDS),
    ):
        threading.Thread(target=_repeat, args=(hub, work, seconds, stop), daemon=True).start()
    try:
        yield
    finally:
        stop.set()


def _repeat(hub: Hub, work: Callable[[], None], seconds: float, stop: threading.Event) -> None:
    last_error = ""
    while not stop.wait(seconds):
        try:
            work()
            last_error = ""
        except SQLAlchemyError as error:  # such as a full disk, which is logged once
            text = f"{hub.refusal_for(error).cause}: {getattr(error, 'orig', error)}"
            if text != last_error:
                log.error("%s", last_error := text)
        except Exception:
            log.exception("going on after an error")


def _carried(record: Campaign, has_champion: bool) -> str:
    """Say what has come of carrying a champion over to a new stock kernel."""
    verdict = "still gains" if has_champion else "shows no gain"
    text = f"rollout {record.carries} {verdict} on this stock kernel"
    if not has_champion and record.trials and (last := record.trials[-1]).outcome != "measured":
        text = f"rollout {record.carries} could not be measured here: {last.observation.cause}"
    gone = (f"{refusal.change.setting} ({refusal.why})" for refusal in record.search.refused)
    return one_line(f"{text}, without {', '.join(gone)}" if record.search.refused else text, 2000)
