"""The catalog leaves out what needs hardware that the machine lacks."""

from dataclasses import replace

import pytest

from autoosd.agent import catalog_advisor
from autoosd.agent.offers import Observer
from autoosd.host import absent_hardware, topology
from autoosd.host.absent_hardware import HARDWARE
from autoosd.host.topology import Topology
from autoosd.knobs.catalog import entries
from autoosd.knobs.constraints import Constraints
from autoosd.search import proposal
from autoosd.settings import Settings
from tests.conftest import write_tree

CPU = "sys/devices/system/cpu"
GUEST = {
    f"{CPU}/possible": "0-1\n",
    f"{CPU}/cpuidle/current_driver": "none\n",
    **{f"{CPU}/vulnerabilities/{bug}": "Not affected\n" for bug in ("mds", "meltdown", "retbleed")},
    "proc/cpuinfo": "vendor_id\t: GenuineIntel\nflags\t\t: fpu hypervisor\n",
}
SKYLAKE = GUEST | {
    f"{CPU}/cpuidle/current_driver": "intel_idle\n",
    f"{CPU}/cpufreq/policy0/scaling_driver": "intel_pstate\n",
    f"{CPU}/cpu0/acpi_cppc/highest_perf": "40\n",
    f"{CPU}/vulnerabilities/mds": "Vulnerable; SMT vulnerable\n",
    f"{CPU}/vulnerabilities/meltdown": "Mitigation: PTI\n",
    "sys/bus/pci/devices/0000:01:00.0/link/l1_aspm": "1\n",
}
EPYC = GUEST | {
    f"{CPU}/cpuidle/current_driver": "acpi_idle\n",
    f"{CPU}/cpu0/acpi_cppc/highest_perf": "255\n",
    f"{CPU}/vulnerabilities/retbleed": "Mitigation: untrained return thunk; SMT disabled\n",
    "proc/cpuinfo": "vendor_id\t: AuthenticAMD\nflags\t\t: fpu bus_lock_detect\n",
    "sys/class/iommu/ivhd0/uevent": "",
    "sys/class/nvme/nvme0/model": "disk\n",
}
SYMBOLS = "X86_64 CPU_MITIGATIONS INTEL_IDLE ACPI_PROCESSOR_IDLE X86_AMD_PSTATE"
CONFIG = {f"CONFIG_{symbol}": "y" for symbol in SYMBOLS.split()}


def topology_of(folder, files):
    write_tree(folder, files)
    return topology.read(folder)


def context(found, objective="throughput"):
    here = proposal.new_context(
        Settings(), CONFIG, None, {}, constraints=Constraints(topology=found)
    )
    return replace(here, objective=objective)


@pytest.mark.parametrize(
    ("files", "present"),
    [
        (GUEST, ""),
        (SKYLAKE, "aspm cpufreq cpuidle cppc intel_idle mds meltdown"),
        (EPYC, "acpi_idle amd cpuidle cppc iommu nvme retbleed split_lock"),
    ],
)
def test_the_hardware_is_read_from_the_kernels_files(tmp_path, files, present):
    write_tree(tmp_path, files)
    assert HARDWARE.keys() - absent_hardware.read(tmp_path) == set(present.split())


def test_the_catalog_and_the_table_name_the_same_hardware():
    named = {name for entry in entries().values() for name in entry.hardware.split()}
    assert named == HARDWARE.keys()


@pytest.mark.parametrize(
    ("files", "objective", "expected"),
    [
        (GUEST, "latency", set()),
        (SKYLAKE, "latency", {"intel_idle.max_cstate"}),
        (EPYC, "latency", {"processor.max_cstate"}),
        (SKYLAKE, "throughput", set()),
        (EPYC, "throughput", {"amd_pstate"}),
    ],
)
def test_the_catalog_tries_only_what_the_hardware_heeds(tmp_path, files, objective, expected):
    here = context(topology_of(tmp_path, files), objective)
    assert {change.name for change in catalog_advisor.suited(here)} == expected


def test_a_model_is_offered_only_what_the_hardware_heeds(tmp_path):
    offers = Observer(context(topology_of(tmp_path, SKYLAKE)), with_catalog=True).cheap_offers()
    parameters = [offer.key for offer in offers if offer.key.startswith("cmdline:")]
    assert parameters == ["cmdline:intel_idle.max_cstate"]


def test_no_boots_are_spent_on_the_price_of_a_mitigation_that_is_not_in_force(tmp_path):
    here = context(topology_of(tmp_path, EPYC))
    priced = {change.name for changes in proposal.priced(here) for change in changes}
    assert priced & {"mds", "retbleed"} == {"retbleed"}


def test_a_class_lacks_only_what_all_its_boards_lack(tmp_path):
    intel, amd = topology_of(tmp_path / "intel", SKYLAKE), topology_of(tmp_path / "amd", EPYC)
    assert (intel | amd).absent_hardware == []
    assert (intel | intel).absent_hardware == intel.absent_hardware


def test_unknown_hardware_rules_nothing_out(tmp_path):
    assert topology.read(tmp_path) == Topology()
    assert "amd_pstate" in {change.name for change in catalog_advisor.suited(context(Topology()))}
