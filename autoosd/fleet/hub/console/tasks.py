"""What boards have done for campaigns and rollouts, as the pages list it."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import sqlalchemy as sa
from sqlalchemy.engine import Connection

from autoosd.bench.metrics import Shift
from autoosd.fleet.hub import leases
from autoosd.fleet.hub.console import paging
from autoosd.fleet.hub.console.paging import Page
from autoosd.fleet.hub.tables import devices, tasks
from autoosd.fleet.protocol import wire
from autoosd.search import pool

_WORST_FIRST = ("failed", "declined", "void", "done")
_TASKS = sa.select(
    *(column for column in tasks.c if column.name != "terms"), devices.c.name
).select_from(tasks.join(devices, tasks.c.device == devices.c.id))


@dataclass(frozen=True)
class TaskRow:
    """One board's task. Its `part` is the trial or the wave, as in the hub's table."""

    id: int
    operation: int
    part: int
    kind: str
    state: str
    board: int
    board_name: str
    time: float | None  # of its end, or else of its start
    result: wire.Result | None

    @classmethod
    def of(cls, row: Any) -> "TaskRow":
        """Make one from a row of the database."""
        result = wire.Result.load_json(row.result) if row.result else None
        place = (row.id, row.operation, row.part, row.kind, row.state)
        return cls(*place, row.device, row.name, row.ended or row.started, result)

    @property
    def ratio(self) -> float | None:
        """The board's score over its stock kernel's, from all the task's boots."""
        ratios = self.result.against_stock if self.result else []
        return statistics.geometric_mean(ratios) if ratios else None


def latest_of(db: Connection, boards: Sequence[int]) -> dict[int, TaskRow]:
    """Return the latest task of each of these boards that has had one."""
    own = tasks.alias()
    latest = sa.select(sa.func.max(own.c.id)).where(own.c.device.in_(boards)).group_by(own.c.device)
    return {row.device: TaskRow.of(row) for row in db.execute(_TASKS.where(tasks.c.id.in_(latest)))}


def of_board(db: Connection, board: int, page: int) -> Page:
    """Return a page of a board's history, the latest task first."""
    query = _TASKS.where(tasks.c.device == board).order_by(tasks.c.id.desc())
    found = paging.fetch(db, query, page)
    return replace(found, rows=list(map(TaskRow.of, found.rows)))


def of_part(db: Connection, operation: int, part: int, page: int) -> Page:
    """Return a page of the tasks that boards have taken for a trial or a wave, failures first.

    Each outcome is read by itself, in the order of an index, since a wave has thousands of tasks.
    """
    here = (tasks.c.operation == operation, tasks.c.part == part)
    groups = [tasks.c.outcome == outcome for outcome in _WORST_FIRST]
    held = sa.select(devices.c.lease).where(devices.c.lease > 0).correlate(None)
    # With + 0, SQLite tests the index's entries against that list, and reads no task's row.
    groups.insert(1, sa.and_(tasks.c.outcome.is_(None), (tasks.c.id + 0).in_(held)))
    rows, total, skipped = list[Any](), 0, (page - 1) * paging.PAGE_SIZE
    counts = (sa.select(sa.func.count()).where(*here, group).scalar_subquery() for group in groups)
    for group, count in zip(groups, db.execute(sa.select(*counts)).one(), strict=True):
        if count > max(skipped - total, 0) and len(rows) < paging.PAGE_SIZE:
            query = _TASKS.where(*here, group).order_by(tasks.c.id)
            rows += db.execute(
                query.offset(max(skipped - total, 0)).limit(paging.PAGE_SIZE - len(rows))
            )
        total += count
    return Page(list(map(TaskRow.of, rows)), page, total)


def parts_of(db: Connection, operation: int, parts: Sequence[int]) -> list[int]:
    """Return those of the parts for which an operation has any task."""
    own = sa.select(tasks.c.id).where(tasks.c.operation == operation).limit(1)
    return [part for part in parts if db.scalar(own.where(tasks.c.part == part))]


def pooled_metrics(db: Connection, campaign: int, trial: int) -> list[Shift]:
    """Return how each metric moved in a trial. The interval is over the boards' own ratios."""
    done = (tasks.c.operation == campaign, tasks.c.part == trial, tasks.c.outcome == "done")
    return pool.metrics(result.metrics for _, result in leases.results(db, *done))
