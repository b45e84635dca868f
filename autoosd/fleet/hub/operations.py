"""What campaigns and rollouts share: a row with a record, and one at a time for a class."""

from typing import Any

import sqlalchemy as sa
from sqlalchemy.engine import Connection

from autoosd.fleet.hub import classes
from autoosd.fleet.hub.database import Refusal, insert
from autoosd.fleet.hub.tables import devices, operations
from autoosd.schema import Model

LIVE = ("active", "rolling back")
_MOST_FORGOTTEN = 10_000


def begin(db: Connection, kind: str, board_class: str, record: Model) -> int:
    """Add an active operation and return its ID. Refuses a class that has a live one."""
    live = sa.and_(operations.c.board_class == board_class, operations.c.status.in_(LIVE))
    if other := db.execute(sa.select(operations).where(live)).first():
        raise Refusal(409, f"{other.kind} {other.id} is {other.status} there", "wait for its end")
    return add(db, kind, board_class, "active", record)


def add(db: Connection, kind: str, board_class: str, status: str, record: Model) -> int:
    """Add an operation, within `Hub.alone`, and return its ID."""
    last = db.scalar(sa.select(sa.func.max(operations.c.id))) or 0
    # After a restore from a backup, boards run rollouts whose numbers must not be given again.
    plausible = devices.c.rollout.between(last, last + _MOST_FORGOTTEN)
    number = (db.scalar(sa.select(sa.func.max(devices.c.rollout)).where(plausible)) or last) + 1
    row = {"status": status, "claimed_until": 0, "record": record.dump_json()}
    return insert(db, operations, id=number, kind=kind, board_class=board_class, **row)


def get(db: Connection, number: int | None) -> Any:
    """Return the campaign or the rollout with this ID, or None."""
    return db.execute(sa.select(operations).where(operations.c.id == number)).first()


def listed(db: Connection, kind: str, *conditions: Any, most: int | None = None) -> list[Any]:
    """Return the campaigns or the rollouts that meet the conditions, the latest first."""
    chosen = sa.select(operations).where(operations.c.kind == kind, *conditions)
    return list(db.execute(chosen.order_by(operations.c.id.desc()).limit(most)))


def live(db: Connection, kind: str, board_class: str | None = None) -> list[Any]:
    """Return the campaigns or the rollouts that are active or rolling back, in one class or all."""
    of_class = [operations.c.board_class == board_class] if board_class else []
    return listed(db, kind, operations.c.status.in_(LIVE), *of_class)


def live_targets(db: Connection) -> set[str]:
    """Return the kernel sources that a live campaign or rollout may want built."""
    busy = sa.select(operations.c.board_class).where(operations.c.status.in_(LIVE))
    return {classes.profile(db, key).target for key in db.scalars(busy).all()}


def save(db: Connection, number: int, status: str, record: Model) -> None:
    """Store an operation's new status and record."""
    this = operations.c.id == number
    db.execute(operations.update().where(this).values(status=status, record=record.dump_json()))
