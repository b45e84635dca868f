"""The fleet's pause, and the caps on how many boards may be down at once."""

import json
import math
from collections.abc import Callable
from typing import Any

import sqlalchemy as sa
from sqlalchemy.engine import Connection

from autoosd.errors import one_line
from autoosd.fleet.hub import leases
from autoosd.fleet.hub.database import Hub, Refusal
from autoosd.fleet.hub.tables import devices, fleet, tasks
from autoosd.fleet.protocol import wire

_DEFAULT_SHARE_DOWN = 0.2
_DOWN = devices.c.lease > 0  # a range, so that the index serves it
_LOST = devices.c.lease.in_(sa.select(tasks.c.id).where(tasks.c.state == "expired"))
_NAMED_BOARDS = 3
Labels = dict[str, str]


def is_paused(db: Connection) -> bool:
    """Return whether the hub gives out no leases but those of rollbacks."""
    return bool(db.scalar(sa.select(fleet.c.paused)))


def set_paused(hub: Hub, who: str, paused: bool) -> None:
    """Pause or resume the fleet. Leases that are held run to their end."""
    with hub.alone() as db:
        db.execute(fleet.update().values(paused=paused))
        hub.note(db, who, "paused the fleet" if paused else "resumed the fleet")


def caps(db: Connection) -> wire.Caps:
    """Return the caps that an operator has set."""
    return wire.Caps.load_json(db.execute(sa.select(fleet.c.caps)).one()[0])


def set_caps(hub: Hub, who: str, new: wire.Caps) -> None:
    """Replace all caps."""
    with hub.alone() as db:
        _store(hub, db, who, new)


def change_caps(hub: Hub, who: str, change: wire.CapsChange) -> None:
    """Change the caps that are named, and keep the others."""
    with hub.alone() as db:
        old = caps(db)
        labels = {k: most for k, most in (old.labels | change.labels).items() if most is not None}
        overall = old.fleet if change.fleet is None else change.fleet or None
        _store(hub, db, who, wire.Caps(fleet=overall, labels=labels))


def _store(hub: Hub, db: Connection, who: str, new: wire.Caps) -> None:
    if not all(most >= 1 for most in new.labels.values()):
        raise Refusal(422, "a cap is at least 1", "pause the fleet instead")
    names_are_plain = all(name and name == one_line(name, 60) for name in new.labels)
    if len(new.labels) > wire.MOST_LABELS or not names_are_plain:
        cause = f"caps name at most {wire.MOST_LABELS} labels, each of 1 to 60 characters"
        raise Refusal(422, cause, "name them as fleet.labels does on the boards")
    db.execute(fleet.update().values(caps=new.dump_json()))
    hub.note(db, who, f"set the caps to {new.dump_json()}")


def fleet_cap(db: Connection, limits: wire.Caps) -> int:
    """Return how many boards may be down at once: the cap, else a fifth, and at least one."""
    boards = sa.select(sa.func.count()).select_from(devices).where(sa.not_(devices.c.revoked))
    return limits.fleet or max(math.floor((db.scalar(boards) or 0) * _DEFAULT_SHARE_DOWN), 1)


def _room_check(db: Connection, down: Any) -> Callable[[Labels], bool]:
    """Return what tells if a board with some labels may join those that the condition selects."""
    limits = caps(db)
    most_of_all = fleet_cap(db, limits)
    count = sa.select(sa.func.count()).select_from(devices).where(down)
    groups = sa.select(devices.c.labels, sa.func.count()).where(down).group_by(devices.c.labels)

    def has_room(labels: Labels) -> bool:
        if not limits.labels:
            return (db.scalar(count) or 0) < most_of_all
        others = [(json.loads(text), boards) for text, boards in db.execute(groups)]
        # A board that lacks a capped label is in one group with all others that do.
        return sum(boards for _, boards in others) < most_of_all and all(
            sum(boards for other, boards in others if other.get(name) == labels.get(name)) < most
            for name, most in limits.labels.items()
        )

    return has_room


def has_room(db: Connection, labels: Labels) -> bool:
    """Return whether a board with these labels could go down now. `admits` has the last word."""
    return _room_check(db, _DOWN)(labels)


def admits(hub: Hub, db: Connection, board: int, labels: Labels) -> bool:
    """Return whether a board may go down. No other is admitted until the transaction has ended."""
    check = _room_check(db, sa.and_(_DOWN, devices.c.id != board))
    hub.lock_caps(db)
    return check(labels)


def blocked(db: Connection) -> str:
    """Say which boards fill a cap because they never came back, and what to do. Else ""."""
    lost = sa.select(devices.c.id, devices.c.labels).where(_LOST).order_by(devices.c.id)
    if not (rows := db.execute(lost).all()):
        return ""
    check = _room_check(db, _LOST)
    full = {text for text in {row.labels for row in rows} if not check(json.loads(text))}
    numbers = [row.id for row in rows if row.labels in full]
    if not numbers:
        return ""
    names = ", ".join(leases.board(db, number) for number in numbers[:_NAMED_BOARDS])
    if more := numbers[_NAMED_BOARDS:]:
        names += f" and {len(more)} more"
    return (
        f"the cap on boards that are down is filled by {names}, which never came back from a lease;"
        f" run `autoosctl fleet revoke board {numbers[0]}`, or raise it with `autoosctl fleet cap`"
    )
