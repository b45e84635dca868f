"""A hub's database of format 1, caught in mid-trial, in today's hub."""

import itertools
import json
import sqlite3
from contextlib import closing

import pytest
import sqlalchemy as sa
from alembic import command
from alembic.autogenerate import compare_metadata
from alembic.config import Config
from alembic.runtime.migration import MigrationContext

from autoosd.change import Change
from autoosd.errors import NewerFormat
from autoosd.fleet.hub import campaigns, classes, tables, views
from autoosd.fleet.hub.database import Hub
from autoosd.fleet.protocol import enrolment, wire
from autoosd.knobs.kinds import stage_of
from tests.fleet.simulation import Board, Clock, Fleet
from tests.format_1 import FIXTURES, answers, differences, is_killed

ANSWERS = answers("hub")
CLASS = ANSWERS["status"]["classes"][0]["id"]


def connect(state_dir):
    return closing(sqlite3.connect(state_dir / "hub.sqlite", isolation_level=None))


def restore(state_dir):
    state_dir.mkdir()
    with connect(state_dir) as db:
        db.executescript("PRAGMA synchronous = OFF;" + (FIXTURES / "hub.sql").read_text())
    return state_dir


def dump(state_dir):
    with connect(state_dir) as db:
        return list(db.iterdump())


def contents(db):
    metadata = sa.MetaData()
    metadata.reflect(db)
    return {
        table: [
            dict(row) for row in db.execute(table.select().order_by(*table.primary_key)).mappings()
        ]
        for table in metadata.sorted_tables
        if table.name != "alembic_version"
    }


def stored(state_dir):
    engine = sa.create_engine(f"sqlite:///{state_dir}/hub.sqlite", poolclass=sa.pool.NullPool)
    with engine.begin() as db:
        return {table.name: rows for table, rows in contents(db).items()}


def copy_to_postgresql(rows, url):
    engine = sa.create_engine(url.replace(":", "+psycopg2:", 1), poolclass=sa.pool.NullPool)
    with engine.begin() as db:
        config = Config(attributes={"connection": db})
        config.set_main_option("script_location", "autoosd.fleet.hub:migrations")
        command.upgrade(config, "1")
        db.execute(sa.text("DELETE FROM fleet"))
        for table in (table for table in contents(db) if rows[table.name]):
            db.execute(table.insert(), rows[table.name])
            if isinstance(table.c.id.type, sa.Integer):
                sequence = f"pg_get_serial_sequence('{table.name}', 'id')"
                db.execute(sa.text(f"SELECT setval({sequence}, max(id)) FROM {table.name}"))


def open_hub(state_dir, url=""):
    clock = Clock()
    clock.time = ANSWERS["time"]
    return closing(Hub(state_dir, url, clock))


@pytest.fixture
def old(tmp_path):
    return stored(restore(tmp_path / "hub"))


@pytest.fixture
def hub(tmp_path, database, old):
    if database:
        copy_to_postgresql(old, database)
    with open_hub(tmp_path / "hub", database) as opened:
        yield opened


def test_the_tables_are_todays_and_every_row_is_kept(hub, old):
    with hub.transaction() as db:
        assert compare_metadata(MigrationContext.configure(db), tables.metadata) == []
        new = {table.name: rows for table, rows in contents(db).items()}
    old["operations"] = old.pop("undertakings")
    for task in old["tasks"]:
        task["operation"] = task.pop("undertaking")
    assert list(differences(old, new)) == ["/operations/0/record", "/operations/1/record"]

    for before, after in zip(old["operations"], new["operations"], strict=True):
        before, after = json.loads(before["record"]), campaigns.Campaign.load_json(after["record"])
        flat = after.dump() | after.search.dump()
        for trial, shown in zip(after.trials, flat["trials"], strict=True):
            shown |= shown["experiment"] | shown["experiment"]["costs"] | shown["observation"]
            shown |= {"changes": shown["own"], "follows": shown["corrects"]}
            shown["purpose"] = "screening" if trial.experiment.is_screened else "confirmation"
        # The stage now follows from the trials.
        assert differences(before, flat) == {"/version": 2, "/stage": "missing"}


def test_the_overview_is_the_same(hub):
    with hub.transaction() as db:
        found = differences(ANSWERS["status"], views.overview(hub, db))
        _, record, best = campaigns.latest_champion(hub, db, CLASS)
    # The release had a stage of its own for a screening whose first results are in.
    assert found == {"/campaigns/0/stage": "screening"}
    assert (record.ended, best.id) == (ANSWERS["status"]["campaigns"][1]["ended"], 3)


def test_the_campaign_goes_on_with_the_leases_that_are_out(hub, old):
    fleet = Fleet(hub, 0, builders=0, step=200, campaign={"trials": 2, "kconfig": False})
    fleet.gain = lambda names: 1.05 ** len({stage_of(Change.parse(name)) for name in names})
    for device in old["devices"]:
        lease = ANSWERS["leases"][str(device["id"])]
        labels = json.loads(device["labels"])
        fleet.boards.append(Board(device["id"], labels, lease and wire.Lease.load(lease)))
    campaign = fleet.run("campaigns")
    best = campaign["trials"][campaign["champion"] - 1]
    assert (campaign["id"], campaign["status"], best["parts"]) == (2, "finished", [1, 2])
    assert best["against_stock"]["ratio"] == pytest.approx(1.1025, abs=0.01)
    # Only the confirmation took new leases, and the two that were out have counted.
    assert {len(x.changes) for board in fleet.boards for x in board.taken} == {len(best["changes"])}
    assert [trial["boards"] for trial in campaign["trials"]] == [3, 3, 4]
    # Today's gate knows that this kernel has no such mode of preemption.
    screened = [change for trial in campaign["trials"][:2] for change in trial["changes"]]
    assert [c["knob"] for c in screened if c not in best["changes"]] == ["cmdline:preempt"]
    with hub.transaction() as db:
        assert classes.lessons(db, CLASS).lessons[-1].finding == "better"
    assert campaigns.start(hub, "test", CLASS) == 3


def test_todays_policy_judges_the_old_champion(tmp_path):
    state_dir = restore(tmp_path / "hub")
    with connect(state_dir) as db:
        words = '"cmdline:preempt","old":null,"new":"none"', '"cmdline:mitigations","new":"off"'
        db.execute("UPDATE undertakings SET record = replace(record, ?, ?)", words)
    with open_hub(state_dir) as hub, hub.transaction() as db:
        finished = views.overview(hub, db)["campaigns"][1]
    assert finished["trials"][2]["defences"] == ["cmdline:mitigations"]
    assert (finished["trials"][2]["proved"], finished["champion"]) == (True, None)


def with_rollouts(state_dir, statuses, on_boards, **progress):
    """Adds rollouts 3, 4 and so on, as format 1 stored them, in place of the active campaign."""
    record = {"version": 1, "started": ANSWERS["time"], "modules": [], "approved": False}
    record |= {"changes": [{"knob": "cmdline:psi", "old": None, "new": "0", "reason": ""}]}
    record |= {"soak_seconds": 1800, "silence_seconds": 600, "wave": 0, "soaking_since": None}
    record |= {"boards": 1, "gain": None, "note": ""} | progress
    done = json.dumps({"outcome": "done", "against_stock": [1.1] * 3})
    with connect(state_dir) as db:
        db.executescript(
            "DELETE FROM tasks; DELETE FROM undertakings WHERE id = 2;"
            "UPDATE devices SET lease = NULL"
        )
        for number, status in enumerate(statuses, 3):
            row = (number, CLASS, status, json.dumps(record))
            db.execute("INSERT INTO undertakings VALUES (?, 'rollout', ?, ?, 0, ?)", row)
        for device, (taken, running) in on_boards.items():
            task = (taken, CLASS, device, done)
            db.execute(
                "INSERT INTO tasks VALUES (NULL, ?, 0, ?, 'rollout', 'ended', '', ?, 0, ?)", task
            )
            db.execute("UPDATE devices SET rollout = ? WHERE id = ?", (running, device))
    return state_dir


@pytest.mark.parametrize(
    ("statuses", "on_boards", "expected"),
    [
        (["finished", "rolled back"], {1: (3, 3), 2: (3, None)}, (3, [2])),
        (["finished", "rolled back"], {1: (4, None), 2: (4, None)}, (None, [])),
    ],
    ids=["one was rolled back by hand", "all were rolled back"],
)
def test_the_desired_state_is_what_the_boards_still_run(tmp_path, statuses, on_boards, expected):
    state_dir = with_rollouts(restore(tmp_path / "hub"), statuses, on_boards)
    with open_hub(state_dir) as hub, hub.transaction() as db:
        held = [board["id"] for board in views.boards(hub, db) if board["held_back"]]
        assert (classes.desired(db, CLASS), held) == expected


def test_a_rollout_goes_on_from_its_soak(tmp_path):
    state_dir = restore(tmp_path / "hub")
    with_rollouts(state_dir, ["active"], {1: (3, 3)}, soaking_since=ANSWERS["time"])
    with open_hub(state_dir) as hub:
        fleet = Fleet(hub, 0, builders=0, step=500)
        fleet.boards += [Board(1, {"rack": "0"}, rollout=3), Board(2, {"rack": "1"})]
        fleet.tick(18)
        rollout = fleet.shown()["rollouts"][0]
    assert (rollout["status"], rollout["boards"]) == ("finished", 2)


def test_a_boards_enrolment_is_kept(tmp_path):
    old = {"version": 1, "machine": "m", "credential": "c", "device": 7, "public_key": "k"}
    (tmp_path / "enrolment.json").write_text(json.dumps(old))
    assert differences(old, enrolment.current(tmp_path).dump()) == {"/version": 2}


def test_a_newer_format_is_refused_and_left_alone(tmp_path):
    state_dir = restore(tmp_path / "hub")
    with connect(state_dir) as db:
        db.execute("UPDATE alembic_version SET version_num = '3'")
    before = dump(state_dir)
    with pytest.raises(NewerFormat, match="format 3"):
        Hub(state_dir)
    assert dump(state_dir) == before


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_migration_that_is_killed_at_any_statement_loses_nothing(tmp_path):
    state_dir, undisturbed = restore(tmp_path / "hub"), restore(tmp_path / "undisturbed")
    Hub(undisturbed).close()
    old = dump(state_dir)

    def migrate_counting(count):
        for event in ("before_cursor_execute", "commit"):
            sa.event.listen(sa.engine.Engine, event, count)
        Hub(state_dir)

    for statement in itertools.count():
        if not is_killed(migrate_counting, statement):
            break
        assert dump(state_dir) == old
    assert dump(state_dir) == dump(undisturbed) != old
    assert statement > 10
