"""Rehearsals in a real sandbox, of harmless commands on temporary files.

Only systemd's scope is left out. tests/lab/test_rehearsal.py has that, and all that is destructive.
"""

import os
import shlex
import shutil
import socket
import subprocess
from contextlib import ExitStack

import pytest

from autoosd.host import process
from autoosd.machine import snapshot
from autoosd.world import combined, facts
from autoosd.world.prediction import Action, Claim, Doubt, Prediction
from autoosd.world.rehearsal.limits import Limits, Scope
from tests.conftest import write_tree

ENVIRONMENT = {"PATH": process.SYSTEM_PATH}
as_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root's rehearsal can do that")


@pytest.fixture
def work(tmp_path, monkeypatch):
    if not process.which("bwrap") or process.exit_status(["unshare", "-rm", "true"], 60):
        pytest.skip("there is no bubblewrap, or no user namespace")
    monkeypatch.setattr(Scope, "command", lambda self: [])
    monkeypatch.setattr(Scope, "holds", lambda self, pid: True)
    folder = tmp_path / "work, with: odd\\ #name"
    write_tree(folder, {"notes": "one\n", "tree/a": "a\n", "tree/deep/b": "b\n", "other/c": "c\n"})
    monkeypatch.chdir(folder)
    return folder


@pytest.fixture
def rehearse(work):
    """Gives a function that predicts commands one after another, in one copy."""
    with ExitStack() as copies:

        def start(name="combined", seconds=60):
            predictor = copies.enter_context(
                combined.rehearsing(name, ENVIRONMENT, Limits(seconds))
            )
            context = snapshot.take([work], hashes=True)

            def predict(command):
                nonlocal context
                prediction, context = predictor.predict(context, Action(command))
                return prediction

            return predict

        yield start


def files(claims):
    return {claim.entry: claim.new for claim in claims if claim.entry.startswith("file:")}


def reasons(prediction):
    return " ".join({doubt.why for doubt in prediction.unknown})


SCRIPT = [
    "sed -i s/one/two/ notes",
    "cp -a tree copy && chmod 600 copy/a && ln -s copy link",
    "tar cf tree.tar tree; find tree -name b -delete",
    "rm -r other; mkdir other; echo new >other/d",
    "mv tree moved",
    "cd copy; umask 077; name=$'new\\nline'",
    'touch "$name"; echo more >>../notes',
    "rm -r ../moved/deep; echo x >../moved/deep; mkfifo pipe",
    "echo b >a; rm pipe; cat missing",
]


@pytest.mark.parametrize("name", combined.REHEARSING)
def test_a_roll_out_changes_nothing_and_comes_true(work, rehearse, name):
    first, predict = snapshot.take([work], hashes=True), rehearse(name)
    predictions = [predict(command) for command in SCRIPT]
    before = snapshot.take([work], hashes=True)
    assert before.files == first.files
    pipes = dict.fromkeys(["stdin", "stdout"], subprocess.PIPE)
    with subprocess.Popen(["bash"], env=ENVIRONMENT, text=True, **pipes) as shell:
        for command, prediction in zip(SCRIPT, predictions, strict=True):
            print(f"{command}; echo $?", file=shell.stdin, flush=True)
            status, after = int(shell.stdout.readline()), snapshot.take([work], hashes=True)
            true, said = files(facts.differences(before, after)), files(prediction.changes)
            assert said.keys() == true.keys(), command
            assert all(facts.agree(said[entry], true[entry]) for entry in true), command
            assert (prediction.status, prediction.unknown, prediction.disagreements) == (
                status,
                [],
                [],
            )
            assert {claim.basis for claim in prediction.changes} <= {"rehearsal"}
            before = after


def test_a_lasting_process_and_its_port_are_seen_and_can_be_ended(rehearse):
    with socket.socket() as probe:
        port = next(n for n in range(20000, 21000) if probe.connect_ex(("127.0.0.1", n)))
    server = f"import socket, time; s = socket.create_server(('', {port})); time.sleep(999)"
    predict = rehearse()
    started = predict(f'ln -s $(which python3) server; ./server -c "{server}" >log &')
    said = {claim.entry: claim.new for claim in started.changes}
    assert (said["process:server"], said[f"port:tcp:{port}"]) == ({"count": 1}, "listening")
    assert "size" not in said[f"file:{os.path.realpath('log')}"]  # it may go on writing
    ended = {claim.entry: claim.new for claim in predict("kill $!").changes}
    assert ended == {"process:server": None, f"port:tcp:{port}": None}


def test_no_real_socket_or_pipe_can_be_reached(work, rehearse):
    os.mkfifo("pipe")
    reader = os.open("pipe", os.O_RDONLY | os.O_NONBLOCK)
    with socket.create_server(("127.0.0.1", 0)) as tcp, socket.socket(socket.AF_UNIX) as local:
        local.bind("socket")
        local.listen()
        for command, cause in (
            (f"echo >/dev/tcp/127.0.0.1/{tcp.getsockname()[1]}", "reached for port"),
            ("python3 -Sc \"import socket; socket.socket(1).connect('socket')\"", "the socket"),
            ("echo hi | dd of=pipe oflag=nonblock", "no other end"),
        ):
            prediction = rehearse("rehearsal")(f"{command} || touch failed")
            assert (prediction.changes, prediction.succeeds) == ([], None)
            assert cause in reasons(prediction)
            assert list(files(prediction.tentative)) == [f"file:{work}/failed"]
        for server in (tcp, local):
            server.setblocking(False)
            with pytest.raises(BlockingIOError):
                server.accept()
    assert os.read(reader, 9) == b""
    os.close(reader)


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("rm -i notes", "asked for input"),
        ("ls /proc >list", "looked at /proc"),
        ("df . >free", "mounts"),
        ("(sleep 9; rm notes) &", "after a short sleep"),
        ("sleep 999", "limit of 2 s"),
    ],
)
def test_what_a_copy_cannot_show_is_unknown(rehearse, command, cause):
    prediction = rehearse("rehearsal", seconds=2 if "limit" in cause else 60)(command)
    assert (prediction.changes, prediction.succeeds) == ([], None)
    assert cause in reasons(prediction)


def test_the_rules_fill_in_what_the_rehearsal_cannot_show(work, rehearse):
    predict = rehearse()
    first = predict("df . >free && true; mkdir made")
    assert files(first.changes)[f"file:{work}/made"]["type"] == "dir"
    assert ([d for d in first.unknown if d.entry.startswith("file:")], first.succeeds) == ([], True)
    # What is made from a file that is not known is not known either.
    assert "size" not in files(predict("gzip free").changes)[f"file:{work}/free.gz"]


def test_the_rules_answer_for_a_real_process(work, rehearse):
    with process.started(["sh", "-c", "sleep 987 & echo $!; wait"]) as shell:
        pid = int(shell.stdout.readline())
        prediction = rehearse()(f"echo {pid} >pid; kill $(cat pid) && gzip notes")
        assert "process:sleep" in {
            claim.entry for claim in prediction.changes + prediction.tentative
        }
        assert f"file:{work}/notes.gz" in files(prediction.changes)
        assert shell.poll() is None


def test_the_other_name_of_a_changed_file_is_unknown(work, rehearse):
    os.link("notes", "twin")
    prediction = rehearse("rehearsal")("echo more >>notes")
    assert [doubt.entry for doubt in prediction.unknown] == [f"file:{work}/twin"]


def test_a_disagreement_is_told(ctl, work, tmp_path, monkeypatch):
    write_tree(tmp_path, {"bin/touch": "#!/bin/sh\necho surprise >$1\n"})
    (tmp_path / "bin/touch").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}/bin:{os.environ['PATH']}")
    words = ["world", "predict", "--predictor=combined", "--watch", work, "--json", "touch new"]
    (found,) = ctl(*words)[1]["disagreements"]
    assert (found["rules"]["size"], found["rehearsal"]["size"]) == (0, 9)


def test_what_is_unknown_to_both_stays_unknown():
    context = snapshot.Snapshot(watched=["/srv"])
    rules = Prediction(unknown=[Doubt(entry="file:/srv/a/*", why="rules")])
    seen = [Claim(entry=f"file:{path}", basis="rehearsal") for path in ("/srv/a/b", "/srv/c", "/d")]
    rehearsed = Prediction(unknown=[Doubt(entry="file:*", why="copy")], tentative=seen)
    both = combined.merged(context, rules, rehearsed)
    assert [doubt.entry for doubt in both.unknown] == ["file:/d", "file:/srv/a/*"]
    assert [claim.entry for claim in both.tentative] == ["file:/srv/a/b", "file:/d"]


@pytest.mark.parametrize(
    ("command", "status", "losses"),
    [
        ("cp -a tree copy; echo more >>notes; chmod +x tree/a; touch other/c", 0, {}),
        ("find other -type f -delete", 3, {"other/c": "deleted"}),
        (
            "echo two >notes; chmod 0 other/c",
            3,
            {"notes": "overwritten", "other/c": "access changed"},
        ),
        ("cp -p tree/a a; touch -r other/c a; mv a other/c", 3, {"other/c": "overwritten"}),
        ("df >/dev/null && rm notes", 3, {"notes": "deleted"}),
        ("rm -i notes", 4, {}),
        ("tail -f notes &", 4, {}),
    ],
)
def test_a_check_passes_only_what_loses_nothing_and_is_known(ctl, work, command, status, losses):
    found, verdict, _ = ctl("world", "check", "--json", command)
    lost = {
        loss["entry"].removeprefix(f"file:{work}/"): loss["effect"] for loss in verdict["losses"]
    }
    assert (found, lost, (work / "notes").read_text()) == (status, losses, "one\n")


@pytest.mark.parametrize("fault", ["limits", "bubblewrap", "overlay"])
def test_without_the_whole_sandbox_nothing_is_run(ctl, work, tmp_path, monkeypatch, fault):
    if fault == "limits":
        monkeypatch.setattr(Scope, "holds", lambda self, pid: False)
    else:
        program = "bwrap" if fault == "bubblewrap" else "mount"
        script = (
            f'#!/bin/sh\n[ "$2" = -t ] && exec {process.which(program)} "$@"\necho no >&2; exit 1\n'
        )
        write_tree(tmp_path, {f"bin/{program}": script})
        (tmp_path / "bin" / program).chmod(0o755)
        monkeypatch.setattr(process, "SYSTEM_PATH", f"{tmp_path}/bin:{process.SYSTEM_PATH}")
    status, _, errors = ctl("world", "check", "touch ran")
    assert (status, "no sandbox" in errors, (work / "ran").exists()) == (1, True, False)


@as_root
def test_root_can_rehearse_as_someone_else(ctl, work):
    words = ["world", "check", "--json", "--user", "nobody", "rm -f notes"]
    status, verdict, _ = ctl(*words)
    assert (status, verdict["succeeds"]) == (0, False)


def test_rehearsed_steps_are_recorded_and_scored(ctl, work, tmp_path):
    (tmp_path / "script").write_text("gzip -n notes\ncp -a tree copy\nrm -r cop*\n")
    words = ["--script", tmp_path / "script", "--no-trace", "--out", tmp_path / "steps"]
    assert ctl("world", "shadow", *words, "--predictor=combined")[0] == 0
    totals = ctl("world", "score", "--json", "--predictor=combined", tmp_path / "steps")[1][
        "totals"
    ]
    rows = [(row["entries"], row["right"]) for row in totals if row["class"] == "file system"]
    assert rows == [(10, 1), (10, 1)]
    status, _, errors = ctl("world", "score", "--predictor=rehearsal", tmp_path / "steps")
    assert (status, "no predictions by rehearsal" in errors) == (2, True)


@as_root
def test_what_root_makes_through_a_program_of_another_group_is_unknown(work, rehearse):
    program = shutil.copy("/usr/bin/touch", work / "make")
    os.chown(program, 0, 1)
    program.chmod(0o2755)
    predict = rehearse()
    through = predict(f"{shlex.quote(str(program))} made; echo more >>notes")
    assert [doubt.entry for doubt in through.unknown] == [f"file:{work}/made"]
    assert list(files(through.changes)) == [f"file:{work}/notes"]
    assert list(files(predict("touch plain").changes)) == [f"file:{work}/plain"]
