"""The kernel's counters of time and of events, as /proc and /sys have them at one moment."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from autoosd.host.files import read_attribute

# The columns of a processor's line in /proc/stat.
_TICKS = ("user", "user", "kernel", "idle", "iowait", "interrupts", "interrupts", "steal")
# The kernel's counters, each with the key of profile.RATES to which it adds.
_EVENTS = {
    "ctxt": "switches",
    "processes": "forks",
    "intr": "interrupts",
    "pgfault": "faults",
    "pgmajfault": "major_faults",
    "thp_fault_alloc": "huge_faults",
    **{f"allocstall_{zone}": "reclaim_stalls" for zone in ("dma", "dma32", "normal", "movable")},
    "compact_stall": "compaction_stalls",
    "pswpout": "swapped_out",
    "numa_hint_faults": "numa_hints",
    "pgpgin": "read_kib",
    "pgpgout": "written_kib",
    "Tcp:InSegs": "segments",
    "Tcp:ActiveOpens": "connections",
    "Tcp:PassiveOpens": "connections",
    "Tcp:RetransSegs": "retransmissions",
    "TcpExt:ListenDrops": "listen_drops",
    "Udp:RcvbufErrors": "udp_drops",
    "Udp:SndbufErrors": "udp_drops",
}
_CARD_EVENTS = {
    "rx_packets": "packets",
    "tx_packets": "packets",
    "rx_missed_errors": "card_drops",
    "rx_fifo_errors": "card_drops",
    "tx_dropped": "card_drops",
}


@dataclass(frozen=True)
class Reading:
    """Counts since the boot."""

    ticks: dict[str, Counter[str]]  # for each processor, by the keys of profile.TIMES
    events: Counter[str]  # with `waited_ns` and `slices`, from the run queues
    interrupts: Counter[str]  # by the name of their source


def read(root: Path = Path("/")) -> Reading:
    """Read all counters. Those that this kernel lacks are left out."""
    ticks: dict[str, Counter[str]] = {}
    for name, *numbers in _rows(root / "proc/stat"):
        if re.fullmatch(r"cpu\d+", name):
            ticks[name] = _added(zip(_TICKS, map(int, numbers), strict=False))
    return Reading(ticks, _added(_events(root)), _added(_interrupts(root)))


def _added(counts: Iterator[tuple[str, int]]) -> Counter[str]:
    totals = Counter[str]()
    for name, count in counts:
        totals[name] += count
    return totals


def _rows(path: Path) -> list[list[str]]:
    return [words for line in (read_attribute(path) or "").splitlines() if (words := line.split())]


def _events(root: Path) -> Iterator[tuple[str, int]]:
    named = [row[:2] for file in ("stat", "vmstat") for row in _rows(root / "proc" / file)]
    for file in ("snmp", "netstat"):  # each line of names is followed by one of numbers
        rows = _rows(root / "proc/net" / file)
        for names, numbers in zip(rows[::2], rows[1::2], strict=False):
            named += ([names[0] + name, n] for name, n in zip(names, numbers, strict=False))
    yield from ((_EVENTS[row[0]], int(row[1])) for row in named if row[0] in _EVENTS)
    for _, dropped, squeezed, *_ in _rows(root / "proc/net/softnet_stat"):
        yield from (("backlog_drops", int(dropped, 16)), ("squeezes", int(squeezed, 16)))
    for name, *numbers in _rows(root / "proc/schedstat"):
        if name.startswith("cpu"):
            yield from (("waited_ns", int(numbers[-2])), ("slices", int(numbers[-1])))
    for card in root.glob("sys/class/net/*/device"):
        for file, event in _CARD_EVENTS.items():
            yield event, int(read_attribute(card.with_name("statistics") / file) or 0)


def _interrupts(root: Path) -> Iterator[tuple[str, int]]:
    header, *rows = _rows(root / "proc/interrupts") or [[]]
    for label, *words in rows:
        counts, rest = words[: len(header)], words[len(header) :]
        # A device's line ends in its name. The others describe themselves, as "TLB shootdowns".
        name = rest[-1] if rest and label[0].isdigit() else " ".join(rest)
        if name and all(count.isdigit() for count in counts):
            yield name[:60], sum(map(int, counts))
