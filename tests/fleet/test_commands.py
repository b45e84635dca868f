"""The operator's commands against a real hub, and the builder's unit."""

import configparser
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import sqlalchemy as sa

from autoosd.change import Change
from autoosd.fleet.hub import tables
from autoosd.host import files
from tests.fleet.conftest import token
from tests.fleet.simulation import Fleet

UNIT = Path(__file__).parents[2] / "systemd/autoosd-builder@.service"


@pytest.fixture
def steer(hub, url, ctl, tmp_path):
    (tmp_path / "token").write_text(token(hub, "operator"))
    return lambda *words: ctl("fleet", *words, "--hub", url, "--token-file", tmp_path / "token")


def test_a_cap_changes_only_what_it_names(steer):
    def caps(*words):
        return steer("cap", *words, "--json")[1]["caps"]

    caps("5", "rack=1")
    assert caps("8") == caps() == {"fleet": 8, "labels": {"rack": 1}}
    assert caps("site=2", "rack=none") == {"fleet": 8, "labels": {"site": 2}}
    for wrong in ("0", "rack=0", "rack=", "none", "many", "x" * 61 + "=1"):
        assert steer("cap", wrong)[0] == 2
    assert caps("default") == {"fleet": 1, "labels": {"site": 2}}


def test_lessons_are_listed_and_forgotten_and_a_class_is_rolled_back(hub, steer):
    fleet = Fleet(hub, 1, builders=0, step=400)
    key = fleet.board_class[:4]
    fleet.breaks = lambda names, board: "cmdline:nohz=off" in names
    for word in ("psi=0", "nohz=off", "skew_tick=1"):
        fleet.roll_out([Change.parse(f"cmdline:{word}")])
    assert "cmdline:nohz=off  watchdog reset" in steer("lessons", key)[1]
    assert [steer("forget", key, 1)[0] for _ in range(2)] == [0, 2]
    assert steer("lessons", key, "--json")[1]["lessons"] == []
    assert "returns to rollout 1" in steer("rollback", key)[1]
    fleet.tick()
    assert "Rollout 3: 1 board must still leave it" in steer("status")[1]
    assert steer("rollback", key, "--stock", "--json")[1] == {"rollouts": [3, 1], "desired": None}
    assert "is not held back" in steer("retry", 1)[2]


def test_the_builders_unit_runs_a_builder(hub, url, source, tmp_path):
    """Its command line and its credential, with the paths below a temporary folder."""
    unit = configparser.ConfigParser(interpolation=None, strict=False)
    unit.read(UNIT)
    command = unit["Service"]["ExecStart"].replace("/usr/bin/python3 -I", sys.executable)
    for old, new in (("%i", "toy"), ("%C", tmp_path), ("/etc/autoosd", tmp_path), ("$OPTIONS", "")):
        command = command.replace(old, str(new))
    settings = f'fleet.url = "{url}"\nbuild.source = "{source}"\n'
    files.write_text(tmp_path / "builders/toy.toml", settings)
    credential = unit["Service"]["LoadCredential"].partition(":")[0]
    files.write_secret(tmp_path / credential, token(hub, "builder"))
    environment = {"CREDENTIALS_DIRECTORY": str(tmp_path), "PATH": "/usr/bin:/bin"}
    with subprocess.Popen(shlex.split(command), env=environment) as builder:
        try:
            while not (targets := _targets(hub)):
                with pytest.raises(subprocess.TimeoutExpired):
                    builder.wait(0.3)
        finally:
            builder.terminate()
    assert (targets[0].split()[0], builder.returncode) == ("6.1.7", 0)


def _targets(hub):
    with hub.transaction() as db:
        return db.scalars(sa.select(tables.toolchains.c.target)).all()
