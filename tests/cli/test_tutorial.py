"""The tutorial's commands print what the page shows.

tests/cli/tutorial/ has the state and the settings that a quick run in the lab has left.
"""

import re
import shlex
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from autoosd.machine.snapshot import Snapshot
from autoosd.trial import this_machine
from autoosd.trial.board import Running
from autoosd.trial.store import Store

STORED = Path(__file__).with_name("tutorial")
PAGE = Path(__file__).parents[2] / "docs/tutorial.md"
# These examine the machine that they run on, and nothing that is stored.
NOT_COMPARED = {"doctor", "plan"}


def transcript():
    """Each command on the page, as its words after `autoosctl`, with the lines below it."""
    for block in re.findall(r"^```console\n(.*?)^```", PAGE.read_text(), re.DOTALL | re.MULTILINE):
        for part in re.split(r"^# autoosctl ", block, flags=re.MULTILINE)[1:]:
            command, _, output = part.partition("\n")
            yield shlex.split(command), output


@pytest.fixture
def lab_board(ctl, tmp_path, monkeypatch):
    """Has autoosctl take the stored campaign's machine for its own."""
    state = shutil.copytree(STORED, tmp_path / "state")
    with closing(sqlite3.connect(state / "state.sqlite")) as database:
        database.executescript((state / "state.sql").read_text())
    ctl.settings.write_text(ctl.settings.read_text() + (state / "settings.toml").read_text())
    with closing(Store(state)) as store:
        setup, constraints = store.campaign().setup, store.constraints.load()
    running = Running("a boot", setup.stock.release, stock=setup.stock_identity)
    monkeypatch.setattr(this_machine, "running", lambda: running)
    monkeypatch.setattr("autoosd.host.systemd.container", lambda: "a test")  # nothing is examined
    monkeypatch.setattr("autoosd.kexec.image.stock_identity", lambda stock: setup.stock_identity)
    monkeypatch.setattr("autoosd.kexec.image.installed_images", lambda root: {})
    monkeypatch.setattr("autoosd.knobs.constraints.Constraints.find", lambda *stock: constraints)
    monkeypatch.setattr("autoosd.knobs.kinds.cmdline.BootParameters.discover", lambda *_: None)
    monkeypatch.setattr("autoosd.machine.health_check.settled_snapshot", lambda rules: Snapshot())


def test_each_command_prints_what_the_tutorial_shows(ctl, lab_board):
    compared = [(words, shown) for words, shown in transcript() if words[0] not in NOT_COMPARED]
    assert {"status", "show", "explain", "promote", "rollback"} <= {w[0] for w, _ in compared}
    for words, shown in compared:
        assert ctl(*words)[:2] == (0, shown), words
