"""The compiler's options, from the processors' features to the gate and the export."""

import platform

import pytest

from autoosd.agent.catalog_advisor import CatalogAdvisor
from autoosd.build import bundle, flags
from autoosd.build.kconfig import config as configs
from autoosd.change import Change
from autoosd.deploy.tuning import objection
from autoosd.experiment import Costs
from autoosd.host import isa
from autoosd.host.topology import Topology
from autoosd.knobs.constraints import Constraints
from autoosd.knobs.kinds import kind_of
from autoosd.search import proposal
from autoosd.settings import Settings
from tests.conftest import quietly, write_tree

V2 = "flags\t\t: fpu cx16 lahf_lm popcnt pni sse4_1 sse4_2 ssse3"
V3 = f"{V2} abm avx avx2 bmi1 bmi2 f16c fma movbe xsave"
BOTH = ["x86-64-v3", "x86-64-v2"]
on_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="it asks this host's GCC")


def machine(*names):
    return Topology(processors=2, nodes=1, instruction_sets=list(names))


def context(builder, topology):
    base = builder.resolve({"CONFIG_MODULES": "y"})
    constraints = Constraints(topology=topology)
    return proposal.new_context(Settings(), base, builder, {}, constraints=constraints)


@pytest.mark.parametrize(
    ("cpuinfo", "names"),
    [
        (f"{V3}\nvmx flags\t: ept\n\n{V3}\n", BOTH),
        (f"{V3}\n\n{V2}\n", BOTH[1:]),
        ("flags\t\t: fpu cx16 pni\n", []),
        ("isa\t\t: rv64imafdc_zicsr_zba_zbb\nhart isa\t: rv64imafdc_zba_zbb_zbs\n", ["zba_zbb"]),
        ("isa\t\t: rv64imafdcv_zba_zbb_zbc_zbs_sstc\n", ["zba_zbb_zbs", "zba_zbb"]),
        ("Features\t: fp asimd atomics\n", []),
    ],
)
def test_only_what_every_processor_has_counts(tmp_path, cpuinfo, names):
    write_tree(tmp_path, {"proc/cpuinfo": cpuinfo})
    assert isa.read(tmp_path) == names
    assert set(names) <= flags.INSTRUCTION_SETS.keys()


@on_x86
def test_a_class_gets_the_largest_set_that_suits_every_board(builder):
    found = proposal.propose(CatalogAdvisor(), context(builder, machine(*BOTH) | machine(BOTH[1])))
    assert found.config[flags.MARCH] == "x86-64-v2"
    unknown = proposal.propose(CatalogAdvisor(), context(builder, machine(*BOTH) | Topology()))
    assert flags.MARCH not in unknown.config


@on_x86
@pytest.mark.parametrize(
    ("assignment", "why"),
    [
        ("compiler:march=x86-64-v3", "not every processor has"),
        ("compiler:march=native", "it takes x86-64-v3 or"),
        ("compiler:march=zba_zbb", "the toolchain cannot"),
        ("compiler:pgo=y", "the toolchain cannot"),  # the toy has no gcov
        (f"compiler:pgo={'0' * 16}", "it takes y"),
        ("compiler:flags=-O3", "the compiler's options are"),
    ],
)
def test_what_the_gate_refuses(builder, assignment, why):
    both = context(builder, machine("x86-64-v2", "zba_zbb"))
    found = proposal.candidate(both, [Change.parse(assignment)])
    assert (found.changes, found.config) == ([], both.config)
    assert why in found.refused[0].why


def test_a_champion_is_not_entered_on_a_processor_that_lacks_its_instructions():
    changes, moved = [Change.parse("compiler:march=x86-64-v3")], machine(BOTH[1])
    found = objection(changes, Costs(), Settings(), Constraints(topology=moved))
    assert "not every processor has the instructions of x86-64-v3" in found.cause


@on_x86
def test_an_option_makes_another_kernel_and_travels_in_its_config(builder, tmp_path):
    plain = builder.resolve({"CONFIG_MODULES": "y"})
    config = builder.resolve(plain | {flags.MARCH: "x86-64-v2"})
    assert configs.parse(configs.render(config), "") == config != plain
    bundle.unpack(builder.build(config, quietly), tmp_path / "built")
    assert configs.read(tmp_path / "built/config") == config
    assert builder.build_key(config) != builder.build_key(plain)


def test_the_export_has_makes_arguments():
    changes = [Change.parse(f"compiler:{each}") for each in ("march=x86-64-v3", "lto=thin")]
    (export,) = kind_of(flags.LTO).exports
    lines = export.render(changes).splitlines()
    assert [line for line in lines if line[0] != "#"] == ["KCFLAGS=-march=x86-64-v3", "LLVM=1"]
