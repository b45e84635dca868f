"""Profiles the whole machine while a workload runs: with /proc, and with perf where that works."""

import re
import select
import signal
import subprocess
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil

from autoosd.errors import AutoosdError
from autoosd.host import process
from autoosd.machine import counters
from autoosd.machine.profile import HotSymbol, WorkloadProfile

_PERF_SECONDS = 60  # for it to write its samples, and again to read them
OWN_SECONDS = 2 * _PERF_SECONDS  # the most that it adds to the workload's time
_SHORTEST_SECONDS = 0.2  # such a "workload" only reads a figure, as the boot's time is read
_SAMPLES_A_SECOND, _LONGEST_RECORDING, _LARGEST_RECORDING = 997, 60, "32M"
_SYMBOLS, _CALLERS, _INTERRUPTS = 24, 3, 4
_SYMBOL = re.compile(r"\s+[\da-f]+ (\S+)")
_NAME = re.compile(r"[A-Za-z_][\w.]{0,99}", re.ASCII)
_IDLE = re.compile(r"(default|intel|poll|acpi|arch_cpu|cpu_do|do)_idle|.*(safe_halt|mwait|_wfi)")
# A sample belongs to the area of its innermost function that one of these matches.
_AREAS = {
    "network": r"_*(tcp|udp|ipv?6?|inet6?|sock|sk|skb|net|netif|napi|nf|nft|unix|virtnet|qdisc)_",
    "disk": r"_*(blk|bio|submit_bio|scsi|nvme|virtblk|jbd2|wb|writeback|dd|bfq)_",
    "files": r"_*(vfs|ext4|xfs|btrfs|path|do_filp|filemap|generic_file|pipe|ep|do_epoll)_",
    "memory": r"_*(handle_mm_fault|alloc_pages|free_pages|do_mmap|do_vmi?_munmap|unmap_vmas|shrink_"
    r"|compact_|exit_mmap|copy_page_range|do_user_addr_fault|do_page_fault)",
    "scheduler": r"_*(schedule|try_to_wake_up|pick_next_task|sched_|wake_up_new_task|futex_)",
    "timers": r"_*(hrtimer|tick|run_timer)_",
    "processes": r"_*(kernel_clone|do_exit|do_execveat_common|bprm_execve)",
}
_AREA = re.compile("|".join(f"(?P<{area}>{pattern})" for area, pattern in _AREAS.items()))


def profile(workload: Callable[[], object]) -> WorkloadProfile | None:
    """Run the workload once, and return its profile, or None if it has ended at once."""
    with tempfile.TemporaryDirectory(prefix="autoosd-") as scratch:
        samples = Path(scratch, "samples")
        with ExitStack() as recording:
            _start_perf(recording, samples)
            before, started = counters.read(), time.monotonic()
            workload()
            after, seconds = counters.read(), time.monotonic() - started
        if seconds < _SHORTEST_SECONDS:
            return None
        symbols, areas = hot_symbols(_call_chains(samples))
    return between(before, after, seconds).but(symbols=symbols, areas=areas)


def between(before: counters.Reading, after: counters.Reading, seconds: float) -> WorkloadProfile:
    """Return the profile that two readings of the counters give."""
    ticks = [after.ticks[cpu] - before.ticks.get(cpu, Counter()) for cpu in after.ticks]
    ticks = [own for own in ticks if own.total()]
    all_ticks = sum(ticks, Counter[str]())
    busy = [1 - (own["idle"] + own["iowait"]) / own.total() for own in ticks]
    events, interrupts = after.events - before.events, after.interrupts - before.interrupts
    waited, slices = events.pop("waited_ns", 0), events.pop("slices", 0)
    return WorkloadProfile(
        seconds=round(seconds, 1),
        time={name: round(count / all_ticks.total(), 3) for name, count in all_ticks.items()},
        busiest_processor=round(max(busy), 3) if busy else None,
        wakeup_microseconds=round(waited / slices / 1000, 1) if slices else None,
        rates={name: round(count / seconds, 2) for name, count in events.items()},
        interrupts={name: round(n / seconds) for name, n in interrupts.most_common(_INTERRUPTS)},
    )


def _start_perf(recording: ExitStack, samples: Path) -> None:
    """Have perf sample the kernel until `recording` is closed."""
    if not process.which("perf"):
        return
    frequency = max(_SAMPLES_A_SECOND // (psutil.cpu_count() or 1), 19)
    argv = ["perf", "record", "--all-cpus", "--all-kernel", "-g", "--no-buildid", "--quiet"]
    argv += [f"--freq={frequency}", f"--max-size={_LARGEST_RECORDING}", f"--output={samples}"]
    # perf starts its command once it samples, so the command's first line says that it does.
    command = ["sh", "-c", f"echo; exec sleep {_LONGEST_RECORDING}"]
    perf = recording.enter_context(process.started([*argv, *command], errors=subprocess.DEVNULL))
    assert perf.stdout
    select.select([perf.stdout], [], [], _PERF_SECONDS / 2)

    @recording.callback
    def finish() -> None:
        perf.send_signal(signal.SIGINT)
        with suppress(subprocess.TimeoutExpired):
            perf.wait(_PERF_SECONDS / 2)


def _call_chains(samples: Path) -> Iterator[list[str]]:
    if samples.exists():
        with suppress(AutoosdError):
            script = ["perf", "script", "--fields=ip,sym", "--max-stack=24", f"--input={samples}"]
            yield from call_chains(process.run(script, timeout=_PERF_SECONDS))


def call_chains(script: str) -> Iterator[list[str]]:
    """Yield the functions of each sample that `perf script` has printed, the innermost first.

    Bare addresses are left out, as they would reveal where the kernel is loaded.
    """
    for sample in script.split("\n\n"):
        found = _SYMBOL.findall(f" {sample}")
        if found and _NAME.fullmatch(found[0]):
            yield [name for name in found if _NAME.fullmatch(name)]


def hot_symbols(chains: Iterable[list[str]]) -> tuple[list[HotSymbol], dict[str, float]]:
    """Return the hottest functions with their callers, and each area's share of the busy time."""
    callers: defaultdict[str, Counter[tuple[str, ...]]] = defaultdict(Counter)
    areas = Counter[str]()
    for chain in chains:
        if not _IDLE.match(chain[0]):
            callers[chain[0]][tuple(chain[1 : 1 + _CALLERS])] += 1
            match = next(filter(None, map(_AREA.match, chain)), None)
            areas[(match and match.lastgroup) or "other"] += 1
    total = areas.total()
    symbols = [
        HotSymbol(
            name=name,
            share=round(own.total() / total, 4),
            callers=list(max(own, key=own.__getitem__)),
        )
        for name, own in sorted(callers.items(), key=lambda item: -item[1].total())[:_SYMBOLS]
    ]
    return symbols, {area: round(count / total, 3) for area, count in areas.most_common()}
