"""Carries a class's champion over to the class that its boards form on a new stock kernel.

A short campaign passes the changes through the gate again and confirms their gain, and a rollout
follows. The changes that need no build go ahead while no builder has the new source.
"""

from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa
from sqlalchemy.engine import Connection

from autoosd.change import BOOT, BUILD, Change
from autoosd.deploy.carrying import up_to
from autoosd.experiment import SearchState
from autoosd.fleet.hub import classes, jobs, operations, rollouts, tables
from autoosd.fleet.hub.campaigns import LEAST_BOARDS, Campaign
from autoosd.fleet.hub.database import Hub
from autoosd.fleet.hub.rollouts import Rollout
from autoosd.fleet.hub.tables import operations as table
from autoosd.fleet.protocol import wire

_CARRYING = sa.select(tables.classes.c.id, tables.classes.c.inherits).where(
    tables.classes.c.carrying
)


def advance(hub: Hub, db: Connection) -> None:
    """Take the next step for each class that is carrying a champion over, and is idle."""
    for key, inherits in db.execute(_CARRYING).all():
        own = sa.select(table).where(table.c.board_class == key).order_by(table.c.id.desc())
        rows = db.execute(own).all()
        if not any(row.status in operations.LIVE for row in rows):
            _step(hub, db, key, inherits, rows)


def _step(hub: Hub, db: Connection, key: str, inherits: int, rows: Sequence[Any]) -> None:
    source = Rollout.load_json(operations.get(db, inherits).record)
    row = next((row for row in rows if row.kind == "campaign"), None)
    last = Campaign.load_json(row.record) if row else None
    if row is not None and last and row.id == rows[0].id and last.history(hub).champion():
        _roll_out(hub, db, key, source)
        return
    if last and last.given == source.changes:
        classes.update(db, key, carrying=False)
        return
    given = _possible_now(db, key, source)
    is_new = given and not (last and last.given == given)
    if is_new and len(classes.present(db, key, hub.now())) >= LEAST_BOARDS:
        modules, search = classes.profile(db, key).modules, SearchState(advisor="last champion")
        record = Campaign(
            started=hub.now(), modules=modules, carries=inherits, given=given, search=search
        )
        number = operations.begin(db, "campaign", key, record)
        text = f"started campaign {number}, to carry rollout {inherits} over to class {key}"
        hub.note(db, "the hub", text)


def _roll_out(hub: Hub, db: Connection, key: str, source: Rollout) -> None:
    """Roll the confirmed changes out on the terms that the operator gave the first time."""
    request = wire.RolloutRequest(
        soak_seconds=source.soak_seconds, silence_seconds=source.silence_seconds
    )
    record = rollouts.of_champion(hub, db, key, request)
    # An approval does not extend to symbols that only the new kernel has.
    seen = {*source.costs.unclassified, *(change.knob for change in source.changes)}
    record.approved = source.approved and seen.issuperset(record.costs.unclassified)
    rollouts.begin(hub, db, "the hub", key, record)


def _possible_now(db: Connection, key: str, source: Rollout) -> list[Change]:
    """Return all of a rollout's changes, or while a builder is lacking, those that need none."""
    profile = classes.profile(db, key)
    if BUILD in profile.kinds and not jobs.toolchain(db, profile.target):
        return up_to(source.changes, BOOT)
    return source.changes


def status(db: Connection, key: str) -> str:
    """Say what a class that is carrying a champion over waits for. For any other, return ""."""
    if not (row := db.execute(_CARRYING.where(tables.classes.c.id == key)).first()):
        return ""
    source = Rollout.load_json(operations.get(db, row.inherits).record)
    doing = f"rollout {row.inherits} is being carried over to its stock kernel"
    if operations.live(db, "campaign", key):
        return doing
    if classes.count(db, key) < LEAST_BOARDS:
        return f"{doing}, which takes {LEAST_BOARDS} boards"
    if _possible_now(db, key, source) != source.changes:
        target = classes.profile(db, key).target
        return f"{doing}; its Kconfig changes wait for a builder of Linux {target}"
    return doing
