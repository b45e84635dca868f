"""What boards report: heartbeats, which are answered with leases, and results, which count once.

A report locks only its own board and task. Just the last check of the caps waits for other boards.
"""

import json
import math
from contextlib import suppress
from typing import Any

import sqlalchemy as sa
from sqlalchemy.engine import Connection

from autoosd.bench.metrics import Shift
from autoosd.errors import one_line
from autoosd.fleet.hub import controls, desired, failures, keys, leases
from autoosd.fleet.hub.database import Hub, Refusal
from autoosd.fleet.hub.tables import devices, tasks
from autoosd.fleet.protocol import wire

_THIS = devices.c.id == sa.bindparam("wanted")
_BOARD = desired.BOARDS.where(_THIS)
_UPDATE_BOARD = devices.update().where(_THIS)


class _NoRoom(Exception):
    """Other boards have filled a cap meanwhile, so the lease is undone."""


def _board(db: Connection, number: int) -> Any:
    return db.execute(_BOARD, {"wanted": number}).one()


def _update(db: Connection, number: int, **facts: object) -> None:
    db.execute(_UPDATE_BOARD, {"wanted": number, **facts})


def _lock(hub: Hub, db: Connection, number: int, **facts: object) -> None:
    """Note that a board has been heard, which locks its row until the transaction ends."""
    _update(db, number, seen=hub.now(), **facts)


def heartbeat(hub: Hub, number: int, beat: wire.Heartbeat, interval: float) -> wire.Orders:
    """Record a board's report, and renew its lease or give it one that the caps allow."""
    labels = {one_line(name, 60): one_line(value, 100) for name, value in beat.labels.items()}
    if len(labels) > wire.MOST_LABELS or not 0 < (beat.rollout or 1) < 1 << 31:
        cause = f"a board has at most {wire.MOST_LABELS} labels, and a rollout that exists"
        raise Refusal(422, cause, "correct it")
    facts = {"labels": json.dumps(labels), "attention": one_line(beat.attention)}
    facts |= {"signing_key": one_line(beat.key)} if beat.key else {}
    with hub.transaction() as db:
        _lock(hub, db, number, **facts)
        board = _board(db, number)
        if (board.rollout, board.running) != (beat.rollout, beat.running):
            board = _note_champion(db, board, beat)
        # A lease that the hub does not know is from before a restore, and counts against no cap.
        unknown = wire.Orders(recalled=bool(beat.lease))
        orders = _renew(hub, db, board, beat) if board.lease else unknown
        orders.interval, orders.keys = interval, keys.after(db, beat.key) if beat.key else []
    if beat.available and not (beat.lease or board.lease):
        with hub.transaction() as db:
            found = _next_task(hub, db, board)
        if found:
            with suppress(_NoRoom), hub.transaction() as db:
                orders.lease = _grant(hub, db, number, found)
    return orders


def _note_champion(db: Connection, board: Any, beat: wire.Heartbeat) -> Any:
    """Store which champion a board has now, and return its new row."""
    has_left = board.rollout and board.rollout == board.desired and not beat.rollout
    # Its administrator has rolled it back, which the hub must not undo unasked.
    held_back = desired.LEFT_BY_HAND if has_left and not board.lease else board.held_back
    _update(db, board.id, rollout=beat.rollout or None, running=beat.running, held_back=held_back)
    return _board(db, board.id)


def _open_task(db: Connection, board: Any) -> Any:
    """Return the first open task that is meant for this board, or that it may take."""
    is_open = tasks.c.state == "open"
    unassigned = sa.and_(tasks.c.device.is_(None), tasks.c.board_class == board.board_class)
    first_of_each = (
        sa.select(sa.func.min(tasks.c.id))
        .where(is_open, sa.or_(tasks.c.device == board.id, unassigned))
        .group_by(tasks.c.operation, tasks.c.part, tasks.c.device)
    )
    brief = sa.select(tasks.c.id, tasks.c.operation, tasks.c.part, tasks.c.kind, tasks.c.device)
    offers = db.execute(brief.where(tasks.c.id.in_(first_of_each))).all()
    for task in sorted(offers, key=lambda task: (not task.device, task.id)):
        if task.kind != "rollback" and controls.is_paused(db):
            continue
        # A board takes a rollout once, whatever the wave.
        same_part = [] if task.kind == "rollout" else [tasks.c.part == task.part]
        own = (tasks.c.device == board.id, *same_part)
        if task.device or not leases.spent(leases.of_operation(db, task.operation, *own)):
            return task
    return None


def _next_task(hub: Hub, db: Connection, board: Any) -> Any:
    """Return the order or the open task that a board should take now, if there is room."""
    found = desired.order_for(hub, db, board)
    if not (found and found.part == leases.ROLLBACK):
        found = _open_task(db, board) or found
    return found if found and controls.has_room(db, json.loads(board.labels)) else None


def _grant(hub: Hub, db: Connection, number: int, found: Any) -> wire.Lease | None:
    """Lease a board what `_next_task` has found, unless that has gone meanwhile."""
    _lock(hub, db, number)
    if (board := _board(db, number)).lease or board.revoked:
        return None
    if isinstance(found, desired.Order):
        leases.call_off(db, tasks.c.device == number)  # the order takes their place
        chosen = tasks.c.id == leases.offer(db, found.operation, found.part, found.terms, number)
    else:
        # Any of its like will do, so boards that ask together need not wait for the same one.
        part = (tasks.c.operation == found.operation, tasks.c.part == found.part)
        chosen = sa.and_(*part, tasks.c.device == found.device)
    first = sa.select(tasks).where(chosen, tasks.c.state == "open").order_by(tasks.c.id).limit(1)
    if not (task := db.execute(first.with_for_update(skip_locked=True)).first()):
        return None
    held = {"device": number, "started": hub.now(), "expires": hub.now() + wire.LEASE_SECONDS}
    db.execute(tasks.update().where(tasks.c.id == task.id).values(state="leased", **held))
    _update(db, number, lease=task.id)
    terms = leases.terms_of(task)
    if not controls.admits(hub, db, number, json.loads(board.labels)):
        raise _NoRoom
    return terms


def _renew(hub: Hub, db: Connection, board: Any, beat: wire.Heartbeat) -> wire.Orders:
    this = tasks.c.id == board.lease
    task = db.execute(sa.select(tasks).where(this)).one()
    if task.state == "leased":
        db.execute(tasks.update().where(this).values(expires=hub.now() + wire.LEASE_SECONDS))
        if beat.lease == task.id:
            return wire.Orders()
        if beat.available:  # the reply that gave it was lost
            return wire.Orders(lease=leases.terms_of(task))
    if beat.lease != task.id:
        leases.end(hub, db, wire.Result(outcome="void", cause="the board never began it"), this)
        _update(db, board.id, lease=None)
    return wire.Orders(recalled=bool(beat.lease))


def finish(hub: Hub, device: int, number: int, result: wire.Result) -> bool:
    """Record a lease's result, even after its expiry. Returns False if it already has one."""
    # A failure changes the class's tasks and lessons too.
    with hub.alone() if result.outcome == "failed" else hub.transaction() as db:
        _lock(hub, db, device)
        this = sa.and_(tasks.c.id == number, tasks.c.device == device, tasks.c.state != "open")
        # After a restore the number may be another board's. A board drops its result on a 404.
        if not (task := db.execute(sa.select(tasks).where(this)).first()):
            raise Refusal(404, f"this board has no lease {number}", "drop its result")
        if task.result:
            return False
        terms, result = leases.terms_of(task), result.but(cause=one_line(result.cause))
        _check_ratios(terms, result)
        metrics = _usable(result.metrics) if task.kind == "trial" else []
        leases.end(hub, db, result.but(lessons=[], metrics=metrics), this)
        _update(db, device, lease=None)
        if result.outcome == "failed":
            failures.follow_up(hub, db, task, result)
        elif task.kind != "trial" and result.outcome == "done":
            # Its next heartbeat says the same. Until then it must not pass for stock.
            _update(db, device, rollout=terms.rollout, running=bool(terms.rollout), held_back="")
        elif (task.kind, task.state, result.outcome) == ("rollout", "leased", "declined"):
            lacks_it = devices.c.rollout.is_distinct_from(terms.rollout)
            why = f"it declines rollout {terms.rollout}: {result.cause}"
            db.execute(_UPDATE_BOARD.where(lacks_it), {"wanted": device, "held_back": why})
    return True


def _check_ratios(terms: wire.Lease, result: wire.Result) -> None:
    fewest = terms.boots if result.outcome == "done" and terms.kind != "rollback" else 0
    for ratios in (result.against_stock, result.against_baseline):
        if not (fewest <= len(ratios) <= terms.boots and all(0.01 <= r <= 100 for r in ratios)):
            cause = f"lease {terms.id} takes {terms.boots} ratios, from 0.01 to 100"
            raise Refusal(422, cause, "correct them")


def _usable(metrics: list[Shift]) -> list[Shift]:
    return [
        shift.but(name=one_line(shift.name, 100))
        for shift in metrics[: wire.MOST_METRICS]
        if all(
            math.isfinite(x or 0)
            for x in (shift.old, shift.new, shift.ratio, shift.low, shift.high)
        )
    ]
