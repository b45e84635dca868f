"""A class's campaign, and the running of its experiments on the class's boards."""

import math
from collections.abc import Sequence
from typing import Any, Literal

import sqlalchemy as sa
from sqlalchemy.engine import Connection

from autoosd.bench.verdict import Comparison
from autoosd.change import Change
from autoosd.experiment import Result, SearchState
from autoosd.fleet.hub import classes, leases, operations
from autoosd.fleet.hub.database import Hub, Refusal
from autoosd.fleet.hub.leases import Task
from autoosd.fleet.hub.tables import fleet, tasks
from autoosd.fleet.hub.tables import operations as table
from autoosd.fleet.protocol import wire
from autoosd.knobs.lessons import repeated
from autoosd.knobs.policy import untraded
from autoosd.schema import Model
from autoosd.search import pool
from autoosd.search.history import History
from autoosd.settings import BenchSettings

LEAST_BOARDS = 2
_SPARE_BOARDS = 3  # a confirmation leaves out the best and the worst, and must hold without a third


class Trial(Result):
    """An experiment on a class of boards. Its config's key is that of the job which builds it."""

    built: bool = False
    boards: int = 0  # that have measured it
    wanted: int = 0  # boards that are to measure it
    started: float | None = None
    ended: float | None = None


class Campaign(Model):
    """The search for one class of boards."""

    version: Literal[2] = 2
    started: float
    ended: float | None = None
    paused_since: float | None = None
    paused_seconds: float = 0  # in the pauses that are over
    note: str = ""
    modules: list[str]
    baseline: str = ""  # the job that builds it
    carries: int | None = None  # the rollout that it carries over to a new stock kernel
    given: list[Change] = []  # the changes of that which it tries, in place of advice
    search: SearchState = SearchState()
    trials: list[Trial] = []

    def history(self, hub: Hub) -> History:
        """Return its results, under the hub's present security policy."""
        costs = {trial.id: trial.experiment.costs for trial in self.trials}
        barred = {
            number for number in costs if untraded(costs[number].defences, hub.settings.security)
        }
        seconds = (self.paused_since or hub.now()) - self.started - self.paused_seconds
        return History(self.trials, self.search, seconds / 3600, barred)


def start(hub: Hub, who: str, name: str) -> int:
    """Start a campaign for the class whose ID begins with `name`, and return its number."""
    with hub.alone() as db:
        key = classes.named(db, name)
        if len(classes.present(hub, db, key)) < LEAST_BOARDS:
            raise Refusal(409, f"a class needs {LEAST_BOARDS} boards", "one alone needs no hub")
        record = Campaign(started=hub.now(), modules=classes.profile(db, key).modules)
        number = operations.begin(db, "campaign", key, record)
        hub.note(db, who, f"started campaign {number} for class {key}")
    return number


def stop(hub: Hub, db: Connection, who: str, row: Any) -> None:
    """End a campaign, and recall its leases."""
    record = Campaign.load_json(row.record)
    record.ended, record.note = hub.now(), f"stopped by {who}"
    leases.call_off(db, tasks.c.operation == row.id)
    operations.save(db, row.id, "stopped", record)
    hub.note(db, who, f"stopped campaign {row.id}")


def latest_champion(hub: Hub, db: Connection, key: str) -> tuple[Campaign, Result] | None:
    """Return the class's last campaign that has a champion, with that."""
    rows = operations.listed(db, "campaign", table.c.board_class == key)
    records = (Campaign.load_json(row.record) for row in rows)
    return next(((r, best) for r in records if (best := r.history(hub).champion())), None)


def _size(trial: Trial, boards: int, bench: BenchSettings) -> tuple[int, int]:
    """Return on how many boards it runs, and with how many boots of each kernel on each."""
    boards = max(boards, LEAST_BOARDS)
    if trial.experiment.is_screened:
        wanted = min(boards, bench.screen_boots)
        return wanted, math.ceil(bench.screen_boots / max(wanted, 1))
    wanted = min(boards, bench.boots + _SPARE_BOARDS)
    return wanted, math.ceil(bench.boots / max(wanted - (2 if wanted >= 5 else 1), 1))


def _screen(trial: Trial, done: Sequence[Task], margin_percent: float) -> None:
    ratios = {task.device or 0: task.result.against_stock for task in done if task.result}
    screening = Comparison(verdict="unsure", ratio=pool.typical(ratios))
    promising = screening.ratio > trial.experiment.to_beat * (1 + margin_percent / 100)
    trial.observe(screening=screening, against_stock=screening, promising=promising)
    trial.boards = len(ratios)


def _judge(trial: Trial, done: Sequence[Task], margin_percent: float) -> None:
    if trial.experiment.is_screened:
        _screen(trial, done, margin_percent)
        trial.end("measured")
        return
    results = {task.device or 0: task.result for task in done if task.result}
    stock = {board: result.against_stock for board, result in results.items()}
    baseline = {board: result.against_baseline for board, result in results.items()}
    confidence, trial.boards = trial.experiment.confidence, len(results)
    own, whole = (pool.pool(ratios, margin_percent, confidence) for ratios in (baseline, stock))
    trial.judge(own, whole, margin_percent)


def advance(hub: Hub, db: Connection, row: Any, bench: BenchSettings, listening: float) -> None:
    """Judge what has come in, and offer the leases that running experiments still want."""
    record, everything = Campaign.load_json(row.record), leases.of_operation(db, row.id)
    if db.scalar(sa.select(fleet.c.paused)):
        record.paused_since = record.paused_since or hub.now()
    elif record.paused_since:
        record.paused_seconds += hub.now() - record.paused_since
        record.paused_since = None
    present, known = classes.present(hub, db, row.board_class), classes.lessons(db, row.board_class)
    awaited = classes.awaited(db, row.board_class, present, listening)
    for trial in (trial for trial in record.trials if trial.experiment.wave and not trial.outcome):
        own = [task for task in everything if task.part == trial.id]
        done = [task for task in own if task.outcome == "done"]
        waiting = [task for task in own if task.state == "open"]
        working = [task for task in own if task.state in leases.HELD]
        spent, given = leases.spent(own), len(done) + len(working)
        wanted, boots = _size(trial, given + len(present - spent), bench)
        enough, _ = _size(trial, given + len(awaited - spent), bench)
        if lesson := repeated(known.lessons, [change.assignment for change in trial.changes]):
            trial.observe(culprits=lesson.changes)
            trial.end("failed", lesson.detail)
        elif len(done) >= enough:
            _judge(trial, done, bench.margin_percent)
        elif not (working or awaited - spent) and len(present) >= LEAST_BOARDS:
            causes = (t.result.cause for t in reversed(own) if t.result and t.result.cause)
            trial.end("abandoned", next(causes, "too few boards could take it"))
        elif trial.built or not trial.experiment.config:
            # One board goes first, so that changes which break it reach no other.
            first = wanted if done or trial.experiment.parts else 1
            terms = wire.Lease(
                id=0, kind="trial", changes=trial.changes, boots=boots, modules=record.modules
            )
            for _ in range(first - given - len(waiting)):
                leases.offer(db, row, trial.id, terms)
        if trial.outcome:
            leases.call_off(db, tasks.c.operation == row.id, tasks.c.part == trial.id)
        elif done and given >= wanted and trial.experiment.is_screened:
            _screen(trial, done, bench.margin_percent)  # it needs no further board
    operations.save(db, row.id, row.status, record)
