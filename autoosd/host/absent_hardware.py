"""Finds the hardware that a machine lacks, of that which some of the catalog's entries need."""

import re
from pathlib import Path
from typing import NamedTuple

from autoosd.host.files import read_attribute

_CPU = "sys/devices/system/cpu"
_IDLE_DRIVER = f"{_CPU}/cpuidle/current_driver"
_AFFECTED = "^(?!Not affected)"  # whether or not the running kernel mitigates it


class Hardware(NamedTuple):
    """Something that a machine may have, and the file that shows it."""

    noun: str
    glob: str
    content: str = ""  # a regular expression; without one, the file need only exist

    def is_present(self, root: Path) -> bool:
        """Whether the machine whose files are under `root` has it."""
        return any(
            not self.content or re.search(self.content, read_attribute(path) or "")
            for path in root.glob(self.glob)
        )


HARDWARE = {
    "acpi_idle": Hardware("idle states from acpi_idle", _IDLE_DRIVER, "^acpi_idle$"),
    "amd": Hardware("AMD processor", "proc/cpuinfo", r"\bAuthenticAMD\b"),
    "aspm": Hardware("PCIe link whose sleep Linux controls", "sys/bus/pci/devices/*/link/*"),
    "cpufreq": Hardware("control of its processors' frequency", f"{_CPU}/cpufreq/policy*"),
    "cpuidle": Hardware("idle states to choose among", _IDLE_DRIVER, "^(?!none$)"),
    "cppc": Hardware("ACPI CPPC", f"{_CPU}/cpu[0-9]*/acpi_cppc"),
    "intel_idle": Hardware("idle states from intel_idle", _IDLE_DRIVER, "^intel_idle$"),
    "iommu": Hardware("IOMMU", "sys/class/iommu/*"),
    "mds": Hardware("processor that MDS affects", f"{_CPU}/vulnerabilities/mds", _AFFECTED),
    "meltdown": Hardware(
        "processor that Meltdown affects", f"{_CPU}/vulnerabilities/meltdown", _AFFECTED
    ),
    "nvme": Hardware("NVMe disk", "sys/class/nvme/*"),
    "retbleed": Hardware(
        "processor that Retbleed affects", f"{_CPU}/vulnerabilities/retbleed", _AFFECTED
    ),
    "split_lock": Hardware(
        "processor that detects split locks", "proc/cpuinfo", r"\b(split|bus)_lock_detect\b"
    ),
}


def read(root: Path = Path("/")) -> list[str]:
    """Return the names in HARDWARE that the running kernel does not see."""
    return [name for name, hardware in HARDWARE.items() if not hardware.is_present(root)]
