"""What the fake board and the real one must both do. The real one works on scratch directories."""

import functools
import inspect
import os
from pathlib import Path
from types import SimpleNamespace
from typing import get_type_hints

import pytest

from autoosd.build import bundle
from autoosd.build.builder import Builder
from autoosd.build.kconfig import config as configs
from autoosd.build.kernels import Kernels
from autoosd.change import Change
from autoosd.errors import KernelError
from autoosd.host import installation, kernel, process
from autoosd.knobs import space
from autoosd.machine import health, reboot_policy
from autoosd.machine.reboot_policy import Blocker
from autoosd.settings import Settings
from autoosd.trial import evidence, this_machine
from autoosd.trial.board import Board
from autoosd.trial.records import Boot
from autoosd.watchdog import guard
from tests.conftest import spec, write_tree
from tests.fakes import FakeBoard, FakeBuilder, scratch_values

PROTOCOLS = get_type_hints(Board)


@pytest.fixture(params=["fake", "real"])
def fake(request):
    """The fake board, or None for the real one."""
    return FakeBoard() if request.param == "fake" else None


def mismatches(protocol, part):
    """Returns the protocol's methods that the part lacks, or declares in another way."""

    def declared(function):
        hints = get_type_hints(function)
        if hasattr(function, "__wrapped__"):  # by contextmanager
            hints["return"] = get_type_hints(protocol.guard_values)["return"]
        return hints, [(p.name, p.kind) for p in inspect.signature(function).parameters.values()]

    def defaults(function):
        parameters = inspect.signature(function).parameters.values()
        return {p.name: p.default for p in parameters if p.default is not p.empty}.items()

    methods = inspect.getmembers(protocol, inspect.isfunction)
    return [
        name
        for name, wanted in methods
        if not name.startswith("_")
        and not (
            (own := getattr(type(part), name, None))
            and declared(own) == declared(wanted)
            and defaults(own) >= defaults(wanted)
        )
    ]


def test_each_part_has_the_signatures_of_its_protocol(fake):
    board = fake.parts if fake else this_machine.board(Settings())
    found = {name: mismatches(PROTOCOLS[name], getattr(board, name)) for name in PROTOCOLS}
    assert found == {name: [] for name in PROTOCOLS}


def test_the_fake_builder_has_the_signatures_of_a_builder():
    assert mismatches(Builder, FakeBuilder()) == []


def test_a_signature_that_has_drifted_is_noticed():
    class Drifted:
        def blocker(self, reboots: bool) -> Blocker | None: ...

        def drain(self, seconds: float) -> None: ...

    assert mismatches(PROTOCOLS["policy"], Drifted()) == ["blocker", "drain", "restore"]


FIRST, SECOND = (spec({"CONFIG_MODULES": "y", "CONFIG_HZ": hz}) for hz in ("100", "1000"))


@pytest.fixture
def kernels(fake, tmp_path, monkeypatch):
    """The `part`, with ways to `install` some modules of a kernel, and to `boot` one."""

    def pack(spec, modules):
        folder, release = tmp_path / "built", f"6.1.7-{bundle.FLAVOUR}-{spec.key[:12]}"
        folder /= "-".join([spec.key, *(modules or ["all"])])
        texts = {f"modules/{name}.ko": name for name in modules or ["nic", "tape"]}
        write_tree(folder, texts | {"config": configs.render(spec.config), "image": release})
        parts = (folder / name for name in ("config", "image", "modules"))
        bundle.pack(folder / "bundle.tar", release, *parts, modules)
        return folder / "bundle.tar"

    def install(spec, modules, needed=()):
        archive = FakeBuilder().build(spec.config, None, modules) if fake else pack(spec, modules)
        return part.install(archive, spec, needed, with_initrd=False)

    def boot(built):
        if fake:
            fake.kernel = built
        monkeypatch.setattr(kernel, "release", lambda: built.release)

    (tmp_path / "lib/modules").mkdir(parents=True)
    monkeypatch.setattr(process, "run", lambda argv, **options: "")  # depmod
    monkeypatch.setattr(installation, "has_selinux", lambda: False)
    monkeypatch.setattr(os, "sync", lambda: None)
    part = fake or Kernels(tmp_path / "cache", tmp_path / "lib/modules")
    return SimpleNamespace(part=part, install=install, boot=boot)


def test_a_kernel_is_found_only_with_the_modules_that_it_was_built_for(kernels):
    find = kernels.part.find
    assert find(FIRST, []) is None
    built = kernels.install(FIRST, ["nic"])
    assert find(FIRST, []) == find(FIRST, ["nic"]) == built
    assert find(FIRST, ["nic", "tape"]) is find(FIRST, None) is find(SECOND, []) is None


def test_an_installed_kernel_gains_modules_and_stays_the_same(kernels):
    find, built = kernels.part.find, kernels.install(FIRST, ["nic"])
    assert kernels.install(FIRST, ["tape"]) == find(FIRST, ["nic", "tape"]) == built
    assert find(FIRST, None) is None
    assert kernels.install(FIRST, None) == find(FIRST, None) == built
    assert kernels.install(FIRST, ["nic"]) == find(FIRST, None) == built


def test_a_kernel_without_a_module_in_use_is_not_installed(kernels):
    with pytest.raises(KernelError, match="tape"):
        kernels.install(FIRST, ["nic"], needed=["nic", "tape"])
    assert kernels.part.find(FIRST, []) is None


def test_only_the_kept_kernels_and_the_running_one_stay(kernels):
    part, first, second = kernels.part, kernels.install(FIRST, None), kernels.install(SECOND, None)
    kernels.boot(first)
    part.remove_all_but([second])
    assert (part.find(FIRST, None), part.find(SECOND, None)) == (first, second)
    part.remove_all_but([])
    assert (part.find(FIRST, None), part.find(SECOND, None)) == (first, None)
    kernels.install(SECOND, ["nic"])
    assert part.find(SECOND, None) is None


OLD = {"sysctl:vm.numa_stat": "1", "sysctl:vm.stat_interval": "1"}
STAT, INTERVAL = Change.parse("sysctl:vm.numa_stat=0"), Change.parse("sysctl:vm.stat_interval=10")
REFUSED = Change.parse("sysctl:vm.stat_interval=[x]")  # a file reads back without the brackets


@pytest.fixture
def values(fake, tmp_path, monkeypatch):
    """The `part`, and its `state`: the settings that differ from stock's, and the timer."""
    if fake:
        fake.runtime, fake.refuses = OLD, REFUSED.setting.__eq__
        fake.ignores = lambda setting, words: "absent" in setting
        return SimpleNamespace(
            part=fake,
            state=lambda: (fake.values, fake.timer),
            expects_champion=lambda: fake.expects_champion,
        )
    write_tree(tmp_path / "proc/sys/vm", {"numa_stat": "1\n", "stat_interval": "1\n"})
    part, timers = scratch_values(monkeypatch, tmp_path)

    def state():
        now = sorted(space.read(tmp_path).values.items() - OLD.items())
        return [Change(knob=knob, new=new).setting for knob, new in now], next(iter(timers), None)

    return SimpleNamespace(
        part=part, state=state, expects_champion=(tmp_path / "run/champion").exists
    )


def test_values_have_a_timer_until_they_are_kept_and_can_be_restored_after_that(values):
    assert values.part.set_values([STAT, INTERVAL], 60) == []
    assert values.state() == ([STAT.setting, INTERVAL.setting], 60)
    values.part.keep_values()
    assert values.state() == ([STAT.setting, INTERVAL.setting], None)
    for _ in range(2):
        values.part.restore_values()
        assert values.state() == ([], None)


def test_new_values_take_the_place_of_the_last(values):
    values.part.set_values([STAT], 60)
    values.part.set_values([INTERVAL], None)
    assert values.state() == ([INTERVAL.setting], None)


def test_values_without_an_effect_are_returned_and_need_no_timer(values):
    inert = [Change.parse("sysctl:vm.absent=1"), STAT.but(new="1")]
    assert values.part.set_values(inert, 60) == inert
    assert values.state() == ([], None)


def test_a_refused_value_leaves_the_earlier_ones_with_their_timer(values):
    with pytest.raises(KernelError, match="stat_interval"):
        values.part.set_values([STAT, REFUSED], 60)
    assert values.state() == ([STAT.setting], 60)
    values.part.restore_values()
    assert values.state() == ([], None)


def test_a_champion_is_expected_only_once_that_was_asked_for(values):
    assert not values.expects_champion()
    values.part.expect_champion()
    assert values.expects_champion()


@pytest.fixture
def logs(fake, tmp_path, monkeypatch):
    """The `part`, with ways to have a boot `panic`, `lapse`, or get an unknown parameter."""
    if fake:

        def boot_with(word):
            fake._boot(fake.stock, ["quiet", word])
            fake.ignores = lambda setting, words: setting == word

        return SimpleNamespace(
            part=fake,
            panic=lambda text: fake.pstore.update({str(len(fake.pstore)): text}),
            lapse=lambda: setattr(fake, "lapsed", True),
            boot_with=boot_with,
        )
    journal, kmsg = [], ["Booting"]
    monkeypatch.setattr(evidence, "PSTORE", [tmp_path])
    monkeypatch.setattr(evidence, "devices", lambda: [SimpleNamespace(caused_last_reset=True)])
    monkeypatch.setattr(evidence, "_entries", lambda n, *keys: [{} for x in journal if x in keys])
    monkeypatch.setattr(health, "kernel_log", lambda: kmsg)
    unknown = 'Unknown kernel command line parameters "{}", will be passed to user space.'
    return SimpleNamespace(
        part=this_machine.board(Settings()).logs,
        panic=lambda text: (tmp_path / f"dmesg-{len(list(tmp_path.iterdir()))}").write_text(text),
        lapse=lambda: journal.append(f"MESSAGE={guard.LAPSE}"),
        boot_with=lambda word: kmsg.append(unknown.format(word)),
    )


BOOT = Boot(role="candidate", nonce="n", origin="old", jumped_at=0)


@pytest.mark.parametrize("was_reset", [False, True])
def test_evidence_says_how_far_a_boot_got_and_whether_the_watchdog_ended_it(logs, was_reset):
    boots = (BOOT.but(phase=phase) for phase in ("jumping", "checking", "measuring"))
    found = [logs.part.evidence(boot, was_reset) for boot in boots]
    assert [left.reached for left in found] == ["jump", "health", "measurement"]
    assert {(left.watchdog_bit, left.lease_lapsed) for left in found} == {(was_reset, False)}


def test_evidence_has_only_what_pstore_has_gained_since_the_jump(logs):
    assert logs.part.pstore_marks() == []
    logs.panic("Kernel panic - not syncing: last year")
    boot = BOOT.but(old_pstore=logs.part.pstore_marks())
    logs.panic("Kernel panic - not syncing: today")
    assert logs.part.evidence(boot, True).pstore == ["Kernel panic - not syncing: today"]


def test_a_missed_deadline_is_told_from_a_reset(logs):
    boot = BOOT.but(phase="measuring", boot_id="new")
    assert not logs.part.missed_deadline("new")
    logs.lapse()
    assert logs.part.missed_deadline("new")
    assert [logs.part.evidence(boot, reset).lease_lapsed for reset in (False, True)] == [
        False,
        True,
    ]


def test_the_parameters_that_the_kernel_does_not_know(logs):
    assert logs.part.unknown_parameters() == set()
    logs.boot_with("prempt=none")
    assert logs.part.unknown_parameters() == {"prempt=none"}


@pytest.fixture
def policy(fake, tmp_path, monkeypatch):
    """The `part`, the `hooks` that have run, and a way to `block` with one of the checks."""
    if fake:

        def block(check):
            fake.in_the_way = lambda: Blocker(check, any_reboot=True)
            fake.blocks_only_reboots = check in ("users", "inhibitors")

        return SimpleNamespace(part=fake, hooks=lambda: fake.hooks, block=block)

    def stand_in(check, why=None):
        def answer():
            return why

        answer.__name__ = check
        monkeypatch.setattr(reboot_policy, check, answer)

    for check in ("users", "packages", "inhibitors", "battery"):
        stand_in(check)
    for kind in ("drain", "restore"):
        write_tree(tmp_path, {"ran": "", f"{kind}.d/a": f"#!/bin/sh\necho {kind} >>{tmp_path}/ran"})
        Path(tmp_path, f"{kind}.d/a").chmod(0o755)
    hooks = functools.partial(reboot_policy.run_hooks, directory=tmp_path)
    monkeypatch.setattr(reboot_policy, "run_hooks", hooks)
    return SimpleNamespace(
        part=this_machine.board(Settings()).policy,
        hooks=lambda: (tmp_path / "ran").read_text().split(),
        block=lambda check: stand_in(check, why=check),
    )


@pytest.mark.parametrize(("check", "blocks_values"), [("users", False), ("packages", True)])
def test_a_blocker_of_reboots_may_let_runtime_values_be_tried(policy, check, blocks_values):
    assert policy.part.blocker() is None
    policy.block(check)
    assert policy.part.blocker() == Blocker(check, any_reboot=True)
    assert bool(policy.part.blocker(reboots=False)) == blocks_values


def test_draining_and_restoring_run_their_hooks(policy):
    policy.part.drain()
    assert policy.hooks() == ["drain"]
    policy.part.restore()
    assert policy.hooks() == ["drain", "restore"]
