"""Snapshots, a recorded shell, and scores."""

import gzip
import json
import os
import pty
import signal
import subprocess
import sys
import time
from xml.etree import ElementTree

import pytest

from autoosd.agent.llm.privacy import Scrubber
from autoosd.machine import filetree, snapshot
from autoosd.machine.filetree import File
from autoosd.machine.processes import Process, User
from autoosd.machine.snapshot import Snapshot
from autoosd.world import episodes, facts, score
from autoosd.world.prediction import Claim, Prediction
from autoosd.world.rules.shell import Explicit


@pytest.fixture
def work(tmp_path, monkeypatch):
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    return tmp_path / "work"


def on_files(changes):
    return [change for change in changes if change["entry"].startswith("file:")]


def test_odd_names_and_link_loops_survive_a_round_trip(ctl, work, tmp_path):
    for name in (b"\xff\xfe", b"new\nline", b"*", b" "):
        (work / os.fsdecode(name)).touch()
    (work / "loop").symlink_to("loop")
    (work / "up").symlink_to("..")
    os.mkfifo(work / "pipe")
    assert ctl("world", "snapshot", "--hashes", "--out", tmp_path / "a")[0] == 0
    assert on_files(ctl("world", "diff", tmp_path / "a", "--json")[1]["changes"]) == []
    (work / os.fsdecode(b"\xff\xfe")).unlink()
    (change,) = on_files(ctl("world", "diff", tmp_path / "a", "--json")[1]["changes"])
    assert (change["entry"], change["new"]) == (f"file:{work}/\udcff\udcfe", None)
    assert "(none)" in ctl("world", "diff", tmp_path / "a")[1]


def test_what_cannot_be_read_is_unknown_and_what_has_vanished_is_gone(work, monkeypatch):
    (work / "closed").mkdir()
    (work / "closed/secret").touch()
    before, real = snapshot.take([work]), os.listdir

    def listdir(path):
        if str(path).endswith("closed/"):
            raise PermissionError(13, "Permission denied")
        return [*real(path), "vanished"] if path == f"{work}/" else real(path)

    monkeypatch.setattr(filetree.os, "listdir", listdir)
    after = snapshot.take([work])
    assert after.unknown[f"file:{work}/closed/*"] == "Permission denied"
    assert on_files(change.dump() for change in facts.differences(before, after)) == []


def test_a_cached_snapshot_sees_a_change_that_keeps_the_size_and_the_time(work, monkeypatch):
    monkeypatch.setattr(filetree, "_COARSEST_TIME", 0)
    (file := work / "a").write_text("one")
    cache, old = snapshot.Cache(), file.stat()
    before = snapshot.take([work], True, cache=cache)
    assert snapshot.take([work], True, cache=cache).files[str(file)] is before.files[str(file)]
    while file.stat().st_ctime_ns == old.st_ctime_ns:
        file.write_text("two")
    os.utime(file, ns=(old.st_atime_ns, old.st_mtime_ns))
    after = snapshot.take([work], True, cache=cache)
    assert after.files[str(file)].hash == filetree.digest(b"two")


# The kill comes last: someone else's sleep would put all that follows it in doubt.
SCRIPT = """mkdir site && cd site
umask 027
echo hello > index.html
rm missing
touch done &
rm *
sleep 654 &
kill $!
"""


@pytest.fixture
def recording(ctl, work, tmp_path):
    (tmp_path / "script").write_text(SCRIPT)
    words = ["--script", tmp_path / "script", "--hashes", "--no-trace", "--out", tmp_path / "steps"]
    assert ctl("world", "shadow", *words, "--json")[1]["steps"] == 8
    return tmp_path / "steps"


def shares(ctl, *files):
    totals = ctl("world", "score", *files, "--json")[1]["totals"]
    rows = (row for row in totals if row["class"] == "file system")
    return {(row["predictor"], row["mode"]): (row["entries"], row["right"]) for row in rows}


def test_a_recording_is_scored_and_so_is_its_export(ctl, recording, tmp_path):
    steps = [step for _, step in episodes.read(recording)]
    assert [step.succeeded for step in steps] == [True] * 3 + [False] + [True] * 4
    assert steps[2].prediction.changes[-1].new["mode"] == "0640"
    sleepers = [sum(p.command == ["sleep", "654"] for p in step.after.processes) for step in steps]
    assert sleepers == [0, 0, 0, 0, 0, 0, 1, 0]
    expected = {
        (name, mode): (5, right)
        for name, right in (("rules", 1), ("nothing", 0))
        for mode in score.MODES
    }
    assert shares(ctl, recording) == expected
    ctl("world", "export", recording, "--out", tmp_path / "export")
    assert filetree.digest(b"hello\n") not in (tmp_path / "export").read_text()
    saved = b"\xef\xbb\xbfMy shell\r\n" + (tmp_path / "export").read_bytes().replace(
        b"\n", b"\r\n\r\n"
    )
    (tmp_path / "saved").write_bytes(gzip.compress(saved))
    assert shares(ctl, tmp_path / "saved") == expected
    ctl("world", "score", recording, "--plot", tmp_path / "plot.svg")
    assert len(ElementTree.parse(tmp_path / "plot.svg").findall("{*}rect")) > 16


def test_a_person_at_a_terminal_is_asked_and_never_kept_waiting(work, tmp_path):
    (tmp_path / ".bashrc").write_text("HISTCONTROL=ignoreboth\n")
    master, terminal = pty.openpty()
    argv = [
        sys.executable,
        "-m",
        "autoosd.cli",
        "world",
        "shadow",
        "--no-trace",
        "--out",
        "../steps",
    ]
    streams = dict.fromkeys(["stdin", "stdout", "stderr"], terminal)
    environment = os.environ | {"HOME": str(tmp_path), "PYTHONPATH": os.pathsep.join(sys.path)}

    def wait_for(condition):
        deadline = time.monotonic() + 60
        while not condition():
            assert time.monotonic() < deadline
            time.sleep(0.05)

    with subprocess.Popen(["setsid", "--ctty", *argv], env=environment, **streams) as recorder:
        try:
            os.write(master, b"yes\n")
            wait_for(lambda: b"(shadow)" in os.read(master, 9999))
            recorder.send_signal(signal.SIGSTOP)  # as if it were very slow
            os.write(master, b"touch a\n touch private\ntouch 'b  c'\n")
            wait_for((work / "b  c").exists)
            recorder.send_signal(signal.SIGCONT)
            wait_for(lambda: (tmp_path / "steps").read_text().count("\n") == 2)
            os.write(master, b"exit\n")
            assert recorder.wait(60) == 0
        finally:
            recorder.kill()
            os.close(master)
    steps = [(step.command, step.blurred) for _, step in episodes.read(tmp_path / "steps")]
    assert steps == [("touch a", True), ("touch 'b  c'", True)]


def test_nothing_is_recorded_without_consent(ctl, work, tmp_path):
    status, _, errors = ctl("world", "shadow", "--out", tmp_path / "steps")
    assert (status, "without consent" in errors, (tmp_path / "steps").exists()) == (2, True, False)


def test_each_name_keeps_one_stand_in_throughout_an_export():
    folder = File(type="dir", mode=0o755, uid=1000, gid=1000)
    context = Snapshot(
        entries={"address:eth0:192.0.2.7": "/24"},
        files={"/home/ada": folder, "/home/bob": folder},
        processes=[Process(pid=9, name="mysql", uid=0, command=["mysql", "-phunter2"])],
    )
    step = episodes.Step(
        episode="e", epoch=1, command="cd /home/bob; ping 192.0.2.7 token=abc", after=context
    )
    line = episodes.Anonymiser(Scrubber({"ada": "user", "bob": "user"}).clean).line(step)
    assert not any(word in line for word in ("ada", "bob", "192.0.2.7", "hunter2", "abc"))
    exported = json.loads(line)
    _, home, _, address, _ = exported["command"].replace(";", "").split()
    assert list(exported["after"]["files"])[1] == home
    assert list(exported["after"]["entries"]) == [f"address:eth0:{address}"]


class Credulous:
    def predict(self, context, action):
        lasts = [Claim(entry="process:true", new={"count": 1}, basis="&")] * ("&" in action.command)
        return Prediction(changes=lasts), context


@pytest.mark.parametrize(("predictor", "mark"), [(Credulous(), "wrong"), (Explicit(), "right")])
def test_surface_bias_is_what_the_cue_alone_adds(predictor, mark):
    context = Snapshot(user=User(uid=1, gid=1))
    step = episodes.Step(episode="e", epoch=1, command="true &", before=context, after=context)
    assert score.score(score.Replayed(predictor), [(context, step)])[
        "single steps", "surface bias", 1
    ] == {mark: 1}


def test_a_roll_out_is_never_shown_the_true_state():
    user, top = User(uid=0, gid=0, cwd="/"), {"/": File(type="dir", mode=0o755, uid=0, gid=0)}
    made = {"/a": File(type="file", mode=0o644, uid=0, gid=0, size=0)}
    empty, full = (Snapshot(user=user, watched=["/"], files=files) for files in (top, top | made))
    steps = [
        (empty, episodes.Step(episode="e", epoch=1, command="make", before=empty, after=full)),
        (full, episodes.Step(episode="e", epoch=2, command="rm a", after=empty)),
    ]
    tally = score.score(score.Replayed(Explicit()), steps)
    assert [dict(tally[mode, "file system", 2]) for mode in score.MODES] == [
        {"right": 1},
        {"declined": 1},
    ]
