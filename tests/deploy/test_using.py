"""promote --now, verify, history and rollback --previous, on a fake board."""

import subprocess
from pathlib import Path

import pytest

from autoosd.change import Change
from autoosd.deploy import history, updates, verification
from autoosd.host import kernel
from autoosd.kexec import image
from autoosd.machine.reboot_policy import Blocker
from autoosd.settings import StockSettings
from autoosd.trial import control, this_machine
from tests.conftest import write_tree
from tests.deploy.machine import PARAMETER, SYMBOL, VALUE, Machine


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """The commands act on this fake."""
    machine = Machine(tmp_path / "state")
    machine.settings.champion.automatic, board = False, machine.board
    for place, value in {
        (this_machine, "board"): lambda settings: board.parts,
        (this_machine, "running"): board.running,
        (image, "stock_identity"): lambda settings: board.stock_identity,
        (kernel, "boot_id"): lambda: board.running().boot_id,
        (kernel, "command_line"): machine.command_line,
        (control, "require_served"): lambda state_dir, subject: None,
        (control, "start_following"): lambda state_dir: machine.start_follower(),
        (control, "request"): lambda state_dir, request: machine.start(request),
    }.items():
        monkeypatch.setattr(*place, value)
    monkeypatch.setattr("autoosd.machine.health_check.settled_snapshot", lambda _: board.snapshot())
    monkeypatch.setattr("autoosd.kexec.reboot.reboot_through_firmware", machine.reboot)
    return machine


def prove(machine, *assignments):
    machine.board.reset()
    machine.next_campaign(purpose="try", given=list(map(Change.parse, assignments)))
    machine.run()
    machine.begun = machine.board.running().boot_id


def fates(ctl):
    return {each["trial"]: each["state"] for each in ctl("history", "--json")[1]["champions"]}


def test_values_are_set_at_once_and_in_later_boots(machine, ctl):
    prove(machine, VALUE)
    before = machine.boots
    assert (ctl("promote", "--json")[1]["running"], machine.tuned) == (False, set())
    assert (ctl("promote", "--now", "--json")[1]["running"], fates(ctl)) == (True, {1: "running"})
    assert (machine.settle(), machine.boots, machine.board.timer) == (True, before, None)
    assert machine.tuned == {"vm.swappiness=10"}
    machine.reboot()
    assert (machine.promotion.failures, machine.settle(), len(machine.tuned)) == (0, True, 1)


@pytest.mark.parametrize("changes", [[VALUE], [VALUE, PARAMETER]])
def test_values_that_harm_the_machine_are_taken_back(machine, ctl, changes):
    prove(machine, *changes)
    before, machine.board.sick = machine.boots, lambda words: "vm.swappiness=10" in words
    status, out, _ = ctl("promote", "--now")
    assert (status, "link:eth0" in out, machine.tuned) == (1, True, set())
    assert (machine.settle(), machine.boots) == (True, before)


def test_a_champion_that_needs_a_jump_waits_for_the_reboot_policy(machine, ctl):
    prove(machine, VALUE, PARAMETER)
    before, machine.board.in_the_way = machine.boots, lambda: Blocker("users are logged in", True)
    assert "users are logged in" in ctl("promote", "--now")[1]
    assert (machine.settle(steps=5), machine.boots, len(machine.tuned)) == (False, before, 1)
    machine.board.in_the_way = lambda: None
    assert (machine.settle(), machine.board.promoted, len(machine.tuned)) == (True, True, 2)
    assert machine.board.hooks[-1] == "drain"
    assert ctl("promote", "--now", "--json")[1]["running"]
    assert (machine.settle(), machine.boots) == (True, before + 2)


def test_now_is_refused_for_a_state_that_the_units_do_not_serve(tmp_path, ctl, monkeypatch):
    prove(machine := Machine(tmp_path / "state"), VALUE)
    history.retire(machine.state_dir)
    monkeypatch.setattr(image, "stock_identity", lambda settings: "stock")
    monkeypatch.setattr(this_machine, "board", lambda settings: machine.board.parts)
    status, _, errors = ctl("promote", "--now")
    assert (status, "--state-dir" in errors, machine.promotion) == (1, True, None)


def test_rollback_walks_back_through_the_champions(machine, ctl):
    for changes in (
        [VALUE],
        [VALUE, SYMBOL],
        [VALUE, PARAMETER, "CONFIG_SCHEDSTATS=n", "CONFIG_PSI=n"],
    ):
        prove(machine, *changes)
        ctl("promote", "--approve")
    prove(machine, "cmdline:threadirqs")  # whose end deletes the kernels that are not needed
    machine.reboot()
    machine.settle()
    assert fates(ctl) == {1: "replaced", 2: "replaced", 3: "running"}
    assert ctl("rollback", "--previous", "--json")[1]["reboots"]
    assert (machine.settle(), machine.tuned) == (True, {"vm.swappiness=10", SYMBOL})
    assert fates(ctl) == {1: "replaced", 2: "running", 3: "rolled back"}
    ctl("rollback", "--previous")
    assert (machine.settle(), machine.tuned) == (True, {"vm.swappiness=10"})
    status, _, errors = ctl("rollback", "--previous")
    assert (status, "no earlier champion" in errors, machine.promotion.trial) == (1, True, 1)


def test_history_has_those_that_were_never_promoted_and_any_can_be(machine, ctl):
    assert ctl("history", "--json")[1] == {"champions": []}
    prove(machine, VALUE)
    prove(machine, VALUE, PARAMETER)
    assert fates(ctl) == {1: "superseded", 2: "champion"}
    machine.install("6.2.0")
    machine.reboot()
    assert ctl("promote", "--trial", 2, "--json")[1]["carrying"]
    machine.settings.updates.reboots = "never"
    assert (machine.settle(), len(machine.tuned), machine.promotion.stock) == (True, 2, "6.2.0")
    assert fates(ctl) == {1: "superseded", 2: "outdated", 3: "running"}
    assert "running: carried over from trial 2" in ctl("history")[1]


@pytest.mark.parametrize("damaged", ["history.json", "promotion.json", "carry.json"])
def test_no_damaged_file_bars_the_way_back_to_stock(machine, damaged):
    machine.settings.champion.automatic = True
    prove(machine, VALUE)
    (machine.state_dir / damaged).write_text("{")
    history.retire(machine.state_dir)
    assert (machine.promotion, machine.carry) == (None, None)


@pytest.fixture
def root(tmp_path):
    """The files of a boot that has entered trial 1."""
    texts = {
        "proc/cmdline": "ro skew-tick=1 noautogroup autoosd.champion=1",
        "proc/sys/kernel/osrelease": "built",
        "proc/sys/kernel/sched_autogroup_enabled": "0",
        "proc/sys/vm/swappiness": "10\n",
    }
    write_tree(tmp_path / "root", texts)
    return tmp_path / "root"


TUNED = {
    "run/tuned/tuned.pid": "1",
    "etc/tuned/active_profile": "mine",
    "etc/tuned/mine/tuned.conf": "[sysctl]\nvm.swappiness=30\n",
}


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        ({}, {}),
        ({"proc/sys/vm/swappiness": "30"}, {"vm.swappiness": ("overridden", "30", "a program")}),
        (
            {"proc/sys/vm/swappiness": "30", **TUNED},
            {"vm.swappiness": ("overridden", "30", "tuned's profile mine")},
        ),
        (
            {"proc/sys/vm/swappiness": "1", "etc/sysctl.d/a.conf": "vm.swappiness=10"},
            {"vm.swappiness": ("overridden", "1", "a program")},
        ),
        (
            {"proc/sys/kernel/sched_autogroup_enabled": "1"},
            {"noautogroup": ("overridden", "1", "a program")},
        ),
        (
            {"proc/cmdline": "ro skew_tick=0", "proc/sys/kernel/osrelease": "6.1.0"},
            dict.fromkeys(["skew_tick", "noautogroup", SYMBOL[:-2]], ("not applied", "", "")),
        ),
    ],
)
def test_verify_names_what_is_not_in_effect_and_who_did_it(machine, root, texts, expected):
    machine.settings.champion.automatic = True
    prove(machine, VALUE, PARAMETER, "cmdline:noautogroup", SYMBOL)
    promotion = machine.promotion
    promotion.kernel.release = "built"
    write_tree(root, texts)
    findings = verification.verify(promotion, root)
    found = {f.knob.split(":")[-1]: f for f in findings if f.state != "in effect"}
    assert (len(findings), found.keys()) == (4, expected.keys())
    for name, (state, value, by) in expected.items():
        assert (found[name].state, found[name].found, found[name].by[: len(by)]) == (
            state,
            value,
            by,
        )


def test_the_command_and_the_metrics_show_drift(machine, ctl, root, monkeypatch):
    assert "no champion is promoted" in ctl("verify")[2]
    prove(machine, VALUE)
    ctl("promote")
    verify = verification.verify
    monkeypatch.setattr(verification, "verify", lambda promotion, *_: verify(promotion, root))
    for value, status in (("10", 0), ("60", 1)):
        write_tree(root, {"proc/sys/vm/swappiness": value})
        assert ctl("verify")[0] == status
        metrics = ctl("metrics")[1]
        assert f'autoosd_change_in_effect{{knob="sysctl:vm.swappiness"}} {1 - status}.0' in metrics
        assert f"autoosd_changes_overridden {status}.0" in metrics
    assert "overridden  60" in ctl("verify")[1]
    assert "--now` applies" in ctl("verify")[1]
    write_tree(root, TUNED)
    assert "remove that one" in ctl("verify")[1]
    assert "vm.swappiness is 60, and not 10; set by" in ctl("status")[1]
    monkeypatch.setattr(updates, "installed_update", lambda *_: "6.2.0")
    assert "Linux 6.2.0 is installed, and a boot into it drops" in ctl("status")[1]
    assert "autoosd_kernel_update_pending 1.0" in ctl("metrics")[1]


@pytest.mark.parametrize(
    ("name", "update"),
    [
        ("boot/vmlinuz-6.1.0-10-amd64", "6.1.0-10-amd64"),
        ("lib/modules/6.12.3-200.fc41.x86_64/vmlinuz", "6.12.3-200.fc41.x86_64"),
        ("boot/vmlinuz-6.1.0-9-amd64", "6.1.0-9-amd64"),
        ("boot/vmlinuz-6.1.0-8-amd64", None),
        ("boot/vmlinuz-6.1.0-9-amd64.old", None),
        ("boot/vmlinuz-0-rescue-99abc", None),
    ],
)
def test_an_installed_update_is_told_from_other_kernels(tmp_path, name, update):
    write_tree(tmp_path, {"boot/vmlinuz-6.1.0-9-amd64": "old"})
    stock = "6.1.0-9-amd64 #1" + image.file_stamp(tmp_path / "boot/vmlinuz-6.1.0-9-amd64")
    assert updates.installed_update(stock, StockSettings(), tmp_path) is None
    write_tree(
        tmp_path,
        {name: "another", "lib/modules/6.1.0-10-amd64/a": "", "lib/modules/6.1.0-8-amd64/a": ""},
    )
    assert updates.installed_update(stock, StockSettings(), tmp_path) == update


@pytest.mark.parametrize(("verb", "queued"), [("6.2.0", True), ("add", True), ("remove", False)])
def test_the_hook_queues_and_is_silent_and_never_fails(tmp_path, verb, queued):
    hook = (Path(__file__).parents[2] / "systemd/autoosd.kernel-hook").read_text()
    hook = hook.replace("/run/", f"{tmp_path}/run/").replace("/var/", f"{tmp_path}/var/")
    texts = {"run/systemd/system/a": "", "var/lib/autoosd/promotion.json": "", "hook": hook}
    write_tree(tmp_path, texts | {"bin/systemctl": "#!/bin/sh\necho no; echo no >&2; exit 1"})
    (tmp_path / "bin/systemctl").chmod(0o755)
    environment = {"PATH": f"{tmp_path}/bin:/usr/bin:/bin"}
    done = subprocess.run(
        ["sh", "-e", tmp_path / "hook", verb], env=environment, capture_output=True
    )
    assert (done.returncode, done.stdout, done.stderr) == (0, b"", b"")
    assert (tmp_path / updates.QUEUED.relative_to("/")).exists() == queued
