"""For how long the hub has been able to hear its boards.

A hub that is down, cut off, out of disk or restored from a backup has heard no board for a while,
and so has one whose clock has stepped. None of that is a board's silence.
"""

from dataclasses import dataclass

import sqlalchemy as sa
from sqlalchemy.engine import Connection

from autoosd.fleet.hub.tables import devices, operations, tasks
from autoosd.fleet.protocol import wire
from autoosd.host.connection import LONGEST_PAUSE

ABSENT_SECONDS = 2 * LONGEST_PAUSE  # a board that has been silent for longer is not waited for


@dataclass(frozen=True)
class Hearing:
    """A moment, and the `seconds` before it in which boards were heard without a gap."""

    now: float
    seconds: float
    gap: float  # the longest time without a report that is still normal

    @property
    def knows_who_is_absent(self) -> bool:
        """Whether every board that has backed off from the hub has had time to try again."""
        return self.seconds > ABSENT_SECONDS

    def is_silent(self, seen: float, limit: float) -> bool:
        """Whether a board that was last heard at `seen` has been silent for over `limit`."""
        limit = max(limit, 3 * self.gap)  # an outage shorter than the gap goes unnoticed
        if self.now - seen <= self.seconds:
            return self.now - seen > limit
        return self.knows_who_is_absent and self.seconds > limit

    def lost_since(self, then: float) -> float:
        """Return how far the clock has moved since `then` while nothing could be heard."""
        elapsed = self.now - then
        return elapsed - min(max(elapsed, 0), self.seconds)


class Listener:
    """Notices gaps in the reports of boards that are told to report every `interval` seconds."""

    def __init__(self, interval: float) -> None:
        self._gap = 2 * interval + 10
        self._since = self._latest = -self._gap

    def hearing(self, db: Connection, now: float) -> Hearing:
        """Return the state of things now. Call this more often than boards report."""
        latest = db.scalar(sa.select(sa.func.max(devices.c.seen))) or 0
        if latest > now + self._gap:
            _follow_clock_back(db, now)
        if max(abs(now - latest), abs(latest - self._latest)) > self._gap:
            self._since = now
        self._latest = latest
        return Hearing(now, max(now - self._since, 0), self._gap)


def _follow_clock_back(db: Connection, now: float) -> None:
    for column, most in (
        (devices.c.seen, now),
        (tasks.c.ended, now),
        (tasks.c.expires, now + wire.LEASE_SECONDS),
        (operations.c.claimed_until, now),
    ):
        db.execute(column.table.update().where(column > most).values({column: most}))
