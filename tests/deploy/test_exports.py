"""The tuned profile, the tuning file, and kernel packages."""

import json
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from autoosd.build import packages
from autoosd.change import Change, Refusal
from autoosd.cli import trying
from autoosd.deploy import portable
from autoosd.errors import InputError
from autoosd.host import kernel, tuned
from autoosd.host.accounts import Account
from autoosd.knobs.gate import ALREADY, UNDONE
from autoosd.settings import SecuritySettings
from tests.conftest import write_tree
from tests.deploy.machine import PARAMETER, SYMBOL, VALUE, Machine

READ_AHEAD, SCHEDULER = (
    "sysfs:block/*/queue/read_ahead_kb=1024",
    "sysfs:block/*/queue/scheduler=none",
)


def find(tmp_path, *assignments):
    machine = Machine(tmp_path / "state")
    machine.next_campaign(purpose="try", given=list(map(Change.parse, assignments)))
    machine.run()


@pytest.fixture
def file(tmp_path, ctl, monkeypatch):
    monkeypatch.setattr(kernel, "release", lambda: "6.1.0")
    find(tmp_path, PARAMETER, SYMBOL)
    (path := tmp_path / "tuning.json").write_text(ctl("export", "--format", "tuning")[1])
    return path


def test_the_profile_has_all_but_the_kernel_and_says_so(tmp_path, ctl):
    find(tmp_path, VALUE, READ_AHEAD, SCHEDULER, PARAMETER, SYMBOL)
    ctl("export", "--out", tmp_path / "etc")
    write_tree(tmp_path, {"run/tuned/tuned.pid": "1", "etc/tuned/active_profile": "autoosd"})
    read = [f"{setting.knob}={setting.value}" for setting in tuned.settings(tmp_path)]
    assert sorted(read) == [VALUE, READ_AHEAD]
    text, script = ctl("export", "--format", "tuned")[1], tmp_path / "etc/tuned/autoosd/script.sh"
    for line in (
        "cmdline_autoosd=skew_tick=1",
        f"#   {SYMBOL}",
        "script=${i:PROFILE_DIR}/script.sh",
    ):
        assert line in text.splitlines()
    assert "rotational" in script.read_text()
    assert subprocess.run([script, "verify"]).returncode == 0


def test_values_make_no_package_and_need_no_script(tmp_path, ctl):
    find(tmp_path, VALUE)
    assert "only a built kernel" in ctl("export", "--format", "deb")[2]
    assert "[script]" not in ctl("export", "--format", "tuned")[1]


def test_a_file_gives_the_same_changes_however_it_was_saved(file):
    text = file.read_text()
    for saved in (text, "\ufeff" + text.replace("\n", "\r\n"), json.dumps(json.loads(text))):
        file.write_bytes(saved.encode())
        changes = portable.read(file, "6.1.0", SecuritySettings())
        assert [change.assignment for change in changes] == [PARAMETER, SYMBOL]


def edited(**fields):
    return lambda text: json.dumps(json.loads(text) | {"sha256": None} | fields)


def having(knob, value):
    return edited(changes=[{"knob": "cmdline:skew_tick", "new": "1"}, {"knob": knob, "new": value}])


@pytest.mark.parametrize(
    ("edit", "said"),
    [
        (edited(architecture="sparc64"), "was made on sparc64, and this machine is"),
        (edited(kernel="5.15.0"), "proved on Linux 5.15.0, and the stock kernel is 6.1.0"),
        (lambda text: text[: len(text) // 2], "is damaged, or no tuning file: "),
        (lambda text: text.replace('"1"', '"0"'), "its checksum does not match"),
        (lambda text: "[" * 100_000, "is damaged"),
        (lambda text: text + " " * (1 << 20), "is larger than"),
        (lambda text: '{"version": 1, "trials": []}', "is not a tuning file"),
        (edited(version=2), "has format 2"),
        (edited(changes=[{"knob": "cmdline:a"}]), "changes.0.new"),
        (edited(changes=[]), "nothing to try"),
        (having("cmdline:mitigations", "off"), "cmdline:mitigations=off, which is not allowed"),
        (having("cmdline:init", "sh"), "cmdline:init=sh, which is not allowed"),
        (having("cmdline:a", "b init=/bin/sh"), "no plain boot parameter"),
        (having("sysctl:vm.dirty_writeback_centisecs", "0"), "it risks data"),
        (having("sysfs:../etc/passwd", "x"), "which is not allowed"),
        (having("CONFIG_STRICT_KERNEL_RWX", "n"), "security.trade"),
        (having("bios:turbo", "1"), "is no knob"),
    ],
)
def test_a_bad_file_gets_a_clear_message_and_changes_nothing(file, ctl, tmp_path, edit, said):
    def state():
        return {p: p.read_bytes() for p in tmp_path.glob("state/*") if p.is_file()}

    file.write_text(edit(file.read_text()))
    before = state()
    status, _, errors = ctl("try", "--tuning", file, "--yes")
    assert (status, state() == before) == (2, True)
    assert said in errors


@pytest.mark.parametrize(
    ("why", "options", "starts"),
    [
        ("it is on the keep list", [], False),
        ("it is on the keep list", ["--other-kernel"], False),
        (UNDONE, [], False),
        (UNDONE, ["--other-kernel"], True),
        (ALREADY, [], True),
    ],
)
def test_what_the_gate_forbids_stops_the_whole_file(file, ctl, monkeypatch, why, options, starts):
    def gate(store, settings, changes):
        left = store.trial(1).experiment.but(own=changes[:1])
        return left, [Refusal(change=changes[1], why=why)]

    requests = []
    monkeypatch.setattr(trying, "_check", gate)
    monkeypatch.setattr(trying, "_cost", lambda *_: [])
    monkeypatch.setattr(trying.control, "request", lambda _, request: requests.append(request))
    status, _, errors = ctl("try", "--tuning", file, *options)
    assert (status, len(requests), why in errors) == (0 if starts else 2, starts, True)


def test_no_damage_gives_other_changes(file):
    whole = file.read_bytes()

    @given(st.integers(0, len(whole) - 1), st.binary(max_size=2))
    def damage(place, other):
        file.write_bytes(whole[:place] + other + whole[place + 1 :])
        try:
            changes = portable.read(file, "6.1.0", SecuritySettings())
        except InputError:
            return
        assert [change.assignment for change in changes] == [PARAMETER, SYMBOL]

    damage()


def test_only_the_kernel_and_its_headers_are_taken_from_a_packaging(tmp_path, monkeypatch):
    monkeypatch.setattr("os.geteuid", lambda: 1000)
    release, cache = "6.1.7-tuned-0123456789ab", tmp_path / "cache"
    names = [f"linux-{p}_1_amd64.deb" for p in (f"image-{release}", f"headers-{release}")]
    others = [f"linux-image-{release}-dbg_1_amd64.deb", "linux-libc-dev_1_amd64.deb"]

    def make(arguments, wrapper):
        write_tree(cache, dict.fromkeys([*names, *others], arguments[0]))

    made = packages.make("deb", cache, [], Account(), make, tmp_path / "out")
    assert ([path.name for path in made], made[0].read_text()) == (names, "bindeb-pkg")
    assert list(cache.iterdir()) == []
