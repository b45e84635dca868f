"""What processors, how many NUMA nodes and how much memory a machine has."""

import re
from pathlib import Path

from autoosd.host import absent_hardware, cpulist, isa
from autoosd.host.files import read_attribute
from autoosd.schema import Frozen


class Topology(Frozen):
    """The most processors and nodes that a kernel may have to serve. 0 stands for unknown."""

    processors: int = 0  # with those that could be plugged in
    nodes: int = 0
    instruction_sets: list[str] = []  # that every processor has, the largest first
    absent_hardware: list[str] = []

    def __or__(self, other: "Topology") -> "Topology":
        return Topology(
            processors=max(self.processors, other.processors),
            nodes=max(self.nodes, other.nodes),
            instruction_sets=[s for s in self.instruction_sets if s in other.instruction_sets],
            absent_hardware=[h for h in self.absent_hardware if h in other.absent_hardware],
        )


def _listed(path: Path) -> frozenset[int]:
    return cpulist.parse(read_attribute(path) or "") or frozenset()


def read(root: Path = Path("/")) -> Topology:
    """Return the topology as the running kernel sees it. One without NUMA sees one node."""
    system = root / "sys/devices/system"
    if not (processors := _listed(system / "cpu/possible")):
        return Topology()
    nodes = max(_listed(system / "node/possible"), default=0) + 1
    return Topology(
        processors=max(processors) + 1,
        nodes=nodes,
        instruction_sets=isa.read(root),
        absent_hardware=absent_hardware.read(root),
    )


def online_processors(root: Path = Path("/")) -> frozenset[int]:
    """Return the processors that run tasks."""
    return _listed(root / "sys/devices/system/cpu/online")


def memory_bytes(root: Path = Path("/")) -> int | None:
    """Return the size of the memory."""
    total = re.search(r"MemTotal:\s+(\d+) kB", read_attribute(root / "proc/meminfo") or "")
    return int(total[1]) * 1024 if total else None
