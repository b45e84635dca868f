"""What boards report: heartbeats, which are answered with leases, and results, which count once."""

import json
import math
from typing import Any

import sqlalchemy as sa
from sqlalchemy.engine import Connection

from autoosd.bench.metrics import Shift
from autoosd.errors import one_line
from autoosd.fleet.hub import controls, desired, failures, keys, leases
from autoosd.fleet.hub.database import Hub, Refusal
from autoosd.fleet.hub.tables import classes, devices, tasks
from autoosd.fleet.protocol import wire

_THIS = devices.c.id == sa.bindparam("wanted")
_BOARD = sa.select(devices, classes.c.desired).select_from(devices.outerjoin(classes)).where(_THIS)
_UPDATE_BOARD = devices.update().where(_THIS)


def _board(db: Connection, number: int) -> Any:
    return db.execute(_BOARD, {"wanted": number}).one()


def _update(db: Connection, number: int, **facts: object) -> None:
    db.execute(_UPDATE_BOARD, {"wanted": number, **facts})


def heartbeat(hub: Hub, number: int, beat: wire.Heartbeat, interval: float) -> wire.Orders:
    """Record a board's report, and renew its lease or give it one that the caps allow."""
    labels = {one_line(name, 60): one_line(value, 100) for name, value in beat.labels.items()}
    if len(labels) > wire.MOST_LABELS or not 0 < (beat.rollout or 1) < 1 << 31:
        cause = f"a board has at most {wire.MOST_LABELS} labels, and a rollout that exists"
        raise Refusal(422, cause, "correct it")
    facts = {"labels": json.dumps(labels), "attention": one_line(beat.attention)}
    facts |= {"signing_key": one_line(beat.key)} if beat.key else {}
    with hub.transaction() as db:
        _update(db, number, seen=hub.now(), **facts)
        board = _board(db, number)
        if (board.rollout, board.running) != (beat.rollout, beat.running):
            board = _note_champion(db, board, beat)
        new_keys = keys.after(db, beat.key) if beat.key else []
    return _orders(hub, board, beat).but(interval=interval, keys=new_keys)


def _orders(hub: Hub, board: Any, beat: wire.Heartbeat) -> wire.Orders:
    if board.lease:
        with hub.alone() as db:
            return _renew(hub, db, _board(db, board.id), beat)
    # A lease that the hub does not know is from before a restore, and counts against no cap.
    orders = wire.Orders(recalled=bool(beat.lease))
    if beat.lease or not beat.available:
        return orders
    with hub.transaction() as db:
        if not _next_task(hub, db, board):
            return orders  # most heartbeats end here, and wait for no other
    with hub.alone() as db:
        return orders.but(lease=_grant(hub, db, _board(db, board.id)))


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


def _grant(hub: Hub, db: Connection, board: Any) -> wire.Lease | None:
    if board.lease or board.revoked or not (found := _next_task(hub, db, board)):
        return None
    if isinstance(found, desired.Order):
        leases.call_off(db, tasks.c.device == board.id)  # the order takes their place
        number = leases.offer(db, found.operation, found.part, found.terms, board.id)
    else:
        number = found.id
    this, now = tasks.c.id == number, hub.now()
    held = {"device": board.id, "started": now, "expires": now + wire.LEASE_SECONDS}
    db.execute(tasks.update().where(this).values(state="leased", **held))
    _update(db, board.id, lease=number)
    return leases.terms_of(db.execute(sa.select(tasks).where(this)).one())


def _renew(hub: Hub, db: Connection, board: Any, beat: wire.Heartbeat) -> wire.Orders:
    this = tasks.c.id == board.lease
    if not (task := db.execute(sa.select(tasks).where(this)).first()):
        return wire.Orders()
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
    with hub.alone() as db:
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
        # Its next heartbeat says the same. Until then it must not pass for absent, or for stock.
        _update(db, device, seen=hub.now(), lease=None)
        if task.kind != "trial" and result.outcome == "done":
            _update(db, device, rollout=terms.rollout, running=bool(terms.rollout), held_back="")
        elif task.kind == "rollout" and result.outcome == "declined" and task.state == "leased":
            if _board(db, device).rollout != terms.rollout:
                _update(
                    db, device, held_back=f"it declines rollout {terms.rollout}: {result.cause}"
                )
        elif result.outcome == "failed":
            failures.follow_up(hub, db, task, result)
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
