"""The keep rules that look at the hardware, and what the catalog makes of a profile."""

from dataclasses import replace

import pytest

from autoosd.agent.advisor import Judge
from autoosd.agent.catalog_advisor import CatalogAdvisor
from autoosd.build.kconfig.tree import Menu
from autoosd.change import Change
from autoosd.deploy import tuning
from autoosd.experiment import Costs, Experiment, Result
from autoosd.host import topology
from autoosd.host.topology import Topology
from autoosd.knobs import space, tunables
from autoosd.knobs.constraints import Constraints
from autoosd.machine.profile import HotSymbol, WorkloadProfile
from autoosd.machine.survey import Survey
from autoosd.search import proposal
from autoosd.settings import Settings
from tests.agent.test_advisors import context_in, option
from tests.conftest import write_tree
from tests.knobs import machine

LARGE = {"CONFIG_MAXSMP": "y", "CONFIG_NR_CPUS": "8192", "CONFIG_NUMA": "y"}


class Kconfig:
    """As on x86-64: MAXSMP forces NR_CPUS, and without it a number past 512 falls back to 64."""

    def tree(self, config):
        return Menu(title="Linux")

    def resolve(self, config):
        if config["CONFIG_MAXSMP"] == "y":
            return config | {"CONFIG_NR_CPUS": "8192"}
        return config | ({"CONFIG_NR_CPUS": "64"} if int(config["CONFIG_NR_CPUS"]) > 512 else {})


def context(processors, nodes):
    constraints = Constraints(topology=Topology(processors=processors, nodes=nodes))
    return proposal.new_context(Settings(), LARGE, Kconfig(), {}, constraints=constraints)


def admitted(here, *assignments):
    found = proposal.candidate(here, [Change.parse(f"CONFIG_{text}") for text in assignments])
    return [change.setting.removeprefix("CONFIG_") for change in found.changes]


@pytest.mark.parametrize(
    ("processors", "nodes", "asked", "expected"),
    [
        (4, 1, "MAXSMP=n NR_CPUS=4 NUMA=n", "MAXSMP=n NR_CPUS=4 NUMA=n"),
        (4, 2, "NUMA=n", ""),
        (8, 1, "MAXSMP=n NR_CPUS=4", "MAXSMP=n NR_CPUS=64"),
        (96, 1, "MAXSMP=n", ""),
        (96, 1, "MAXSMP=n NR_CPUS=96", "MAXSMP=n NR_CPUS=96"),
        (0, 0, "MAXSMP=n NR_CPUS=4 NUMA=n", ""),
    ],
)
def test_a_kernel_shrinks_as_far_as_known_hardware_allows(processors, nodes, asked, expected):
    assert admitted(context(processors, nodes), *asked.split()) == expected.split()


def test_processors_that_could_be_plugged_in_count(tmp_path):
    files = {"cpu/possible": "0-127\n", "cpu/online": "0-3\n", "node/possible": "0,2\n"}
    write_tree(tmp_path / "sys/devices/system", files)
    found = topology.read(tmp_path)
    assert (found.processors, found.nodes) == (128, 3)


@pytest.mark.parametrize(
    "grown", [Topology(processors=8, nodes=1), Topology(processors=4, nodes=2)]
)
def test_a_champion_is_ruled_out_on_a_machine_that_has_grown(grown):
    changes = [Change.parse("CONFIG_NR_CPUS=4"), Change.parse("CONFIG_NUMA=n")]

    def objection(found):
        return tuning.objection(changes, Costs(), Settings(), Constraints(topology=found))

    assert objection(Topology(processors=4, nodes=1)) is None
    assert "the machine" in objection(grown).cause


@pytest.mark.parametrize(("nodes", "numa"), [(1, ["CONFIG_NUMA=n"]), (2, [])])
def test_the_catalog_sizes_the_kernel_in_its_first_build(nodes, numa):
    symbols = [c.setting for c in CatalogAdvisor().advise(context(1, nodes)).changes if c.is_symbol]
    assert symbols == ["CONFIG_MAXSMP=n", "CONFIG_NR_CPUS=2", *numa]


def with_profile(suite="workload", **figures):
    values = {name: "7" for name in tunables.table() if name.startswith("sysctl:")}
    here = proposal.new_context(Settings(), {}, None, {})
    survey = Survey(profile=WorkloadProfile(seconds=5, **figures))
    return replace(here, runtime=values, stages=["sysctl"], survey=survey, judge=Judge(suite))


def advised(here):
    return {change.name for change in CatalogAdvisor().advise(here).changes}


@pytest.mark.parametrize(
    ("figures", "knob"),
    [
        ({"rates": {"squeezes": 40}}, "net.core.netdev_budget"),
        ({"rates": {"reclaim_stalls": 3}}, "vm.watermark_scale_factor"),
        (
            {"symbols": [HotSymbol(name="tcp_get_metrics", share=0.02)]},
            "net.ipv4.tcp_no_metrics_save",
        ),
    ],
)
def test_the_catalog_takes_first_what_the_profile_calls_for(figures, knob):
    assert knob not in advised(with_profile())
    assert knob in advised(with_profile(**figures))


def test_only_the_users_own_workload_says_what_sort_it_is():
    def serves_the_network(here):
        here = replace(here, runtime={k: v for k, v in here.runtime.items() if ":net." in k})
        return bool(advised(here))

    assert serves_the_network(with_profile(rates={"segments": 9000}))
    assert not serves_the_network(with_profile("quick", rates={"segments": 9000}))


@pytest.mark.parametrize(
    ("switches", "objective", "is_offered"),
    [(5000, "throughput", True), (5000, "low latency", False), (50, "throughput", False)],
)
def test_longer_slices_are_for_throughput_with_many_switches(switches, objective, is_offered):
    here = with_profile(rates={"switches": switches})
    here = replace(here, objective=objective, runtime={"sched:base_slice_ns": "3000000"})
    assert advised(here) == ({"base_slice_ns"} if is_offered else set())


@pytest.mark.parametrize(("switches", "is_removed"), [(5000, False), (50, True)])
def test_the_schedulers_values_stay_for_a_workload_with_many_switches(switches, is_removed):
    tree = Menu(title="", options=[option("SCHED_DEBUG")])
    survey = with_profile(rates={"switches": switches}).survey
    here = replace(context_in(tree), survey=survey, judge=Judge("workload"))
    assert (
        "CONFIG_SCHED_DEBUG" in {c.knob for c in CatalogAdvisor().advise(here).changes}
    ) == is_removed


def test_the_catalog_sweeps_what_suits_the_profile_once(tmp_path, monkeypatch):
    values, domains = space.read(machine.make(tmp_path, monkeypatch))
    rules = proposal.new_context(Settings(), {}, None, {}, domains=domains).rules
    here = replace(with_profile(rates={"packets": 9000}), runtime=values, rules=rules)
    here = replace(here, passed_over={"sysctl:net.core.busy_poll=50"})
    assert CatalogAdvisor().advise(here).plans == []
    (plan,) = CatalogAdvisor().advise(later := replace(here, first=False)).plans
    assert [sweep.knob.rpartition("/")[2] for sweep in plan.sweeps] == [
        "sysctl:net.core.busy_poll",
        "rps_cpus",
    ]
    swept = Result(experiment=Experiment(advisor="catalog", own=[], sweeps=plan.sweeps))
    assert CatalogAdvisor().advise(replace(later, results=[swept])).plans == []
    assert CatalogAdvisor().advise(replace(later, judge=Judge("quick"))).plans == []
