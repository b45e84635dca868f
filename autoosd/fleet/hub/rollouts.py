"""A rollout's record, and what begins one and turns it back. waves.py moves it on."""

from typing import Any, Literal

import sqlalchemy as sa
from sqlalchemy.engine import Connection

from autoosd.bench.verdict import Comparison
from autoosd.build.kconfig import config as configs
from autoosd.change import Change
from autoosd.experiment import Costs
from autoosd.fleet.hub import campaigns, classes, leases, operations, tables
from autoosd.fleet.hub.database import Hub, Refusal
from autoosd.fleet.hub.tables import devices, tasks
from autoosd.fleet.hub.tables import operations as table
from autoosd.fleet.protocol import wire
from autoosd.knobs.policy import lowered_defences
from autoosd.machine.features import given_up
from autoosd.schema import Model

WITHDRAWN = ("rolling back", "rolled back")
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
    checked: float = 0  # when the hub last looked at the soak
    boards: int = 0  # that have taken it; in a rollback, that still have it
    gain: Comparison | None = None  # of all boards, or of the wave whose loss has turned it back
    note: str = ""  # why it has turned back or stopped
    failed_board: int | None = None  # the one that the note names
    waiting: str = ""  # what it waits for

    def terms(self, number: int, boots: int) -> wire.Lease:
        """Return the lease in which a board measures and promotes it. `number` is its ID."""
        what = {"changes": self.changes, "modules": self.modules, "approved": self.approved}
        return wire.Lease.trusted(id=0, kind="rollout", boots=boots, rollout=number, **what)


def start(hub: Hub, who: str, name: str, request: wire.RolloutRequest) -> int:
    """Start a rollout of the given changes or of the class's champion, and return its ID."""
    if len(request.changes) > _MOST_CHANGES:
        raise Refusal(422, f"a rollout takes {_MOST_CHANGES} changes", "give fewer")
    with hub.alone() as db:
        key, changes = classes.named(db, name), request.changes
        if changes:
            costs = costs_of(db, key, changes)
            record = _record(hub, request, costs=costs, modules=classes.profile(db, key).modules)
        else:
            record = of_champion(hub, db, key, request)
        if record.costs.unclassified and not request.approved:
            knobs = ", ".join(record.costs.unclassified)
            raise Refusal(
                409, f"nothing says whether these bear on security: {knobs}", "give --approve"
            )
        if lesson := classes.barring(db, key, record.changes):
            raise Refusal(
                409,
                f"{' with '.join(lesson.changes)} has failed there: {lesson.detail}",
                f"leave it out, or run `autoosctl fleet forget {key} {lesson.id}`",
            )
        classes.update(db, key, carrying=False)
        return begin(hub, db, who, key, record)


def costs_of(db: Connection, key: str, changes: list[Change]) -> Costs:
    """Return what an operator's own changes give up, as far as that shows without a source."""
    stock = configs.parse(classes.profile(db, key).config, "the profile")
    return Costs(defences=lowered_defences(changes, stock), features=given_up(changes))


def _record(hub: Hub, request: wire.RolloutRequest, **facts: Any) -> Rollout:
    return Rollout.load(request.dump() | {"started": hub.now()} | facts)


def of_champion(hub: Hub, db: Connection, key: str, request: wire.RolloutRequest) -> Rollout:
    """Return the record for a rollout of the class's latest champion."""
    if not (found := campaigns.latest_champion(hub, db, key)):
        raise Refusal(409, "that class has no champion", "`autoosctl fleet start` finds one")
    number, campaign, champion = found
    what = {"changes": champion.changes, "costs": champion.experiment.costs}
    return _record(
        hub, request, campaign=number, trial=champion.id, modules=campaign.modules, **what
    )


def begin(hub: Hub, db: Connection, who: str, key: str, record: Rollout) -> int:
    """Add an active rollout for a class, and return its ID."""
    record.previous = classes.desired(db, key)
    record.waves = [Wave(started=hub.now(), planned=1)]
    number = operations.begin(db, "rollout", key, record)
    leases.call_off(db, tasks.c.board_class == key, tasks.c.part == leases.CATCH_UP)
    classes.release_held_back(db, key)
    hub.note(db, who, f"started rollout {number} for class {key}")
    return number


def turn_back(hub: Hub, db: Connection, who: str, row: Any, record: Rollout) -> None:
    """Withdraw a rollout, for the reason in its record's note. Its boards then leave it."""
    leases.call_off(db, tasks.c.operation == row.id, tasks.c.kind == "rollout")
    classes.release_held_back(db, row.board_class)
    operations.save(db, row.id, "rolling back", record.but(ended=None, waiting=""))
    hub.note(db, who, f"rollout {row.id} is rolled back: {record.note}", record.failed_board)


def latest(db: Connection, key: str | None) -> Any:
    """Return the ID, class and status of a class's latest rollout, or None."""
    own = sa.and_(table.c.board_class == key, table.c.kind == "rollout")
    chosen = sa.select(table.c.id, table.c.board_class, table.c.status).where(own)
    return db.execute(chosen.order_by(table.c.id.desc()).limit(1)).first()


def on_later_rollouts(db: Connection, key: str) -> int:
    """Count the boards that run a rollout later than any of their class's.

    The hub has then been restored from a backup, or they have brought it from another class.
    """
    last = latest(db, key)
    return classes.count(db, key, devices.c.rollout > (last.id if last else 0), devices.c.running)


def roll_back_class(hub: Hub, who: str, name: str, to_stock: bool = False) -> list[int]:
    """Undo a class's active rollout, or else its champion, or with `to_stock` all of them.

    Returns the IDs of the rollouts that are withdrawn.
    """
    with hub.alone() as db:
        key = classes.named(db, name)
        if to_stock:
            return _to_stock(hub, db, who, key)
        row = next(iter(operations.live(db, "rollout", key)), None)
        if row and row.status != "active":
            raise Refusal(409, f"rollout {row.id} is rolling back there", "wait, or give --stock")
        _stop_searching(hub, db, who, key)
        if not row and on_later_rollouts(db, key):
            return [_withdraw_unknown(hub, db, who, key)]
        if not (row := row or operations.get(db, classes.desired(db, key))):
            raise Refusal(409, "that class has no rollout to undo", "see `autoosctl fleet status`")
        record = Rollout.load_json(row.record)
        classes.update(db, key, desired=record.previous)
        turn_back(hub, db, who, row, record.but(note=f"{who} has rolled it back"))
    return [row.id]


def roll_back_all(hub: Hub, who: str) -> list[int]:
    """Stop every campaign, and return every class to stock. Returns the withdrawn rollouts."""
    with hub.alone() as db:
        keys = db.scalars(sa.select(tables.classes.c.id)).all()
        return sorted((n for key in keys for n in _to_stock(hub, db, who, key)), reverse=True)


def _stop_searching(hub: Hub, db: Connection, who: str, key: str) -> None:
    for row in operations.live(db, "campaign", key):
        campaigns.stop(hub, db, who, row)
    classes.update(db, key, carrying=False)


def _to_stock(hub: Hub, db: Connection, who: str, key: str) -> list[int]:
    _stop_searching(hub, db, who, key)
    in_force = sa.or_(
        table.c.status == "active",
        table.c.id == classes.desired(db, key),
        table.c.id.in_(sa.select(devices.c.rollout)),
    )
    rows = operations.listed(db, "rollout", table.c.board_class == key, in_force)
    classes.update(db, key, desired=None)
    for row in rows:
        if row.status not in WITHDRAWN:  # or else its note has the true cause
            record = Rollout.load_json(row.record).but(note=f"{who} has rolled everything back")
            turn_back(hub, db, who, row, record)
    unknown = [_withdraw_unknown(hub, db, who, key)] if on_later_rollouts(db, key) else []
    return [*unknown, *(row.id for row in rows)]


def _withdraw_unknown(hub: Hub, db: Connection, who: str, key: str) -> int:
    """Add an empty rollout, after which those that the hub does not know are no longer later."""
    note = f"{who} has withdrawn the champions that the hub has no record of"
    record = _record(hub, wire.RolloutRequest(), modules=[], note=note, ended=hub.now())
    number = operations.add(db, "rollout", key, "rolled back", record)
    hub.note(db, who, f"withdrew the champions of class {key} that the hub has no record of")
    return number
