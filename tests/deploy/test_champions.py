"""Who is champion, what a champion may not take away, and how long a result lasts."""

import json

import pytest

from autoosd.change import Change
from autoosd.deploy import record
from autoosd.deploy.champions import Champions
from autoosd.knobs.constraints import Constraints
from autoosd.settings import SecuritySettings
from tests.conftest import write_tree
from tests.fakes import World

BUILT = "CONFIG_SCHEDSTATS=n"
OOMD = {"psi": "systemd-oomd is installed"}


@pytest.fixture
def world(tmp_path):
    world = World(tmp_path / "state")
    world.board.speed = lambda words: (
        1
        + sum(
            gain
            for word, gain in {"psi=0": 0.05, BUILT: 0.1, "mitigations=off": 0.3, "a": 0.03}.items()
            if word in words
        )
    )
    return world


def trying(world, *assignments, purpose="try", **facts):
    given = [Change.parse(assignment) for assignment in assignments]
    world.next_campaign(purpose=purpose, given=given, **facts)
    campaign, trials = world.run()
    return campaign, [trial for trial in trials if trial.experiment.campaign == campaign.id]


def champion(world):
    with world.store() as store:
        return Champions(store, world.settings).champion()


def notices(world):
    return " ".join(path.read_text() for path in world.state_dir.glob("notices/*.json"))


def test_every_command_follows_a_tightened_policy(world, ctl, tmp_path):
    trying(world, "cmdline:psi=0")
    world.settings.security = SecuritySettings(policy="trade", trade=["mitigations"])
    trying(world, "cmdline:mitigations=off")

    def answers():
        ctl("report", "--out", tmp_path / "report.html")
        results = json.loads(ctl("export", "--format", "json")[1])
        return (
            ctl("status", "--json")[1]["champion"]["id"],
            results["campaign"]["champion"],
            ctl("export", "--format", "cmdline")[1].strip(),
            'autoosd_champion_ratio{bound="estimate"} 1.0' in ctl("metrics")[1],
            "It lowers defences" in (tmp_path / "report.html").read_text(),
        )

    assert answers() == (1, 1, "psi=0", True, False)
    (passed_over,) = ctl("status", "--json")[1]["not_champion"]
    assert (passed_over["trial"], "it lowers cmdline:mitigations" in passed_over["why"]) == (
        2,
        True,
    )
    ctl.settings.write_text('[security]\npolicy = "trade"\ntrade = ["mitigations"]\n')
    assert answers() == (2, 2, "mitigations=off", False, True)


def test_a_champion_and_its_kernel_outlive_later_campaigns_until_it_is_beaten(world):
    best = world.run()[1][1]
    trying(world, "cmdline:a")
    trying(world, "cmdline:a", benchmark_id="another benchmark")
    assert list(world.board.kernels.values()) == [best.kernels["candidate"]]
    with world.store() as store:
        assert Champions(store, world.settings).champion(store.campaign(2)) == best
    (better,) = trying(world, "cmdline:a", "cmdline:psi=0", BUILT)[1]
    assert champion(world) == better


def test_no_result_from_before_a_kernel_update_is_champion(world):
    world.run()
    world.board.stock_identity = "updated"
    trying(world, "cmdline:nothing", stock_identity="updated")
    assert (champion(world), world.board.kernels) == (None, {})


def test_status_says_which_guard_has_kept_a_gain_from_the_crown(world, ctl):
    world.settings.bench.guards = {"p99": 10}
    world.board.latency = lambda words: 9 if "psi=0" in words else 5
    trying(world, "cmdline:psi=0")
    assert "trial 1: p99 went from 5 to 9, past its 10%" in ctl("status")[1]


@pytest.mark.parametrize("purpose", ["try", "reprove", "sample"])
@pytest.mark.parametrize(
    ("assignment", "facts", "why"),
    [
        ("cmdline:psi=0", {"in_use": OOMD}, "systemd-oomd is installed"),
        ("CONFIG_PSI=n", {"in_use": OOMD}, "systemd-oomd is installed"),
        ("sysctl:vm.numa_stat=0", {"administered": {"sysctl:vm.numa_stat": "tuned"}}, "in tuned"),
        ("cmdline:skew-tick=1", {"cmdline": "skew_tick=0"}, "command line"),
        ("CONFIG_PSI=n", {"cmdline": "psi=1"}, "command line"),
        ("cmdline:noautogroup", {"administered": {"sysctl:kernel.sched_*": "x.conf"}}, "in x.conf"),
    ],
)
def test_the_gate_refuses_it_whoever_asks(world, purpose, assignment, facts, why):
    world.board.in_use = facts.get("in_use", {})
    world.board.administered = facts.get("administered", {})
    campaign, trials = trying(
        world, assignment, purpose=purpose, cmdline=facts.get("cmdline", "ro")
    )
    assert (trials, why in campaign.search.refused[0].why) == ([], True)


def test_the_user_may_give_up_a_feature_that_is_in_use(world):
    world.board.in_use, world.settings.champion.give_up = OOMD, ["psi"]
    (trial,) = trying(world, "cmdline:psi=0")[1]
    assert (champion(world), trial.experiment.costs.features) == (trial, ["psi"])


@pytest.mark.parametrize("noticed", ["at boot", "while it runs"])
def test_software_that_is_installed_later_drops_the_champion(world, noticed):
    world.settings.champion.automatic = True
    trying(world, "cmdline:psi=0")
    world.boot_champion()
    with world.store() as store:
        world.keeper(store).review(" ".join(["ro", *world.board.words]))
        assert not record.stored(world.state_dir).load().dropped
        world.board.in_use = OOMD
        if noticed == "while it runs":
            world.keeper(store).review(" ".join(["ro", *world.board.words]))
            assert "systemd-oomd is installed; it runs until the next reboot" in notices(world)
            world.board.in_use = {}
    world.boot_champion()
    assert world.board.running().on_stock
    assert "systemd-oomd is installed" in notices(world)


def test_a_later_setting_drops_the_champion_unless_it_is_the_champions_own(world, tmp_path):
    world.settings.champion.automatic = True
    world.board.speed = lambda words: 1.1 if "vm.swappiness=10" in words else 1
    trying(world, "sysctl:vm.swappiness=10")
    world.board.constraints = lambda *stock: Constraints.find(*stock, tmp_path / "root")
    for value, entered in ((10, True), (60, False)):
        write_tree(tmp_path / "root", {"etc/sysctl.d/90-mine.conf": f"vm.swappiness = {value}\n"})
        world.boot_champion()
        assert bool(world.board.values) == entered
    assert "override a setting in /etc/sysctl.d/90-mine.conf" in notices(world)


@pytest.mark.parametrize(("forgo", "entered"), [([], False), (["zfs"], True)])
def test_a_later_module_from_akmods_drops_a_built_champion(world, tmp_path, forgo, entered):
    world.settings.champion.automatic, world.settings.build.forgo = True, forgo
    world.run()
    write_tree(tmp_path / "root", {"lib/modules/6.1.0/extra/zfs.ko.xz": ""})
    world.board.constraints = lambda *stock: Constraints.find(*stock, tmp_path / "root")
    world.boot_champion()
    assert world.board.promoted == entered != ("lacks zfs" in notices(world))


def test_no_other_boot_parameters_value_is_stored(tmp_path):
    found = Constraints.find("psi=1 netroot=iscsi:user:secret@host", "6.1.0", tmp_path)
    assert (found.assignments, "secret" in found.dump_json()) == (["cmdline:psi=1"], False)


@pytest.mark.parametrize(
    ("assignment", "why"),
    [
        ("cmdline:cgroup.memory=nokmem", "it lowers cmdline:cgroup.memory"),
        ("CONFIG_SLUB_DEBUG=n", "it lowers CONFIG_SLUB_DEBUG"),
        ("CONFIG_FUNCTION_TRACER=n", "it lowers CONFIG_FUNCTION_TRACER"),
        (BUILT, "lacks most of stock's modules and BTF; `autoosctl promote` completes it"),
        ("cmdline:skew_tick=1", ""),
    ],
)
def test_a_promotion_of_format_1_is_judged_by_todays_rules(world, assignment, why):
    old = {"version": 1, "trial": 3, "ratio": 1.1, "stock": "stock", "needs": {}, "defences": []}
    old |= {"kernel": world.board.stock.dump(), "changes": [Change.parse(assignment, "y").dump()]}
    (world.state_dir / "promotion.json").write_text(json.dumps(old))
    world.boot_champion()
    assert world.board.promoted == (not why)
    assert why in notices(world)
