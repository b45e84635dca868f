"""What follows when changes fail on a board.

A power cut looks the same as a hang, so one failure is tried again on the same board, while no
other board gets the changes. A failure that repeats becomes a lesson for the class.
"""

from typing import Any

import sqlalchemy as sa
from sqlalchemy.engine import Connection

from autoosd.fleet.hub import classes, leases, operations, rollouts
from autoosd.fleet.hub.database import Hub
from autoosd.fleet.hub.leases import Task
from autoosd.fleet.hub.tables import devices, tasks
from autoosd.fleet.protocol import wire
from autoosd.knobs.lessons import Lesson, repeated

_MOST_CULPRITS = 8
_ACCIDENTS = 0.1  # the share of boards that may fail once each by chance
_LATE_BOARDS_IN_A_ROW = 3


def follow_up(hub: Hub, db: Connection, task: Any, result: wire.Result) -> None:
    """Have a failed task tried again, or learn from it. `task` is its row from before the result.

    This shares the result's transaction, so that no board is given those changes meanwhile.
    """
    terms, operation = leases.terms_of(task), operations.get(db, task.operation)
    hub.note(db, f"board {task.device}", f"lease {task.id} failed: {result.cause}", task.device)
    if not terms.changes:
        return
    tried = [change.assignment for change in terms.changes]
    named = (lesson.changes for lesson in result.lessons[:_MOST_CULPRITS])
    culprits = [changes for changes in named if changes and set(changes) <= set(tried)]
    is_late = task.part == leases.CATCH_UP
    is_wave = task.kind == "rollout" and not is_late
    same_changes = tasks.c.part >= 0 if is_wave else tasks.c.part == task.part
    ran = leases.of_operation(
        db, task.operation, same_changes, tasks.c.outcome.in_(("done", "failed"))
    )
    own = [other.outcome for other in ran if other.device == task.device]
    # A board names culprits only if it has seen them fail again.
    is_repeated = bool(culprits) or own[-2:] == ["failed", "failed"]
    if not is_repeated and (is_late or not _is_widespread(ran)):
        if task.state == "leased":
            unassigned = (tasks.c.state == "open", tasks.c.device.is_(None))
            leases.call_off(db, tasks.c.operation == task.operation, same_changes, *unassigned)
            leases.offer(db, operation, task.part, terms, task.device)
        return
    if is_late:
        # The champion has passed its waves, so one board's trouble is first taken as its own.
        why = f"rollout {task.operation} has failed on it twice: {result.cause}"
        db.execute(devices.update().where(devices.c.id == task.device).values(held_back=why))
        if not _keeps_failing(ran):
            return
    _teach(db, task.board_class, culprits or [tried], result.cause)
    if is_wave and operation.status == "active":
        how = "twice" if is_repeated else "as on other boards"
        note = f"it failed on {leases.board(db, task.device)}, {how}: {result.cause}"
        record = rollouts.Rollout.load_json(operation.record)
        rollouts.turn_back(
            hub, db, "the hub", operation, record.but(note=note, failed_board=task.device)
        )


def _is_widespread(ran: list[Task]) -> bool:
    failing = {task.device for task in ran if task.outcome == "failed"}
    return len(failing) > max(1, _ACCIDENTS * len({task.device for task in ran}))


def _keeps_failing(ran: list[Task]) -> bool:
    """Return whether the last few boards to try it have all failed."""
    failing = set()
    for task in reversed(ran):
        if task.outcome == "done":
            break
        failing.add(task.device)
    return len(failing) >= _LATE_BOARDS_IN_A_ROW


def _teach(db: Connection, key: str, culprits: list[list[str]], cause: str) -> None:
    """Store the lessons, and call off the tasks that would repeat them."""
    learnt = [Lesson(finding="fails", changes=changes, detail=cause) for changes in culprits]
    classes.teach(db, key, learnt)
    pending = sa.and_(tasks.c.board_class == key, tasks.c.state.in_(("open", "leased")))
    for terms in db.scalars(sa.select(tasks.c.terms).where(pending).distinct()).all():
        if repeated(learnt, [change.assignment for change in wire.Lease.load_json(terms).changes]):
            leases.call_off(db, pending, tasks.c.terms == terms)
