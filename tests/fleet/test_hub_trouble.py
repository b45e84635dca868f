"""A full disk, a stepped clock, a restore and a lost key count against no board."""

import os
import tarfile
from contextlib import closing

import pytest
import sqlalchemy as sa

from autoosd.change import Change
from autoosd.errors import InputError, NewerFormat
from autoosd.fleet.hub import api, backups, keys, main, rollouts, tables
from autoosd.fleet.hub.database import Hub
from autoosd.fleet.protocol import signing, wire
from autoosd.host import files
from tests.conftest import serving_application
from tests.fleet.conftest import client, token
from tests.fleet.simulation import Clock, Fleet

PSI, TICK = [Change.parse("cmdline:psi=0")], [Change.parse("cmdline:skew_tick=1")]
DAY = 86400


def in_first_soak(hub, soak_seconds=1800):
    fleet = Fleet(hub, 2, builders=0, step=200)
    fleet.start_rollout(PSI, soak_seconds=soak_seconds)
    while not fleet.shown()["rollouts"][0]["soaking_since"]:
        fleet.tick()
    return fleet


def run_hub(state_dir, *words):
    umask = os.umask(0o022)
    try:
        return main.main([*map(str, words), "--state-dir", str(state_dir)])
    finally:
        os.umask(umask)


@pytest.mark.parametrize("steers", [False, True], ids=["a full disk", "a dead proxy"])
def test_reports_that_the_hub_could_not_take_are_no_silence(hub, steers):
    fleet = in_first_soak(hub)
    for _ in range(10):
        hub.now.time += fleet.step
        if steers:
            fleet.coordinator.steer()
    fleet.boards[0].back_at = hub.now() + 300  # it has backed off, and the other is heard first
    assert fleet.run("rollouts")["status"] == "finished"


@pytest.mark.parametrize("step", [DAY, -DAY])
def test_a_stepped_clock_neither_ends_nor_stretches_a_soak(hub, step):
    fleet = in_first_soak(hub)
    hub.now.time += step
    for board in fleet.boards:
        board.back_at = 0
    fleet.tick(8)
    assert (fleet.shown()["rollouts"][0]["status"], fleet.boards[1].taken) == ("active", [])
    fleet.tick(6)
    assert fleet.boards[1].taken


def test_a_soak_outlasts_many_restarts_while_a_board_is_absent(hub):
    fleet = in_first_soak(hub)
    fleet.boards[1].silent = True
    fleet.tick(4)
    for _ in range(3):
        fleet.restart_hub()
        fleet.tick(5)
    assert fleet.shown()["rollouts"][0]["status"] == "finished"


def test_a_stepped_clock_expires_no_lease(hub):
    fleet = Fleet(hub, 2, builders=0, step=400)
    fleet.start_rollout(PSI, soak_seconds=0)
    fleet.tick()
    hub.now.time += DAY
    fleet.boards[0].back_at = hub.now() + 3600
    assert fleet.run("rollouts")["status"] == "finished"


def test_a_full_disk_is_named(tmp_path):
    with closing(Hub(tmp_path)) as hub, serving_application(api.application(hub, 30)) as url:
        joining = client(url, token(hub, "join"))
        hub.close()
        limit = "PRAGMA max_page_count = 1"  # SQLite then fails as it does when it cannot grow
        sa.event.listen(hub._engine, "connect", lambda connection, _: connection.execute(limit))
        bodies = ({"name": "b" * 200, "credential": f"{n:032}"} for n in range(100))
        answers = (joining.post("/devices", json=body) for body in bodies)
        answer = next(answer for answer in answers if not answer.is_success)
    assert (answer.status_code, answer.json()["cause"]) == (
        503,
        f"the hub's disk is full ({tmp_path})",
    )


def contents(hub):
    kept = (table for table in tables.metadata.sorted_tables if table is not tables.audit)
    with hub.transaction() as db:
        return {t.name: db.execute(t.select().order_by(*t.primary_key)).all() for t in kept}


def test_a_backup_restores_whole_into_either_database(hub, database, request, tmp_path):
    fleet = Fleet(hub, 2, builders=0, step=400)
    fleet.roll_out(PSI)
    files.write_text(tmp_path / "kernel", "a kernel")
    name = files.sha256(tmp_path / "kernel")
    files.write_text(hub.kernels / name, "a kernel")
    made = backups.write(hub, tmp_path / "hub.tar")
    assert (made.boards, made.kernels, (tmp_path / "hub.tar").stat().st_mode & 0o777) == (
        2,
        1,
        0o600,
    )
    other = request.getfixturevalue("postgresql")() if database else ""
    with closing(Hub(tmp_path / "new", other, hub.now)) as new:
        backups.restore(new, tmp_path / "hub.tar")
        keys.check(new)
        assert contents(new) == contents(hub)
        assert (new.kernels / name).read_text() == "a kernel"
        fleet.move_to(new)
        late = fleet.join()
        fleet.tick(3)
        assert late.rollout == 1
        with pytest.raises(InputError, match="has 3 boards already"):
            backups.restore(new, tmp_path / "hub.tar")
        keys.check(new)


@pytest.mark.parametrize("damage", ["empty", "half", "no manifest", "newer"])
def test_a_damaged_backup_changes_nothing(tmp_path, damage):
    path = tmp_path / "hub.tar"
    with closing(Hub(tmp_path / "old")) as old, closing(Hub(tmp_path / "new")) as new:
        backups.write(old, path)
        with tarfile.open(path) as archive:
            last = archive.getmembers()[-1].offset
        whole, before = path.read_bytes(), contents(new)
        path.write_bytes(
            {
                "empty": b"",
                "half": whole[: last // 2],
                "no manifest": whole[:last],
                "newer": whole.replace(b'{"version":1,"time"', b'{"version":2,"time"'),
            }[damage]
        )
        with pytest.raises(NewerFormat if damage == "newer" else InputError):
            backups.restore(new, path)
        keys.check(new)
        assert contents(new) == before


@pytest.fixture
def restored(hub, tmp_path):
    """A fleet whose hub has forgotten rollout 2, which the boards run."""
    fleet = Fleet(hub, 2, builders=0, step=400)
    fleet.cap(fleet=2)
    fleet.roll_out(PSI)
    backups.write(hub, tmp_path / "hub.tar")
    fleet.roll_out(TICK)
    with closing(Hub(tmp_path / "new", now=hub.now)) as new:
        backups.restore(new, tmp_path / "hub.tar")
        fleet.move_to(new)
        fleet.tick(3)
        yield fleet


@pytest.mark.parametrize(("order", "ends_on"), [("class", 1), ("all", None), ("rollout", 3)])
def test_a_champion_that_a_restored_hub_does_not_know_stays_until_an_order(
    restored, order, ends_on
):
    assert [board.rollout for board in restored.boards] == [2, 2]
    assert "no record of" in restored.shown()["classes"][0]["waiting"]
    if order == "rollout":
        restored.roll_out(PSI)
    elif order == "class":
        rollouts.roll_back_class(restored.hub, "test", restored.board_class)
    else:
        rollouts.roll_back_all(restored.hub, "test")
    restored.tick(4)
    assert [board.rollout for board in restored.boards] == [ends_on] * 2


@pytest.mark.parametrize("another", [False, True])
def test_without_its_key_the_hub_does_not_start(tmp_path, capsys, another):
    with closing(Hub(tmp_path, now=Clock())) as hub:
        old = token(hub, "join")
        hub.private_key.unlink()
        if another:
            signing.make_key(hub.private_key)
        assert run_hub(tmp_path, "serve", "--listen", "127.0.0.1:0", "--settings", os.devnull) == 2
        assert (
            "restore it from a backup; or run `autoos-hub rotate-key --lost`"
            in capsys.readouterr().err
        )
        assert hub.private_key.exists() == another
        assert [run_hub(tmp_path, "rotate-key", *lost) for lost in ([], ["--lost"])] == [2, 0]
        keys.check(hub)
        assert token(hub, "join")[-32:] != old[-32:]


def test_a_rotation_that_is_cut_short_is_completed_at_the_next_start(hub):
    old = hub.private_key.read_text()
    keys.rotate(hub, "test", lost=False)
    hub.private_key.rename(hub.private_key.with_suffix(".new"))
    hub.private_key.write_text(old)
    keys.check(hub)
    assert signing.public_half(hub.private_key) == hub.public_key


def test_a_backup_of_the_wrong_folder_is_refused(tmp_path):
    assert run_hub(tmp_path / "typo", "backup", tmp_path / "hub.tar") == 2
    assert not list(tmp_path.iterdir())


def test_a_board_of_the_last_release_gets_only_fields_that_it_knows_or_a_clear_refusal(hub, url):
    fleet = Fleet(hub, 1, builders=0)
    fleet.start_rollout(PSI)
    fleet.coordinator.steer()
    keys.rotate(hub, "test", lost=False)
    board = client(url, f"{0:032}")
    orders = board.post("/devices/1/heartbeat", json={}).json()
    assert set(orders) == {"lease", "recalled", "interval"}
    assert set(orders["lease"]) == {
        "id",
        "kind",
        "changes",
        "boots",
        "modules",
        "rollout",
        "approved",
    }
    assert set(orders["lease"]["changes"][0]) == {"knob", "old", "new", "reason"}
    assert set(wire.Welcome(device=1, public_key="").dump()) == {"device", "public_key"}
    question = {"kind": "resolve", "target": "6.1.7 x86", "config": "CONFIG_A=y\n"}
    claim = {"toolchain": {"version": "6.1.7", "arch": "x86", "compiler": "gcc"}, "builds": True}
    for refusal in (
        board.get("/toolchains/6.1.7 x86"),
        board.post("/jobs", json=question),
        client(url, token(hub, "builder")).post("/claims", json=claim),
    ):
        assert (refusal.status_code, "too old" in refusal.json()["cause"]) == (409, True)
