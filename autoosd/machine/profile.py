"""Where a machine's time went while its workload ran. profiler.py measures it."""

from autoosd.schema import Frozen

_SYMBOLS_IN_A_SUMMARY = 8
# The keys of `WorkloadProfile.time` and of `WorkloadProfile.rates`, with their words.
TIMES = {
    "user": "user",
    "kernel": "kernel",
    "interrupts": "interrupts",
    "iowait": "waiting for disks",
    "steal": "stolen",
    "idle": "idle",
}
RATES = {
    "switches": "context switches",
    "forks": "forks",
    "faults": "page faults",
    "major_faults": "major faults",
    "huge_faults": "huge-page faults",
    "reclaim_stalls": "allocations that reclaimed",
    "compaction_stalls": "allocations that compacted",
    "swapped_out": "pages swapped out",
    "numa_hints": "NUMA hinting faults",
    "read_kib": "KiB read from disk",
    "written_kib": "KiB written to disk",
    "interrupts": "interrupts",
    "packets": "packets through network cards",
    "segments": "TCP segments",
    "connections": "TCP connections",
    "retransmissions": "retransmissions",
    "listen_drops": "connections dropped by a full queue",
    "backlog_drops": "packets dropped by a full backlog",
    "card_drops": "packets dropped by network cards",
    "udp_drops": "datagrams dropped by a full buffer",
    "squeezes": "polls that ran out of budget",
}


class HotSymbol(Frozen):
    """A kernel function, with its share of the time in which the kernel was busy."""

    name: str
    share: float
    callers: list[str] = []  # its most frequent call chain, from the nearest caller outwards

    def __str__(self) -> str:
        return " <- ".join([f"{self.name} {self.share:.1%}", *self.callers])


class WorkloadProfile(Frozen):
    """What the whole machine did during one run of the workload, which was not scored."""

    seconds: float
    symbols: list[HotSymbol] = []  # the hottest first; empty where perf does not work
    areas: dict[str, float] = {}  # shares of the kernel's busy time, such as "network"
    time: dict[str, float] = {}  # shares of all processors' time, by the keys of TIMES
    busiest_processor: float | None = None  # the share of the time in which it was not idle
    wakeup_microseconds: float | None = None  # a runnable task's mean wait for a processor
    rates: dict[str, float] = {}  # events a second, by the keys of RATES
    interrupts: dict[str, float] = {}  # the busiest sources, each with its rate

    def summary(self) -> list[str]:
        """Return a few lines of text, without callers."""
        hottest = (f"{s.name} {s.share:.0%}" for s in self.symbols[:_SYMBOLS_IN_A_SUMMARY])
        parts = {
            "Hottest kernel functions": hottest,
            "Kernel time": (f"{share:.0%} {area}" for area, share in self.areas.items()),
            "Time": (f"{self.time[k]:.0%} {words}" for k, words in TIMES.items() if k in self.time),
            "Each second": (
                f"{self.rates[key]:.0f} {words}"
                for key, words in RATES.items()
                if self.rates.get(key, 0) >= 1
            ),
            "Interrupts each second": (f"{n:.0f} {name}" for name, n in self.interrupts.items()),
        }
        lines = [f"{title}: {text}" for title, items in parts.items() if (text := ", ".join(items))]
        if self.busiest_processor is not None:
            lines.append(f"The busiest processor was {self.busiest_processor:.0%} busy")
        if self.wakeup_microseconds is not None:
            lines.append(f"A woken task waited {self.wakeup_microseconds:.0f} us for a processor")
        return lines

    def against(self, earlier: "WorkloadProfile") -> list[str]:
        """Return a line for each figure that differs from an earlier profile's by over a tenth."""
        old, new = earlier._figures(), self._figures()
        return [
            f"{name}: {old.get(name, 0):.4g} to {new.get(name, 0):.4g}"
            for name in new | old
            if abs(new.get(name, 0) - old.get(name, 0)) > max(old.get(name, 0) / 10, 0.5)
        ]

    def _figures(self) -> dict[str, float]:
        return {
            **{f"% of time, {TIMES.get(key, key)}": 100 * s for key, s in self.time.items()},
            "us that a woken task waits": self.wakeup_microseconds or 0,
            **{f"{RATES.get(key, key)} a second": rate for key, rate in self.rates.items()},
            **{f"% of kernel time, {area}": 100 * share for area, share in self.areas.items()},
            **{f"% of kernel time in {s.name}": 100 * s.share for s in self.symbols},
        }
