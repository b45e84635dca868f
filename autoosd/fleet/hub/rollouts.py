"""Rolls a champion out to one board, then to growing waves, and back at the first failure."""

from typing import Any, Literal

import sqlalchemy as sa
from sqlalchemy.engine import Connection

from autoosd.bench.verdict import Comparison
from autoosd.change import Change
from autoosd.experiment import Costs
from autoosd.fleet.hub import campaigns, classes, leases, operations
from autoosd.fleet.hub.database import Hub, Refusal
from autoosd.fleet.hub.leases import Task
from autoosd.fleet.hub.tables import devices, tasks
from autoosd.fleet.hub.tables import operations as table
from autoosd.fleet.protocol import wire
from autoosd.knobs.lessons import repeated
from autoosd.schema import Model
from autoosd.search import pool
from autoosd.settings import BenchSettings

_GROWTH = 3
_CANARY_BOOTS = 3
_MOST_CHANGES = 500


class Wave(Model):
    """One wave of a rollout. The first is the canary."""

    started: float
    planned: int  # boards
    boards: int = 0  # that have taken it
    repeats: int = 0  # how often its boards have measured again, since the result was unclear
    gain: Comparison | None = None


class Rollout(Model):
    """A rollout's terms and progress, as its operation stores them."""

    version: Literal[1] = 1
    started: float
    ended: float | None = None
    changes: list[Change]
    costs: Costs = Costs()
    campaign: int | None = None  # with `trial`, where it is from, unless from the operator
    trial: int | None = None
    previous: int | None = None  # the class's desired state when it began
    modules: list[str]
    approved: bool
    soak_seconds: int
    silence_seconds: int
    wave: int = 0
    waves: list[Wave] = []
    soaking_since: float | None = None
    boards: int = 0  # that have taken it; in a rollback, that still have it
    gain: Comparison | None = None  # of all boards, or of the wave whose loss has turned it back
    note: str = ""  # why it has turned back or stopped
    failed_board: int | None = None  # the one that the note names
    waiting: str = ""  # what it waits for


def start(hub: Hub, who: str, name: str, request: wire.RolloutRequest) -> int:
    """Start a rollout of the given changes or of the class's champion, and return its ID."""
    with hub.alone() as db:
        key = classes.named(db, name)
        changes, modules = request.changes, classes.profile(db, key).modules
        if not changes:
            if not (found := campaigns.latest_champion(hub, db, key)):
                raise Refusal(
                    409, "that class has no champion", "`autoosctl fleet start` finds one"
                )
            campaign, champion = found
            changes, modules = champion.changes, campaign.modules
            if champion.experiment.costs.unclassified and not request.approved:
                knobs = ", ".join(champion.experiment.costs.unclassified)
                raise Refusal(
                    409, f"nothing says whether these bear on security: {knobs}", "give --approve"
                )
        if len(changes) > _MOST_CHANGES:
            raise Refusal(422, f"a rollout takes {_MOST_CHANGES} changes", "give fewer")
        if lesson := repeated(classes.lessons(db, key).lessons, [c.assignment for c in changes]):
            raise Refusal(
                409,
                f"{' with '.join(lesson.changes)} has failed there: {lesson.detail}",
                "leave it out",
            )
        record = Rollout.load(request.dump() | {"started": hub.now(), "modules": modules})
        number = operations.begin(db, "rollout", key, record.but(changes=changes))
        hub.note(db, who, f"started rollout {number} for class {key}")
    return number


def _begin_rollback(hub: Hub, db: Connection, who: str, row: Any, why: str) -> None:
    leases.call_off(db, tasks.c.operation == row.id, tasks.c.kind == "rollout")
    operations.save(db, row.id, "rolling back", Rollout.load_json(row.record).but(note=why))
    hub.note(db, who, f"rollout {row.id} is rolled back: {why}")


def roll_back_all(hub: Hub, who: str) -> list[int]:
    """Stop every campaign, and roll back each rollout that is active or on a board.

    Returns the IDs of those rollouts.
    """
    with hub.alone() as db:
        for row in operations.live(db, "campaign"):
            campaigns.stop(hub, db, who, row)
        kept = sa.or_(table.c.status == "active", table.c.id.in_(sa.select(devices.c.rollout)))
        rows = operations.listed(db, "rollout", kept)
        for row in rows:
            _begin_rollback(hub, db, who, row, f"{who} has rolled everything back")
    return [row.id for row in rows]


def _is_silent(unheard: float, listening: float, limit: float) -> bool:
    if unheard <= listening:
        return unheard > limit
    # It may be backing off from a hub that was down.
    return listening > max(limit, classes.ABSENT_SECONDS)


def _board_failure(
    now: float,
    listening: float,
    record: Rollout,
    number: int,
    taken: list[Task],
    boards: dict[int, Any],
) -> str | None:
    for task in taken:
        board = boards.get(task.device or 0)
        if task.result and task.outcome == "failed":
            return f"it failed on board {task.device}: {task.result.cause}"
        if board and task.state == "expired":
            return f"board {task.device} has not come back"
        if board and task.outcome == "done":
            if _is_silent(now - board.seen, listening, record.silence_seconds):
                return f"board {task.device} has been silent for {record.silence_seconds} s"
            if board.rollout != number or (board.attention and not board.running):
                return f"board {task.device} has left it: {board.attention or 'by hand'}"
    return None


def _regression(record: Rollout, done: list[Task], bench: BenchSettings) -> str | None:
    """Update the rollout's gain, and return a reason to roll back if it is slower than stock.

    The latest wave is also judged alone, since the earlier boards could hide its loss.
    """
    everywhere = {task.device or 0: task.result.against_stock for task in done if task.result}
    latest = {
        task.device or 0: everywhere[task.device or 0] for task in done if task.part == record.wave
    }
    record.gain = pool.pool(everywhere, bench.margin_percent)
    worst = min(pool.typical(ratios) for ratios in (everywhere, latest) if ratios)
    return f"it scores {worst:.3f} of stock" if worst < 1 - bench.margin_percent / 100 else None


def advance(hub: Hub, db: Connection, row: Any, bench: BenchSettings, listening: float) -> None:
    """Take a rollout's next step: offer tasks, soak, start a wave, finish or roll back.

    `listening` is the seconds for which the hub has been up.
    """
    record, everything = Rollout.load_json(row.record), leases.of_operation(db, row.id)
    if row.status == "rolling back":
        roll_back(hub, db, row, listening)
        return
    members = sa.select(devices).where(
        devices.c.id.in_(sa.select(tasks.c.device).where(tasks.c.operation == row.id))
    )
    boards = {board.id: board for board in db.execute(members) if not board.revoked}
    done = [task for task in everything if task.outcome == "done"]
    wave = [task for task in everything if task.part == record.wave]
    working = sum(task.state in leases.HELD for task in wave)
    present, spent = classes.present(hub, db, row.board_class), leases.spent(everything)
    left = len(present - spent)
    finished = sum(task.outcome == "done" for task in wave)
    missing = min(_GROWTH**record.wave - finished - working, left)
    undecided = not left and classes.awaited(db, row.board_class, present, listening) - spent
    wave_is_over = not (missing or working or undecided)
    why = _board_failure(hub.now(), listening, record, row.id, everything, boards)
    if not why and wave_is_over and done:
        why = _regression(record, done, bench)
    if why:
        _begin_rollback(hub, db, "the hub", row, why)
        return
    record.boards, status, waiting = len(done), "active", [t.id for t in wave if t.state == "open"]
    leases.call_off(db, tasks.c.id.in_(waiting[missing:]))
    boots = 1 if record.wave else _CANARY_BOOTS
    terms = wire.Lease(
        id=0,
        kind="rollout",
        changes=record.changes,
        boots=boots,
        modules=record.modules,
        rollout=row.id,
        approved=record.approved,
    )
    for _ in range(missing - len(waiting)):
        leases.offer(db, row, record.wave, terms)
    if not wave_is_over:
        record.soaking_since = None
    elif record.soaking_since is None:
        record.soaking_since = hub.now()
    elif not done:
        causes = (task.result.cause for task in reversed(everything) if task.result)
        status, record.note = "stopped", f"no board has taken it: {next(causes, 'none is there')}"
    elif _has_soaked(record, done, boards):
        record.soaking_since = None
        if left:
            record.wave += 1
        else:
            status = "finished"
    if status != "active":
        hub.note(db, "the hub", f"rollout {row.id} has {status}, on {len(done)} boards")
    operations.save(db, row.id, status, record)


def _has_soaked(record: Rollout, done: list[Task], boards: dict[int, Any]) -> bool:
    """Return whether each board has reported after the soak that it still runs the champion."""
    end = (record.soaking_since or 0) + record.soak_seconds
    return all(
        boards[t.device].seen >= end and boards[t.device].running
        for t in done
        if t.device in boards
    )


def roll_back(hub: Hub, db: Connection, row: Any, listening: float) -> None:
    """Order each board that has this rollout back to stock, and end it once none is awaited."""
    everything = leases.of_operation(db, row.id)
    having = sa.select(devices.c.id).where(devices.c.rollout == row.id, sa.not_(devices.c.revoked))
    boards = set(db.scalars(having))
    told = {task.device for task in everything if task.kind == "rollback" and task.is_pending}
    for board in boards - told:
        leases.offer(db, row, -1, wire.Lease(id=0, kind="rollback"), board)
    needless = [t.id for t in everything if t.state == "open" and t.device not in boards]
    leases.call_off(db, tasks.c.id.in_(needless))
    # A board that is silent keeps its order, and gets it when it is back.
    present = classes.present(hub, db, row.board_class)
    awaited = boards & classes.awaited(db, row.board_class, present, listening)
    if not awaited and not any(task.state in leases.HELD for task in everything):
        operations.save(db, row.id, "rolled back", Rollout.load_json(row.record))


def stale_rollouts(db: Connection) -> list[Any]:
    """Return the rollouts that have been rolled back, and that a board still reports."""
    return operations.listed(
        db, "rollout", table.c.status == "rolled back", table.c.id.in_(sa.select(devices.c.rollout))
    )
