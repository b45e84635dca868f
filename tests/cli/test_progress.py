"""What status and long commands say while work is under way."""

import os
import pty
import subprocess
import sys

import pytest

from autoosd.cli import status as status_command

BUSY_BENCH = """
import psutil, sys, time
from autoosd.cli.main import main
psutil.cpu_percent = lambda interval: time.sleep(0.3) or 73
sys.exit(main(["bench", "shell", "--settings", sys.argv[1]]))
"""


def test_status_gives_the_step_the_changes_and_the_time_left(ctl, world, monkeypatch):
    world.board.speed = lambda words: 1.1 if "psi=0" in words else 1
    for _ in range(2):
        world.start_daemon()
    words = " ".join(world.board.words)
    monkeypatch.setattr("autoosd.host.kernel.command_line", lambda: words)
    reply, text = ctl("status", "--json")[1], ctl("status")[1]
    assert (reply["boot"], reply["boots"], reply["waiting"]) == (2, 6, None)
    assert "boot 2 of 6 (10 more" in reply["step"]
    assert "candidate kernel of trial 1" in reply["running"]
    assert "psi=0" in text
    assert reply["seconds_left"] > 0


def test_the_time_left_follows_this_machines_own_boots(ctl, world):
    ctl.settings.write_text("campaign = { trials = 1, trim_trials = 0 }\nbench.boots = 3\n")
    for _ in range(3):
        world.start_daemon()
    with world.store() as store:
        trial = store.trial(1)
        trial.seconds = {"jump": 3 * 1000, "measure": 2 * 200}
        store.save(trial)
    # Four boots of the screening, half a confirmation of six, and the next trial, which is queued.
    boots = ctl("status", "--json")[1]["seconds_left"] / 1200
    assert 4 + 3 + 9 + 4.5 < boots < 4 + 3 + 9 + 4.5 + 2


def test_status_says_what_the_daemon_waits_for(ctl, world, monkeypatch):
    line = "waiting to reboot: users are logged in (ada)"
    monkeypatch.setattr(status_command, "_daemon_line", lambda arguments: line)
    assert ctl("status", "--json")[1]["waiting"] == line
    assert "to reboot: users are logged in (ada)" in ctl("status")[1]


def test_status_names_wrong_settings_before_any_campaign(ctl):
    ctl.settings.write_text("campaign.trails = 3\n")
    status, text, _ = ctl("status")
    assert status == 0
    assert "campaign.trails" in text.splitlines()[0]


def test_watch_prints_each_change_and_ends_with_the_campaign(ctl, world, monkeypatch):
    monkeypatch.setattr(status_command.time, "sleep", lambda seconds: world.start_daemon())
    text = ctl("status", "--watch")[1]
    assert [text.count(f"trial 1, boot {n} of 6") for n in range(1, 7)] == [1] * 6
    assert "finished" in text.split("Campaign 1:")[-1]


@pytest.mark.parametrize("on_terminal", [True, False])
def test_bench_says_what_it_waits_for_only_on_a_terminal(tmp_path, on_terminal):
    (settings := tmp_path / "settings.toml").write_text("bench.quiet_seconds = 1\n")
    read, write = pty.openpty() if on_terminal else os.pipe()
    argv, environment = [sys.executable, "-c", BUSY_BENCH, settings], {"COLUMNS": "200"}
    subprocess.run(argv, stderr=write, env=os.environ | environment | {"TERM": "xterm"})
    said = os.read(read, 1 << 16).decode()
    for descriptor in (read, write):
        os.close(descriptor)
    assert "73% busy; stop other work" in said
    assert ("for a quiet machine: the machine's processors are 73%" in said) == on_terminal
