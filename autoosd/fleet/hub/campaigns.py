"""A class's campaign, and the running of its experiments on the class's boards."""

import math
from collections.abc import Mapping
from typing import Any, Literal

from sqlalchemy.engine import Connection

from autoosd.bench.verdict import Comparison
from autoosd.change import Change
from autoosd.experiment import Result, SearchState
from autoosd.fleet.hub import classes, controls, leases, operations
from autoosd.fleet.hub.database import Hub, Refusal
from autoosd.fleet.hub.hearing import Hearing
from autoosd.fleet.hub.tables import operations as table
from autoosd.fleet.hub.tables import tasks
from autoosd.fleet.protocol import wire
from autoosd.knobs.lessons import repeated
from autoosd.knobs.policy import untraded
from autoosd.schema import Model
from autoosd.search import pool
from autoosd.search.champion import ratio_of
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
        seconds = (
            (self.ended or self.paused_since or hub.now()) - self.started - self.paused_seconds
        )
        return History(self.trials, self.search, seconds / 3600, barred)

    def stage(self) -> Literal["proposing", "building", "screening", "confirming", "trimming"]:
        """Return what its running trials are doing, or else what its last one did."""
        started = [trial for trial in self.trials if trial.experiment.wave]
        running = [trial for trial in started if not trial.outcome]
        if not (shown := running or (started[-1:] if self.ended else [])):
            return "proposing"
        if running and all(trial.experiment.config and not trial.built for trial in running):
            return "building"
        if any(trial.experiment.purpose == "trim" for trial in shown):
            return "trimming"
        return "confirming" if any(trial.experiment.parts for trial in shown) else "screening"

    def leader(self) -> Trial | None:
        """Return the trial that scores best so far, proved or not, if one beats stock."""
        contenders = (
            trial
            for trial in self.trials
            if trial.experiment.purpose not in ("price", "point")
            and trial.outcome in (None, "measured")
        )
        best = max(contenders, key=ratio_of, default=None)
        return best if ratio_of(best) > 1 else None


def start(hub: Hub, who: str, name: str) -> int:
    """Start a campaign for the class whose ID begins with `name`, and return its number."""
    with hub.alone() as db:
        key = classes.named(db, name)
        if len(classes.present(db, key, hub.now())) < LEAST_BOARDS:
            raise Refusal(409, f"a class needs {LEAST_BOARDS} boards", "one alone needs no hub")
        record = Campaign(started=hub.now(), modules=classes.profile(db, key).modules)
        number = operations.begin(db, "campaign", key, record)
        classes.update(db, key, carrying=False)
        hub.note(db, who, f"started campaign {number} for class {key}")
    return number


def stop_class(hub: Hub, who: str, name: str) -> None:
    """Stop the campaign of the class whose ID begins with `name`."""
    with hub.alone() as db:
        if not (rows := operations.live(db, "campaign", classes.named(db, name))):
            raise Refusal(409, "no campaign is active there", "see `autoosctl fleet status`")
        stop(hub, db, who, rows[0])


def stop(hub: Hub, db: Connection, who: str, row: Any, why: str = "") -> None:
    """End a campaign and its trials, and recall its leases."""
    record = Campaign.load_json(row.record)
    record.ended, record.note = hub.now(), why or f"stopped by {who}"
    leases.call_off(db, tasks.c.operation == row.id)
    save(hub, db, row.id, "stopped", record)
    classes.update(db, row.board_class, carrying=False)
    hub.note(db, who, f"stopped campaign {row.id}" + (why and f": {why}"))


def save(hub: Hub, db: Connection, number: int, status: str, record: Campaign) -> None:
    """Store a campaign, with the time at which each trial was first seen to start and to end."""
    for trial in record.trials:
        if record.ended and not trial.outcome:
            trial.end("abandoned", record.note)
        if trial.experiment.wave:
            trial.started = trial.started or hub.now()
        if trial.outcome:
            trial.ended = trial.ended or hub.now()
    operations.save(db, number, status, record)


def latest_champion(hub: Hub, db: Connection, key: str) -> tuple[int, Campaign, Result] | None:
    """Return the ID, the record and the champion of the class's last campaign that has one."""
    for row in operations.listed(db, "campaign", table.c.board_class == key):
        record = Campaign.load_json(row.record)
        if best := record.history(hub).champion():
            return row.id, record, best
    return None


def _size(trial: Trial, boards: int, bench: BenchSettings) -> tuple[int, int]:
    """Return on how many boards it runs, and with how many boots of each kernel on each."""
    if trial.experiment.purpose == "point":
        return 1, 1
    boards = max(boards, LEAST_BOARDS)
    if trial.experiment.is_screened:
        wanted = min(boards, bench.screen_boots)
        return wanted, math.ceil(bench.screen_boots / max(wanted, 1))
    wanted = min(boards, bench.boots + _SPARE_BOARDS)
    return wanted, math.ceil(bench.boots / max(wanted - (2 if wanted >= 5 else 1), 1))


def _screen(trial: Trial, done: Mapping[int, wire.Result], margin_percent: float) -> None:
    ratios = {board: result.against_stock for board, result in done.items()}
    screening = Comparison(verdict="unsure", ratio=pool.typical(ratios))
    promising = screening.ratio > trial.experiment.to_beat * (1 + margin_percent / 100)
    trial.observe(screening=screening, against_stock=screening, promising=promising)


def _judge(trial: Trial, done: Mapping[int, wire.Result], bench: BenchSettings) -> None:
    margin_percent = bench.margin_percent
    if trial.experiment.purpose != "point":
        trial.observe(profile=next((r.profile for r in done.values() if r.profile), None))
        trial.observe(metrics=pool.metrics(result.metrics for result in done.values()))
    if trial.experiment.is_screened:
        _screen(trial, done, margin_percent)
        trial.end("measured")
        return
    stock = {board: result.against_stock for board, result in done.items()}
    baseline = {board: result.against_baseline for board, result in done.items()}
    confidence = trial.experiment.confidence
    own, whole = (pool.pool(ratios, margin_percent, confidence) for ratios in (baseline, stock))
    trial.judge(own, whole, bench)


def advance(hub: Hub, db: Connection, row: Any, hearing: Hearing) -> None:
    """Judge what has come in, and offer the leases that running experiments still want."""
    record, key = Campaign.load_json(row.record), row.board_class
    if not classes.count(db, key):
        stop(hub, db, "the hub", row, "its class has no boards left")
        return
    if controls.is_paused(db):
        record.paused_since = record.paused_since or hub.now()
    elif record.paused_since:
        record.paused_seconds += hub.now() - record.paused_since
        record.paused_since = None
    present, known = classes.present(db, key, hearing.now), classes.lessons(db, key).lessons
    awaited = classes.awaited(db, key, hearing)
    for trial in (trial for trial in record.trials if trial.experiment.wave and not trial.outcome):
        if lesson := repeated(known, [change.assignment for change in trial.changes]):
            trial.observe(culprits=lesson.changes)
            trial.end("failed", lesson.detail)
        else:
            _run(hub, db, row, record, trial, present, awaited)
        if trial.outcome:
            leases.call_off(db, tasks.c.operation == row.id, tasks.c.part == trial.id)
    save(hub, db, row.id, row.status, record)


def _run(
    hub: Hub,
    db: Connection,
    row: Any,
    record: Campaign,
    trial: Trial,
    present: set[int],
    awaited: set[int],
) -> None:
    """Judge or abandon one running trial, or offer it to more boards."""
    bench, of_trial = hub.settings.bench, (tasks.c.operation == row.id, tasks.c.part == trial.id)
    own = leases.of_operation(db, row.id, tasks.c.part == trial.id)
    if retries := leases.retries(own):
        gone = [t.id for t in retries if t.state == "open" and t.device not in awaited]
        leases.call_off(db, tasks.c.id.in_(gone))
        return
    done_tasks = [task.id for task in own if task.outcome == "done"]
    done = dict(leases.results(db, tasks.c.id.in_(done_tasks)))
    working = sum(task.is_under_way for task in own)
    spent, given = leases.spent(own), len(done) + working
    wanted, boots = _size(trial, given + len(present - spent), bench)
    trial.boards = len(done)
    trial.wanted, _ = _size(trial, given + len(awaited - spent), bench)
    if len(done) >= trial.wanted:
        _judge(trial, done, bench)
    elif not (working or awaited - spent) and len(present) >= LEAST_BOARDS:
        trial.end("abandoned", leases.last_cause(db, *of_trial) or "too few boards could take it")
    elif trial.built or not trial.experiment.config:
        # One board goes first, so that changes which break it reach no other.
        first = wanted if done or trial.experiment.parts else 1
        terms = wire.Lease(
            id=0, kind="trial", changes=trial.changes, boots=boots, modules=record.modules
        )
        for _ in range(first - given - sum(task.is_unassigned for task in own)):
            leases.offer(db, row, trial.id, terms)
        if done and given >= wanted and trial.experiment.is_screened:
            _screen(trial, done, bench.margin_percent)  # it needs no further board
