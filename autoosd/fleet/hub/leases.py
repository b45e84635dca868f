"""Tasks: each is one board's share of a campaign or a rollout, and is held as a lease."""

from collections import Counter
from collections.abc import Iterable
from typing import Any, NamedTuple

import sqlalchemy as sa
from sqlalchemy.engine import Connection

from autoosd.fleet.hub.database import Hub, insert
from autoosd.fleet.hub.hearing import Hearing
from autoosd.fleet.hub.tables import devices, tasks
from autoosd.fleet.protocol import wire

HELD = ("leased", "recalled")
# The parts of a rollout besides its waves. A board catches up if it gets the champion later.
ROLLBACK, CATCH_UP = -1, -2
_MOST_VOIDS = 2


class Task(NamedTuple):
    """A task without its terms and its result. Its `part` is the trial, or the wave."""

    id: int
    part: int
    kind: str
    state: str
    device: int | None
    outcome: str | None

    @property
    def is_unassigned(self) -> bool:
        """Whether any board of the class may take it."""
        return self.state == "open" and not self.device

    @property
    def is_under_way(self) -> bool:
        """Whether a board holds it, or is the only one that may take it."""
        return self.state in HELD or (self.state == "open" and bool(self.device))


def of_operation(db: Connection, number: int, *conditions: Any) -> list[Task]:
    """Return the tasks of a campaign or a rollout that meet the conditions, oldest first."""
    chosen = sa.select(*(tasks.c[name] for name in Task._fields)).order_by(tasks.c.id)
    return list(map(Task._make, db.execute(chosen.where(tasks.c.operation == number, *conditions))))


def results(db: Connection, *conditions: Any) -> list[tuple[int, wire.Result]]:
    """Return the board and the result of each ended task that meets the conditions."""
    chosen = sa.select(tasks.c.device, tasks.c.result).where(tasks.c.state == "ended", *conditions)
    rows = db.execute(chosen.order_by(tasks.c.id))
    return [(device, wire.Result.load_json(text)) for device, text in rows]


def last_cause(db: Connection, *conditions: Any) -> str:
    """Return why the latest of these tasks came to nothing, or "" if none says."""
    found = results(db, tasks.c.outcome != "done", *conditions)
    return next((result.cause for _, result in reversed(found) if result.cause), "")


def spent(part: list[Task]) -> set[int]:
    """Return the boards that may take no unassigned task of this trial or rollout."""
    voids = Counter(
        task.device for task in part if task.outcome == "void" or task.state == "expired"
    )
    tried = {t.device for t in part if t.state in HELD or t.outcome not in (None, "void")}
    unreliable = {device for device, count in voids.items() if count >= _MOST_VOIDS}
    return {device for device in tried | unreliable if device}


def retries(part: Iterable[Task]) -> list[Task]:
    """Return the tasks in which a board is trying again what has just failed on it."""
    found, last_outcome = [], dict[int | None, str | None]()
    for task in part:
        if task.is_under_way and last_outcome.get(task.device) == "failed":
            found.append(task)
        last_outcome[task.device] = task.outcome
    return found


def offer(
    db: Connection, operation: Any, part: int, terms: wire.Lease, device: int | None = None
) -> int:
    """Add an open task, for this `device` or else for any board of the class. Returns its ID."""
    place = {"operation": operation.id, "part": part, "board_class": operation.board_class}
    what = {"kind": terms.kind, "terms": terms.dump_json()}
    return insert(db, tasks, **place, **what, state="open", device=device, expires=0)


def terms_of(task: Any) -> wire.Lease:
    """Return the lease that a row of the table of tasks stands for."""
    return wire.Lease.load_json(task.terms).but(id=task.id)


def end(hub: Hub, db: Connection, result: wire.Result, *conditions: Any) -> None:
    """Give the tasks that match, and that have no result yet, this one."""
    facts = {"result": result.dump_json(), "outcome": result.outcome, "ended": hub.now()}
    unended = tasks.update().where(tasks.c.state != "ended", *conditions)
    db.execute(unended.values(state="ended", **facts))


def call_off(db: Connection, *conditions: Any) -> None:
    """Cancel the tasks that match: delete those that are open, and recall those that are held."""
    db.execute(tasks.delete().where(tasks.c.state == "open", *conditions))
    db.execute(
        tasks.update().where(tasks.c.state == "leased", *conditions).values(state="recalled")
    )


def expire(hub: Hub, db: Connection, hearing: Hearing) -> None:
    """Mark the leases whose time has run out. Their boards still count as down."""
    if hearing.seconds < wire.LEASE_SECONDS:
        return
    late = sa.and_(tasks.c.state.in_(HELD), tasks.c.expires < hearing.now)
    for number, device in db.execute(sa.select(tasks.c.id, tasks.c.device).where(late)).all():
        still_late = tasks.update().where(late, tasks.c.id == number)
        if db.execute(still_late.values(state="expired", ended=hearing.now)).rowcount:
            hub.note(db, "the hub", f"lease {number} of {board(db, device)} has expired", device)


def board(db: Connection, number: int) -> str:
    """Return a board's ID and name, as messages give them."""
    name = db.scalar(sa.select(devices.c.name).where(devices.c.id == number))
    return f"board {number} ({name})"
