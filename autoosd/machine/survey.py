"""The hardware, and where the kernel spends its time, in a few lines for an advisor."""

import os
import re
import subprocess
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

import psutil

from autoosd.errors import AutoosdError
from autoosd.host import hardware, kernel, process
from autoosd.host.files import read_attribute
from autoosd.machine.profile import WorkloadProfile
from autoosd.schema import Model

_PATIENCE_SECONDS = 600
_PROFILE_SECONDS = 30
_HOT_SPOTS = 8
_IDLE = re.compile(r"idle|halt|mwait|wfi")
_EVENTS = {
    "ctxt": "context switches",
    "processes": "forks",
    "intr": "interrupts",
    "pgfault": "page faults",
    "pgmajfault": "major faults",
    "pgpgin": "KiB read from disk",
    "pgpgout": "KiB written to disk",
    "pswpout": "pages swapped out",
    "NET_RX:": "network softirqs",
}


class Survey(Model):
    """Lines of text on the hardware, and on what the kernel did during the workload."""

    hardware: list[str] = []
    hot_spots: list[str] = []  # the profile's summary
    profile: WorkloadProfile | None = None


def take(workload: Callable[[], object]) -> Survey:
    """Run `workload`, and survey the whole machine meanwhile."""
    before, started = _counters(), time.monotonic()
    psutil.cpu_times_percent()
    functions = _profile(workload)
    share, seconds = psutil.cpu_times_percent(), time.monotonic() - started
    rates = [
        f"{rate:.0f} {_EVENTS[name]}"
        for name, count in (_counters() - before).items()
        if (rate := count / seconds) >= 1
    ]
    lines = [
        f"Hottest kernel functions: {', '.join(functions)}" if functions else "",
        f"Time: {share.user:.0f}% user, {share.system:.0f}% kernel, "
        f"{share.irq + share.softirq:.0f}% interrupts, {share.iowait:.0f}% waiting for disks",
        f"Each second: {', '.join(rates)}" if rates else "",
    ]
    return Survey(hardware=list(_hardware()), hot_spots=[line for line in lines if line])


def _counters() -> Counter[str]:
    counts = Counter[str]()
    for file in ("stat", "vmstat", "softirqs"):
        for line in (read_attribute(Path("/proc", file)) or "").splitlines():
            name, *numbers = line.split() or [""]
            if name in _EVENTS:
                # Softirqs have a column for each processor. Interrupts start with their sum.
                counts[name] = sum(map(int, numbers if file == "softirqs" else numbers[:1]))
    return counts


def _profile(workload: Callable[[], object]) -> list[str]:
    """Run the workload, and return the hottest kernel functions, or none if perf cannot tell."""
    if not process.which("perf"):
        workload()
        return []
    with tempfile.TemporaryDirectory(prefix="autoosd-") as scratch:
        samples = f"{scratch}/samples"
        record = ["perf", "record", "--all-cpus", "--all-kernel", "--freq=499", "--no-buildid"]
        argv = [*record, "--output", samples, "--", "sleep", str(_PROFILE_SECONDS)]
        with process.started(argv, output=subprocess.DEVNULL):
            workload()
        report = ["perf", "report", "--stdio", "--quiet", "--sort=symbol", "--input", samples]
        with suppress(AutoosdError):
            return hottest(process.run(report, timeout=_PATIENCE_SECONDS))
    return []


def hottest(report: str) -> list[str]:
    """Return the top functions of a perf report, with their shares of the kernel's busy time.

    Bare addresses are left out, as they would reveal where the kernel is loaded.
    """
    rows = re.findall(r"^\s*([\d.]+)%\s+\[k\] ([A-Za-z_][\w.]*)", report, re.MULTILINE)
    busy = [(float(share), name) for share, name in rows if float(share) and not _IDLE.search(name)]
    total = sum(share for share, _ in busy)
    return [f"{name} {share / total:.0%}" for share, name in busy[:_HOT_SPOTS]]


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
