"""The symbols that size a kernel for its machine. They may shrink as far as the hardware allows."""

from autoosd.build.flags import MARCH
from autoosd.build.kconfig.config import number
from autoosd.change import Change
from autoosd.host.topology import Topology

PROCESSORS, NODE_BITS = "CONFIG_NR_CPUS", "CONFIG_NODES_SHIFT"
# NUMA=n takes these two modules along. They drive only memory that forms further nodes.
_FOR_NODES = ("CONFIG_NUMA", "CONFIG_DEV_DAX_HMEM", "CONFIG_CXL_ACPI")
SYMBOLS = (PROCESSORS, NODE_BITS, "CONFIG_MAXSMP", *_FOR_NODES)


def misfit(change: Change, topology: Topology) -> str | None:
    """Say what part of the machine would go unused with this change, or could not run it.

    MAXSMP only sets the two numbers, so it is judged by what becomes of those.
    """
    if change.knob == MARCH and topology.processors:
        has = change.new in ("n", *topology.instruction_sets)
        return None if has else f"not every processor has the instructions of {change.new}"
    if change.knob == PROCESSORS and number(change.new) < topology.processors:
        return f"the machine can have {topology.processors} processors"
    if change.knob in _FOR_NODES:
        nodes = 1 if change.new == "n" else topology.nodes
    elif change.knob == NODE_BITS:  # which goes to `n` with NUMA
        nodes = 1 << min(max(number(change.new), 0), 32)
    else:
        return None
    return f"the machine has {topology.nodes} NUMA nodes" if nodes < topology.nodes else None
