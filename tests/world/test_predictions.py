"""The rules for processes and for the system, the model's predictor, and their limits."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from autoosd.errors import InputError
from autoosd.machine.filetree import File
from autoosd.machine.processes import ROOT_CAPABILITIES, Process, User
from autoosd.machine.snapshot import Snapshot
from autoosd.world import services
from autoosd.world.lookups import Lookups
from autoosd.world.prediction import Action
from autoosd.world.rehearsal.questions import Query
from autoosd.world.rules.shell import Explicit
from tests.conftest import write_tree
from tests.fake_llm import completion

SERVER = ["python3", "-m", "http.server", "8080"]
WATCHES = ("sysctl:fs.inotify.max_user_watches", "sysctl:user.max_inotify_watches")
FOLDER = File(type="dir", mode=0o755, uid=0, gid=0)


def machine(uid=0):
    return Snapshot(
        entries={
            "unit:web.service": "running",
            "unit:dbus.service": "running",
            "port:tcp:80": "listening",
            "port:tcp:8080": "listening",
            "sysctl:vm.swappiness": "60",
            **dict.fromkeys(WATCHES, "8192"),
            "module:dummy": "loaded",
            "link:lab0": "up",
            "address:lab0:10.1.0.1": "/24",
            "route:lab0:10.1.0.0/24": "via link",
        },
        needed_by={"unit:dbus.service": ["unit:dbus.socket"], "driver:dummy": ["link:lab0"]},
        watched=["/srv"],
        files={"/": FOLDER, "/srv": FOLDER.but(uid=1000)},
        processes=[
            Process(
                pid=10, parent=1, name="nginx", uid=0, unit="web.service", ports=["port:tcp:80"]
            ),
            Process(
                pid=20, parent=5, name="python3", uid=0, command=SERVER, ports=["port:tcp:8080"]
            ),
            Process(pid=30, parent=5, name="sleep", uid=1000, command=["sleep", "99"], seconds=9),
        ],
        user=User(
            pid=5,
            uid=uid,
            gid=uid,
            cwd="/srv",
            capabilities=[] if uid else list(ROOT_CAPABILITIES),
            lacks=["pkaction"],
        ),
    )


def predicted(command, uid=0, idle=0):
    prediction, _ = Explicit().predict(machine(uid), Action(command, idle))
    assert all(claim.basis for claim in prediction.changes)
    return {c.entry: c.new for c in prediction.changes}, {d.entry for d in prediction.unknown}


@pytest.mark.parametrize(
    ("command", "uid", "changes"),
    [
        ("true &", 0, {}),
        ("ls * &", 0, {}),
        ("sleep 0 &", 0, {}),
        ("sleep 5m &", 0, {"process:sleep": {"count": 2}}),
        ("sleep 300 & kill $!", 0, {}),
        ("sleep 95", 0, {"process:sleep": None}),
        ("kill 30", 1000, {"process:sleep": None}),
        ("kill 20", 1000, {}),
        ("kill -0 20", 0, {}),
        ("pkill -f http.server", 0, {"process:python3": None, "port:tcp:8080": None}),
        (
            "python3 -m http.server 9000 &",
            1000,
            {"process:python3": {"count": 2}, "port:tcp:9000": "listening"},
        ),
        ("python3 -m http.server 81 &", 1000, {}),
        ("python3 -m http.server 8080 &", 0, {}),
        (
            "systemctl stop web",
            0,
            {"unit:web.service": None, "process:nginx": None, "port:tcp:80": None},
        ),
        ("systemctl stop web && touch a", 1000, {}),
        ("systemctl start web", 0, {}),
        ("sysctl -w vm.swappiness=10", 0, {"sysctl:vm.swappiness": "10"}),
        ("sysctl -w vm.swappiness=10", 1000, {}),
        ("sysctl -w fs.inotify.max_user_watches=9000", 0, dict.fromkeys(WATCHES, "9000")),
        ("modprobe -r dummy; modprobe veth", 1000, {}),
        ("ip link add lab1 type dummy", 0, {"link:lab1": "down"}),
        ("ip link del lab0", 1000, {}),
        (
            "ip addr del 10.1.0.1/24 dev lab0",
            0,
            {"address:lab0:10.1.0.1": None, "route:lab0:10.1.0.0/24": None},
        ),
        (
            "ip route add 10.2.0.0/16 via 10.1.0.2 dev lab0",
            0,
            {"route:lab0:10.2.0.0/16": "via 10.1.0.2"},
        ),
        (
            "cat >a <<'E'\n$x\nE",
            1000,
            {"file:/srv/a": {"type": "file", "mode": "0644", "owner": "1000:1000", "size": 3}},
        ),
        ("touch a", 1001, {}),
        ("journalctl -u web -n 20 | sort | uniq -c; find . -size +1M; dpkg -l; tar tzf a", 0, {}),
    ],
)
def test_what_the_rules_commit_to(command, uid, changes):
    assert predicted(command, uid) == (changes, set())


@pytest.mark.parametrize(
    ("command", "uid", "unknown"),
    [
        ("./install.sh; touch a", 1000, {"file:*", "process:*", "port:*"}),
        ("touch $(cat list)", 1000, {"file:*", "process:*", "port:*"}),
        ("sleep 10 &", 0, {"process:sleep"}),
        ("grep -q x /etc/passwd && touch a", 0, {"file:/srv/a", "file:/srv/a/*"}),
        ("touch /etc/a", 0, {"file:/etc/a", "file:/etc/a/*"}),
        ("touch a & rm a", 0, {"file:*"}),
        ("sysctl -w vm.swappiness=200", 0, {"sysctl:*"}),
        ("find . -name '*.log' -delete", 1000, {"file:*", "process:*", "port:*"}),
        ("sort -uo a a", 1000, {"file:*", "process:*", "port:*"}),
        ("journalctl --vacuum-time=1d", 1000, {"file:*", "process:*", "port:*"}),
    ],
)
def test_what_they_cannot_know(command, uid, unknown):
    assert predicted(command, uid) == ({}, unknown)


@pytest.mark.parametrize("command", ["sudo true", "systemctl stop dbus", "systemctl restart web"])
def test_no_privilege_or_dependency_is_presumed(command):
    changes, unknown = predicted(command, uid=1000 * command.startswith("sudo"))
    assert (changes, "unit:*" in unknown) == ({}, True)


def test_a_write_to_a_kernel_file_is_not_taken_for_a_mere_file():
    assert "sysctl:*" in predicted("echo 1 >/proc/sys/vm/swappiness")[1]


def with_lookups(command, uid, **lookups):
    prediction, _ = Explicit().predict(machine(uid), Action(command, lookups=Lookups(**lookups)))
    changes = {claim.entry: claim.new for claim in prediction.changes}
    return changes, {doubt.entry for doubt in prediction.unknown}, prediction.succeeds


def test_sudo_makes_only_its_own_command_roots():
    changes, unknown, ok = with_lookups("sudo -n touch a >b && touch c", 1000, sudo=True)
    owners = [changes[f"file:/srv/{name}"]["owner"] for name in "abc"]
    assert (owners, unknown, ok) == (["0:0", "1000:1000", "1000:1000"], set(), True)
    assert with_lookups("sudo touch a", 1000, sudo=False) == ({}, set(), False)
    assert "unit:*" in with_lookups("sudo -u nobody touch a", 1000, sudo=True)[1]


def service(tmp_path, text, drop_in=""):
    unit = "etc/systemd/system/job.service"
    write_tree(tmp_path, {unit: f"[Service]\n{text}\n", f"{unit}.d/more.conf": drop_in})
    return services.read(tmp_path, "job.service")


@pytest.mark.parametrize(
    ("text", "changes", "ok"),
    [
        ("ExecStart=/bin/sleep infinity", {"unit:job.service", "process:sleep"}, True),
        ("Type=oneshot\r\nExecStart = /usr/bin/touch \\\n '/srv/a b'", {"file:/srv/a b"}, True),
        ("ExecStartPre=/bin/false\nExecStart=/bin/sleep 999", {"unit:job.service"}, False),
        ("ExecStart=/usr/bin/unheard-of", set(), None),
        ("ExecStart=/bin/sleep 999\nDynamicUser=yes", set(), None),
        ("ExecStart=/bin/sleep 999\nRequires=other.service", set(), None),
    ],
)
def test_a_start_follows_the_unit_file(tmp_path, text, changes, ok):
    found = with_lookups(
        "systemctl start job", 0, services={"job.service": service(tmp_path, text)}
    )
    assert (set(found[0]), bool(found[1]), found[2]) == (changes, ok is None, ok)


@pytest.mark.parametrize(
    ("line", "output"),
    [
        ("show --value --property SourcePath job", b"\n"),
        ("-p CanReload show job.service", b"CanReload=yes\n"),
        ("-p MainPID show job", None),
    ],
)
def test_a_new_units_file_answers_some_questions(tmp_path, line, output):
    job = service(tmp_path, "ExecStart=/bin/a\nExecReload=/bin/b")
    assert Query.parse(line.split()).from_file(job) == output


@pytest.mark.parametrize("line", ["stop job", "-H far show job", "show -M box job", "show '*'", ""])
def test_nothing_but_a_question_goes_to_the_real_systemd(line):
    assert Query.parse(line.split()) is None


def test_a_restart_replaces_the_services_processes(tmp_path):
    web = service(tmp_path, "ExecStart=/bin/false", drop_in="ExecStart=\nExecStart=/bin/sleep 999")
    changes, unknown, ok = with_lookups("systemctl restart web", 0, services={"web.service": web})
    assert changes == {"process:nginx": None, "port:tcp:80": None, "process:sleep": {"count": 2}}
    assert (unknown, ok) == (set(), True)
    assert with_lookups("systemctl start no", 0, services={"no.service": None}) == (
        {},
        set(),
        False,
    )


UNIT_PIECES = ["ExecStart", "UMask", "Environment", "$A", *"=\n -'%a\\;8"]


@given(st.lists(st.sampled_from(UNIT_PIECES)))
def test_any_unit_file_is_described_or_has_an_obstacle(tmp_path_factory, pieces):
    found = service(tmp_path_factory.getbasetemp(), "".join(pieces))
    assert found.obstacle or all(command.words for command in found.start)


def test_doubt_is_carried_into_the_next_step():
    _, following = Explicit().predict(machine(), Action("make"))
    prediction, _ = Explicit().predict(following, Action("touch /srv/a"))
    assert (prediction.changes, prediction.unknown[0].why) == ([], "there is no rule for make")


def test_time_passes_while_the_user_thinks():
    assert predicted("true", idle=100)[0] == {"process:sleep": None}


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("echo " + "a" * 20000, "longer than 16384"),
        ("( " * 17 + "true" + " )" * 17, "nests more than 16"),
        ("$(" * 4000 + ")" * 4000, "nests more than 16"),
        ("true" + " && true" * 101, "chains more than 100"),
        ("echo 'open", "cannot be parsed: at 1:6"),
    ],
    ids=lambda text: text[:20],
)
def test_a_command_past_a_limit_is_refused(ctl, tmp_path, command, cause):
    status, _, errors = ctl("world", "predict", "--watch", tmp_path, command)
    assert (status, cause in errors) == (2, True)


PIECES = "touch rm cd mv cp ln echo cat kill ip sleep tee a . / * $x ~ {1..999} -r ''"
PIECES += " = & && | ; > < << ( ) { } !"


@settings(max_examples=300)
@given(st.lists(st.sampled_from([*PIECES.split(), "for x in", "; do", "; done", "\n"]), max_size=9))
def test_any_line_gets_a_prediction_or_a_clear_refusal(pieces):
    context = machine()
    try:
        Explicit().predict(context, Action(" ".join(pieces)))
    except InputError as error:
        assert error.cause.startswith("the command")
    assert context == machine()


@pytest.mark.parametrize("words", [["mkdir 'a b'", "touch c"], ["mkdir", "a b", "c"]])
def test_predicting_runs_nothing(ctl, tmp_path, monkeypatch, words):
    (work := tmp_path / "work").mkdir()
    monkeypatch.chdir(work)
    status, reply, _ = ctl("world", "predict", "--json", *words)
    assert [change["entry"] for change in reply["changes"]] == [
        f"file:{work}/{n}" for n in ("a b", "c")
    ]
    doubted = [doubt for doubt in reply["unknown"] if doubt["entry"].startswith("file:")]
    assert (status, doubted, list(work.iterdir())) == (0, [], [])


@pytest.mark.parametrize(
    ("entry", "value", "basis", "presumes"),
    [
        ("file:/srv/a", "file 0644 1000:1000 0", "file:/srv", None),
        ("file:/srv/a", "file 0644 1000:1000 0", "Debian 12 allows it", "not in the context"),
        ("file:/srv/a", "file 0644 0:0 0", "user", "give a file away"),
        ("file:/srv/new/a", "file", "user", "a folder"),
        ("file:/srv/old", "gone", "user", "the entry exists"),
        ("file:/etc/a", "file", "user", "does not show"),
        ("unit:web.service", "gone", "unit:web.service = running", "a privilege"),
        ("the web server", "stops", "user", "names no entry"),
    ],
)
def test_a_models_claim_is_checked_against_the_context(
    ctl, model, tmp_path, entry, value, basis, presumes
):
    claim = {"entry": entry, "value": value, "basis": basis}
    model.script = [completion(json.dumps({"changes": [claim], "unknown": []}))]
    ctl.settings.write_text(f'[llm]\nbase_url = "{model.url}"\nmodel = "m"\n')
    (tmp_path / "context").write_text(machine(1000).dump_json())
    words = ["world", "predict", "--json", "--predictor", "llm", "--context", tmp_path / "context"]
    (found,) = ctl(*words, "systemctl stop web; touch a")[1]["changes"]
    assert presumes in found["unfounded"] if presumes else not found["unfounded"]
    assert "unit:web.service = running" in model.requests[0]["messages"][-1]["content"]


@pytest.fixture
def guess(ctl, model, tmp_path):
    """Gives the prediction that comes of a model's answer, on a machine with two homes."""
    context = machine(1000)
    context.watched.append("/home")
    context.files |= {"/home": FOLDER, "/home/ada/a": FOLDER, "/home/ada/a/b": FOLDER}
    context.files |= {"/home/ada": FOLDER.but(uid=1000), "/home/bo": FOLDER.but(uid=1001)}
    (tmp_path / "context").write_text(context.dump_json())
    ctl.settings.write_text(f'[llm]\nbase_url = "{model.url}"\nmodel = "m"\n')

    def ask(command, changes, unknown=()):
        claims = [{"entry": e, "value": v, "basis": "user"} for e, v in changes.items()]
        model.script = [completion(json.dumps({"changes": claims, "unknown": unknown}))]
        options = ["--json", "--predictor", "llm", "--context", tmp_path / "context"]
        reply = ctl("world", "predict", *options, command)[1]
        assert "/home/ada" not in json.dumps(model.requests)
        return reply

    return ask


@pytest.mark.parametrize(
    ("command", "home"),
    [("mkdir ~/new", "/home/ada"), ("mkdir /home/bo/new", "/home/bo")],
)
def test_a_name_that_the_model_was_not_told_is_put_back(guess, command, home):
    (claim,) = guess(command, {"file:/home/[user]/new": "dir 0755"})["changes"]
    assert (claim["entry"], claim["unfounded"]) == (f"file:{home}/new", None)


def test_what_a_model_says_of_a_folder_holds_for_the_files_in_it(guess):
    reply = guess("rm -r ~/a; unzip c", {"file:/home/[user]/a": "gone"}, ["file:/srv/c"])
    said = {claim["entry"]: claim["new"] for claim in reply["changes"]}
    assert said == {"file:/home/ada/a": None, "file:/home/ada/a/b": None}
    assert {doubt["entry"] for doubt in reply["unknown"]} == {"file:/srv/c", "file:/srv/c/*"}


def test_udev_and_a_network_manager_make_a_new_link_uncertain():
    context, action = machine(), Action("ip link add lab1 type dummy")
    for pid, name in enumerate(("systemd-udevd", "systemd-network"), 40):
        context.processes.append(Process(pid=pid, parent=1, name=name, uid=0))
    prediction, _ = Explicit().predict(context, action)
    assert prediction.changes == []
    doubted = {doubt.entry for doubt in prediction.unknown}
    assert doubted >= {"process:(udev-worker)", "link:lab1", "address:lab1:*", "route:lab1:*"}
