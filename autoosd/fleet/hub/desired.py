"""A class's desired state, and the orders that bring a board to it.

The desired state is the class's latest finished rollout that has not been rolled back, or stock.
"""

from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa
from sqlalchemy.engine import Connection

from autoosd.fleet.hub import carrying, classes, controls, leases, operations, rollouts, tables
from autoosd.fleet.hub.database import Hub, Refusal
from autoosd.fleet.hub.rollouts import Rollout
from autoosd.fleet.hub.tables import devices, tasks
from autoosd.fleet.hub.tables import operations as table
from autoosd.fleet.protocol import wire

# Each board's row, with its class's desired state.
BOARDS = sa.select(devices, tables.classes.c.desired).select_from(devices.outerjoin(tables.classes))
LEFT_BY_HAND = "it has left its champion without an order from the hub"
_FIRST_PAUSE, _LONGEST_PAUSE = 600, 86400  # after leases that came to nothing


@dataclass(frozen=True)
class Order:
    """A task that one board needs, and that has not been stored."""

    operation: Any
    part: int
    terms: wire.Lease


def order_for(hub: Hub, db: Connection, board: Any) -> Order | None:
    """Return what a board must do next to reach `board.desired`, if it can do anything now.

    A withdrawn champion is left for stock first, so that the board is rid of it in any case.
    """
    if board.rollout == board.desired:
        return None
    brief = sa.select(table.c.id, table.c.board_class, table.c.status)
    own = db.execute(brief.where(table.c.id == board.rollout, table.c.kind == "rollout")).first()
    if own and own.status in rollouts.WITHDRAWN:
        return _rollback(own)
    last = rollouts.latest(db, board.board_class)
    is_later = (board.rollout or 0) > (last.id if last else 0)
    if (last and last.status == "active") or (is_later and not _is_dropped(board)):
        return None
    if board.desired is None:
        return _rollback(own or last) if own or last else None
    return _catch_up(hub, db, board)


def _is_dropped(board: Any) -> bool:
    return bool(board.attention and not board.running)


def _rollback(operation: Any) -> Order:
    return Order(operation, leases.ROLLBACK, wire.Lease(id=0, kind="rollback"))


def _catch_up(hub: Hub, db: Connection, board: Any) -> Order | None:
    # While a rollback lasts, it has all the room under the caps.
    if (
        board.held_back
        or controls.is_paused(db)
        or operations.live(db, "rollout", board.board_class)
    ):
        return None
    own = sa.select(tasks.c.outcome, tasks.c.ended).where(
        tasks.c.device == board.id, tasks.c.operation == board.desired
    )
    earlier = db.execute(own.order_by(tasks.c.id.desc()).limit(10)).all()
    if earlier and earlier[0].outcome == "void":
        voids = sum(task.outcome == "void" for task in earlier)
        pause = min(_FIRST_PAUSE * 2 ** (voids - 1), _LONGEST_PAUSE)
        if hub.now() < (earlier[0].ended or 0) + pause:
            return None
    row = operations.get(db, board.desired)
    record = Rollout.load_json(row.record)
    if classes.barring(db, board.board_class, record.changes):
        return None
    return Order(row, leases.CATCH_UP, record.terms(row.id, boots=1))


def retry(hub: Hub, who: str, number: int) -> None:
    """Offer a board its class's champion again, after it was held back or has dropped that."""
    with hub.alone() as db:
        this = sa.and_(devices.c.id == number, sa.not_(devices.c.revoked))
        was_held = devices.update().where(this, devices.c.held_back != "").values(held_back="")
        is_released = bool(db.execute(was_held).rowcount)
        board = db.execute(BOARDS.where(this)).first()
        # One that still reports the rollout would get no order by itself.
        has_dropped = (
            board and board.desired and board.rollout == board.desired and _is_dropped(board)
        )
        if has_dropped and (order := _catch_up(hub, db, board)):
            leases.call_off(db, tasks.c.device == number, tasks.c.state == "open")
            leases.offer(db, order.operation, order.part, order.terms, number)
        elif not is_released:
            cause = f"board {number} is not held back from its champion"
            raise Refusal(409, cause, "`autoosctl fleet status` says what its class waits for")
        hub.note(db, who, f"offered board {number} its champion again", number)


def status(db: Connection, key: str) -> str:
    """Say what keeps a class's boards from its desired state, or return "" if nothing does."""
    if operations.live(db, "rollout", key):
        return ""  # the rollout says what it waits for
    if waits := carrying.status(db, key):
        return waits
    if later := rollouts.on_later_rollouts(db, key):
        return (
            f"{later} of its boards run a champion that the hub has no record of for this"
            f" class; they keep it until a rollout, or `autoosctl fleet rollback {key}`"
        )
    number = classes.desired(db, key)
    apart = classes.count(db, key, devices.c.rollout.is_distinct_from(number))
    if not (apart and number):
        return f"{apart} of its boards must still return to stock" if apart else ""
    waits = f"{apart} of its boards must still take rollout {number}"
    if lesson := classes.barring(
        db, key, Rollout.load_json(operations.get(db, number).record).changes
    ):
        return f"{waits}, which lesson {lesson.id} bars; see `autoosctl fleet lessons {key}`"
    if held := classes.count(db, key, devices.c.held_back != ""):
        return f"{waits}, and {held} are held back; see `autoosctl fleet boards --attention`"
    return waits
