"""What an operator is shown, in the API and the metrics alike."""

import json
from typing import Any

import sqlalchemy as sa
from prometheus_client import CollectorRegistry, Gauge, generate_latest
from sqlalchemy.engine import Connection

from autoosd.fleet.hub import controls, desired, operations
from autoosd.fleet.hub.campaigns import Campaign, Trial
from autoosd.fleet.hub.database import Hub
from autoosd.fleet.hub.hearing import ABSENT_SECONDS
from autoosd.fleet.hub.jobs import unfinished_builds
from autoosd.fleet.hub.rollouts import Rollout
from autoosd.fleet.hub.tables import audit, classes, credentials, devices, jobs
from autoosd.fleet.protocol import wire

_CLASS_GAUGES = {
    "boards": "Boards in a class.",
    "down": "Those that hold a lease.",
    "on_champion": "Those that run a champion.",
    "need_a_person": "Those that need a person.",
}
Row = dict[str, Any]
PAGE = 100
_RECENT = 10
_PRIVATE = ("version", "modules", "checked")


def silent(hub: Hub) -> Any:
    """Return the SQL condition for a board that has not been heard for too long."""
    is_overdue = sa.or_(devices.c.lease.is_(None), devices.c.seen < hub.now() - wire.LEASE_SECONDS)
    return sa.and_(devices.c.seen < hub.now() - ABSENT_SECONDS, is_overdue)


def in_need(hub: Hub) -> Any:
    """Return the SQL condition for a board that needs a person."""
    has_trouble = sa.or_(devices.c.attention != "", devices.c.held_back != "", silent(hub))
    return sa.and_(sa.not_(devices.c.revoked), has_trouble)


def board(row: Any) -> Row:
    """Return what is shown of a row of `devices` that also has the column `silent`."""
    states = {
        "revoked": row.revoked,
        "silent": row.silent,
        "down": row.lease,
        "champion": row.running,
    }
    return {
        "id": row.id,
        "name": row.name,
        "class": row.board_class,
        "labels": json.loads(row.labels),
        "state": next((name for name, holds in states.items() if holds), "stock"),
        "seen": round(row.seen),
        "rollout": row.rollout,
        "attention": row.attention or row.held_back,
        "held_back": bool(row.held_back),
    }


def boards(
    hub: Hub, db: Connection, after: int = 0, most: int = PAGE, only_in_need: bool = False
) -> list[Row]:
    """Return a page of the boards whose IDs follow `after`, or of those that need a person."""
    chosen = sa.select(devices, silent(hub).label("silent")).where(
        devices.c.id > after, *([in_need(hub)] if only_in_need else [])
    )
    return [board(row) for row in db.execute(chosen.order_by(devices.c.id).limit(most))]


def _trial(trial: Trial) -> Row:
    experiment, seen = trial.experiment, trial.observation
    purpose = "screening" if experiment.is_screened else "confirmation"
    return {
        "id": trial.id,
        "purpose": purpose if experiment.purpose == "gain" else experiment.purpose,
        "changes": [change.dump() for change in trial.changes],
        **experiment.costs.dump(),
        "config": experiment.config,
        "built": trial.built,
        "parts": experiment.parts,
        "follows": experiment.corrects,
        "confidence": experiment.confidence,
        "rival": experiment.rival,
        "outcome": seen.outcome,
        "cause": seen.cause,
        "boards": trial.boards,
        "wanted": trial.wanted,
        "against_stock": seen.against_stock and seen.against_stock.dump(),
        "proved": seen.proved,
    }


def _campaign(hub: Hub, row: Any) -> Row:
    record = Campaign.load_json(row.record)
    best, leader = record.history(hub).champion(), record.leader()
    return {
        "id": row.id,
        "class": row.board_class,
        "status": row.status,
        "champion": best and best.id,
        "started": record.started,
        "ended": record.ended,
        "note": record.note,
        "advisor": record.search.advisor,
        "stage": record.stage(),
        "leader": leader and leader.id,
        "carries": record.carries,
        "trials": [_trial(trial) for trial in record.trials],
    }


def _rollout(row: Any) -> Row:
    shown = {k: v for k, v in Rollout.load_json(row.record).dump().items() if k not in _PRIVATE}
    return {"id": row.id, "class": row.board_class, "status": row.status, **shown}


def _count(condition: Any) -> Any:
    return sa.func.coalesce(sa.func.sum(sa.case((condition, 1), else_=0)), 0)


def overview(hub: Hub, db: Connection) -> Row:
    """Return the fleet's counts, caps, builds and classes, and its latest operations."""
    caps = controls.caps(db)
    counts = (
        sa.func.count(devices.c.id).label("boards"),
        _count(devices.c.lease.is_not(None)).label("down"),
        _count(devices.c.running).label("on_champion"),
        _count(in_need(hub)).label("need_a_person"),
    )
    members = devices.join(classes)
    by_class = (
        sa.select(classes.c.id, classes.c.name, classes.c.desired, *counts)
        .select_from(members)
        .group_by(classes.c.id, classes.c.name, classes.c.desired)
    )
    enrolled = sa.not_(devices.c.revoked)
    builds = sa.select(jobs.c.state, sa.func.count()).where(jobs.c.builds).group_by(jobs.c.state)
    attempts = sa.select(sa.func.coalesce(sa.func.sum(jobs.c.attempts), 0)).where(jobs.c.builds)
    return {
        **db.execute(sa.select(*counts).where(enrolled)).mappings().one(),
        "paused": controls.is_paused(db),
        "blocked": controls.blocked(db),
        "caps": {"fleet": controls.fleet_cap(db, caps), "labels": caps.labels},
        "builds": {
            "started": db.scalar(attempts),
            **{row[0]: row[1] for row in db.execute(builds)},
        },
        "building": unfinished_builds(db),
        "classes": [
            {**row, "waiting": desired.status(db, row["id"])}
            for row in db.execute(by_class.where(enrolled).order_by(classes.c.id)).mappings().all()
        ],
        "campaigns": [
            _campaign(hub, row) for row in operations.listed(db, "campaign", most=_RECENT)
        ],
        "rollouts": [_rollout(row) for row in operations.listed(db, "rollout", most=_RECENT)],
    }


def log(db: Connection, most: int = PAGE, before: int | None = None) -> list[Row]:
    """Return a page of the audit log, the latest entry first."""
    chosen = sa.select(audit).where(*([audit.c.id < before] if before else []))
    return [
        dict(row) for row in db.execute(chosen.order_by(audit.c.id.desc()).limit(most)).mappings()
    ]


def tokens(db: Connection) -> list[Row]:
    """Return the ID, role and name of each token that is no board's, and if it is revoked."""
    names = (credentials.c.id, credentials.c.role, credentials.c.name, credentials.c.revoked)
    chosen = sa.select(*names).where(credentials.c.device.is_(None)).order_by(credentials.c.id)
    return [dict(row) for row in db.execute(chosen).mappings()]


def metrics(shown: Row) -> str:
    """Return an overview in Prometheus's text format."""
    registry = CollectorRegistry()

    def gauge(name: str, meaning: str, *labels: str) -> Gauge:
        return Gauge(f"autoos_hub_{name}", meaning, labels, registry=registry)

    for name, meaning in _CLASS_GAUGES.items():
        family = gauge(name, meaning, "class")
        for own in shown["classes"]:
            family.labels(own["id"]).set(own[name])
    gauge("paused", "1 while the fleet is paused.").set(shown["paused"])
    builds = gauge("builds", "Kernel builds.", "state")
    for state, count in shown["builds"].items():
        builds.labels(state).set(count)
    rolled = gauge("rollout_boards", "Boards in a class's latest rollout.", "class", "status")
    for key, own in {own["class"]: own for own in reversed(shown["rollouts"])}.items():
        rolled.labels(key, own["status"]).set(own["boards"])
    return generate_latest(registry).decode()
