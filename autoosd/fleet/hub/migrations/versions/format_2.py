"""Campaigns and rollouts become `operations`, and each class gets a desired state."""

import json
from collections.abc import Callable
from typing import Any

import sqlalchemy as sa
from alembic import op
from sqlalchemy import Boolean, Column, Float, ForeignKey, Index, Integer, Text

from autoosd.change import Change
from autoosd.knobs.policy import lowered_defences
from autoosd.machine.features import given_up

revision, down_revision = "2", "1"
_NO_MORE_ROUNDS = 2
Record = dict[str, Any]


def upgrade() -> None:
    """Change the tables, and fill in what format 1 did not store."""
    op.rename_table("undertakings", "operations")
    op.drop_index("tasks_by_undertaking", "tasks")
    op.execute("ALTER TABLE tasks RENAME COLUMN undertaking TO operation")
    _add_tables()
    _add_columns()
    _add_indexes()
    _derive("operations", "record", "record", _rewritten(_campaign), "kind = 'campaign'")
    _derive("operations", "record", "record", _rewritten(_rollout), "kind = 'rollout'")
    _derive("tasks", "result", "outcome", lambda result: result["outcome"], "result IS NOT NULL")
    _set_objectives()
    _set_desired_states()


def _add_tables() -> None:
    op.create_table(
        "sessions",
        Column("id", Integer, primary_key=True),
        Column("digest", Text, nullable=False),
        Column("credential", Integer, ForeignKey("credentials.id"), nullable=False),
        Column("started", Float, nullable=False),
        Index("sessions_by_digest", "digest", unique=True),
    )
    op.create_table(
        "signing_keys",
        Column("id", Integer, primary_key=True),
        Column("public_key", Text, nullable=False),
        Column("endorsement", Text, nullable=False),
    )


def _add_columns() -> None:
    op.add_column("classes", Column("desired", Integer))
    op.add_column("classes", Column("inherits", Integer))
    op.add_column("classes", Column("carrying", Boolean, nullable=False, server_default=sa.false()))
    op.add_column("devices", Column("held_back", Text, nullable=False, server_default=""))
    op.add_column("devices", Column("objective", Text))
    op.add_column("devices", Column("signing_key", Text))
    op.add_column("tasks", Column("outcome", Text))
    op.add_column("tasks", Column("started", Float))
    op.add_column("tasks", Column("ended", Float))
    op.add_column("audit", Column("device", Integer))


def _add_indexes() -> None:
    counted = ["revoked", "board_class", "running", "lease", "seen", "attention", "held_back"]
    op.create_index("devices_for_counts", "devices", [*counted, "rollout"])
    op.create_index("devices_by_rollout", "devices", ["rollout"])
    op.create_index("operations_by_class", "operations", ["board_class", "kind", "id"])
    op.create_index("tasks_by_operation", "tasks", ["operation", "device"])
    op.create_index("tasks_by_device", "tasks", ["device", "id"])
    op.create_index("tasks_by_part", "tasks", ["operation", "part", "outcome"])
    op.create_index("audit_by_device", "audit", ["device", "id"])


def _derive(table: str, source: str, column: str, of: Callable[[Record], str], where: str) -> None:
    """Set a column from the JSON in the column `source` of the same row."""
    db, update = op.get_bind(), sa.text(f"UPDATE {table} SET {column} = :value WHERE id = :id")
    for key, text in db.execute(sa.text(f"SELECT id, {source} FROM {table} WHERE {where}")).all():
        db.execute(update, {"id": key, "value": of(json.loads(text))})


def _rewritten(rewrite: Callable[[Record], Record]) -> Callable[[Record], str]:
    return lambda old: json.dumps(rewrite(old))


def _set_objectives() -> None:
    db = op.get_bind()
    update = sa.text("UPDATE devices SET objective = :objective WHERE board_class = :id")
    for key, profile in db.execute(sa.text("SELECT id, profile FROM classes")).all():
        db.execute(update, {"id": key, "objective": json.loads(profile)["objective"]})


def _set_desired_states() -> None:
    # A rollback in format 1 marked only the rollouts that were on a board.
    op.execute("""
        UPDATE classes SET desired = (
            SELECT max(operations.id) FROM operations JOIN devices ON rollout = operations.id
            WHERE operations.board_class = classes.id AND status = 'finished' AND NOT revoked)""")
    op.execute("""
        UPDATE devices SET held_back = 'it has left its champion without an order from the hub'
        WHERE rollout IS NULL AND (SELECT desired FROM classes WHERE classes.id = board_class) = (
            SELECT operation FROM tasks WHERE device = devices.id AND kind <> 'trial'
            AND outcome = 'done' ORDER BY id DESC LIMIT 1)""")


def _rollout(old: Record) -> Record:
    changes = [Change.load(change) for change in old["changes"]]
    costs = {"defences": lowered_defences(changes, {}), "features": given_up(changes)}
    waves = [{"started": old["started"], "planned": 3**n} for n in range(old["wave"] + 1)]
    return old | {"costs": costs, "waves": waves, "checked": old["soaking_since"] or 0}


def _campaign(old: Record) -> Record:
    for trial in old["trials"]:
        if old["ended"] and not trial["outcome"]:
            trial |= {"outcome": "abandoned", "cause": old["note"]}
    followed = {trial["follows"] for trial in old["trials"]}
    has_proposed = old["stage"] != "proposing"  # every round at once
    return {key: old[key] for key in ("started", "ended", "note", "modules", "baseline")} | {
        "version": 2,
        "trials": [_trial(trial, old["baseline"]) for trial in old["trials"]],
        "search": {
            "advisor": old["advisor"],
            "rounds": int(has_proposed),
            "empty_rounds": _NO_MORE_ROUNDS if has_proposed else 0,
            "learnt": [
                t["id"] for t in old["trials"] if t["id"] in followed or t["outcome"] == "measured"
            ],
            "built_ahead": old["built_ahead"],
        },
    }


def _trial(old: Record, baseline: str) -> Record:
    changes, score = [Change.load(change) for change in old["changes"]], old["against_stock"]
    is_screening = old["purpose"] == "screening"
    experiment = {key: old[key] for key in ("id", "config", "parts", "confidence")} | {
        "wave": 1,
        "advisor": "" if is_screening else "fusion",
        "own": old["changes"],
        "baseline": baseline if old["config"] else None,
        "corrects": old["follows"],
        "costs": {
            # Today's rules are stricter.
            "defences": sorted({*old["defences"], *lowered_defences(changes, {})}),
            "unclassified": old["unclassified"],
            "features": given_up(changes),
        },
    }
    observation = {key: old[key] for key in ("outcome", "cause", "against_stock", "proved")} | {
        "screening": score if is_screening else None,
        "promising": bool(is_screening and score and score["ratio"] > 1.01),  # the default margin
        "confirmed": not is_screening and old["outcome"] == "measured",
    }
    return {"experiment": experiment, "observation": observation} | {
        key: old[key] for key in ("built", "boards")
    }
