"""The hardware, and where the kernel spends its time, as an advisor is shown them."""

import os
import re
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path

import psutil

from autoosd.host import hardware, kernel
from autoosd.host.files import read_attribute
from autoosd.machine import profiler
from autoosd.machine.profile import WorkloadProfile
from autoosd.schema import Model


class Survey(Model):
    """Lines of text on the hardware, and the profile of the workload."""

    hardware: list[str] = []
    hot_spots: list[str] = []  # the profile's summary
    profile: WorkloadProfile | None = None

    def with_profile(self, profile: WorkloadProfile | None) -> "Survey":
        """Return it with this profile, if there is one, in place of its own."""
        return self.but(profile=profile, hot_spots=profile.summary()) if profile else self


def take(workload: Callable[[], object] | None) -> Survey:
    """Describe the hardware. With a `workload`, run that, and profile the machine meanwhile."""
    profile = profiler.profile(workload) if workload else None
    return Survey(hardware=list(_hardware())).with_profile(profile)


def _hardware() -> Iterator[str]:
    cpuinfo = read_attribute(Path("/proc/cpuinfo")) or ""
    name = re.search(r"^(?:model name|uarch|CPU part)\s*: (.+)", cpuinfo, re.MULTILINE)
    nodes = len(list(hardware.SYSFS.glob("devices/system/node/node[0-9]*"))) or 1
    yield (
        f"Linux {kernel.release().partition('-')[0]} on {os.uname().machine}"
        f"{', in a virtual machine' if ' hypervisor' in cpuinfo else ''}; "
        f"{psutil.cpu_count()} processors{f' ({name[1]})' if name else ''}; "
        f"{psutil.virtual_memory().total / (1 << 30):.1f} GiB; {nodes} NUMA nodes"
    )
    disks = Counter(
        "rotating" if read_attribute(device.with_name("queue") / "rotational") == "1" else "solid"
        for device in hardware.SYSFS.glob("block/*/device")
    )
    drivers = sorted({binding.driver for binding in hardware.bindings()})
    yield (
        f"Disks: {', '.join(f'{count} {sort}' for sort, count in disks.items()) or 'none'}. "
        f"Drivers: {' '.join(drivers[:20]) or 'none'}"
    )
