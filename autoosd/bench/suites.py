"""The suites, and the conditions under which any of them is believed."""

import itertools
import statistics
import time
from pathlib import Path

import psutil

from autoosd.bench import costs
from autoosd.bench.lmbench import LMbench
from autoosd.bench.quick import Quick
from autoosd.bench.sample import Sample
from autoosd.bench.shell import Shell
from autoosd.bench.suite import Suite
from autoosd.bench.unixbench import UnixBench
from autoosd.bench.workload import Workload
from autoosd.errors import AutoosdError, InputError
from autoosd.host import hardware
from autoosd.host.journal import show_status
from autoosd.settings import BenchSettings, Settings, SuiteName

_STEADY_CONTROL = 0.9  # the least ratio of the control's rates before and after a run
_CONTROL_ROUNDS, _CONTROL_ROUND_SECONDS = 7, 0.03
_MOST_STOLEN_PERCENT = 10


class BusyError(AutoosdError):
    """Something else was using or slowing the machine, so a measurement would mean nothing."""


def choose_suite(settings: Settings, name: SuiteName) -> Suite:
    """Return the suite of that name, set up from the settings."""
    if name == "workload":
        if not settings.workload:
            raise InputError("no workload is set", "add a [workload] table; see `man autoosd.toml`")
        return Workload(settings.workload)
    suites: dict[str, Suite] = {
        "quick": Quick(settings.build.cache_dir, settings.bench),
        "shell": Shell(settings.bench),
        "unixbench": UnixBench(settings.bench),
        "lmbench": LMbench(settings.bench),
        "boot-time": costs.Cost(name, costs.BOOT),
        "footprint": costs.Cost(name, costs.MEMORY),
    }
    return suites[name]


def check_guards(settings: Settings) -> None:
    """Raise an error for a guard on a metric that no boot would measure."""
    known = {costs.BOOT, costs.MEMORY, costs.IMAGE}
    if settings.suite == "workload" and settings.workload:
        known |= {"metric", *settings.workload.metrics}
    elif settings.bench.guards.keys() - known:
        # Only a run tells which tests a suite has here.
        suite = choose_suite(settings, settings.suite)
        suite.prepare()
        known |= measure(suite, settings.bench).metrics.keys()
    if unknown := sorted(settings.bench.guards.keys() - known):
        raise InputError(
            f"bench.guards: {unknown[0]} is not measured",
            f"name one of {', '.join(sorted(known))}",
        )


def _control() -> float:
    """Return the rate of a loop that never enters the kernel, and needs no compiler."""
    return statistics.median(_control_round() for _ in range(_CONTROL_ROUNDS))


def _control_round() -> float:
    started, seconds, steps = time.perf_counter(), 0.0, 0
    while seconds < _CONTROL_ROUND_SECONDS:
        # A loop that makes objects is up to 15% slower in some states of Python's allocator.
        steps += sum(itertools.repeat(1, 50_000))
        seconds = time.perf_counter() - started
    return steps / seconds


def _attempt(suite: Suite, sysfs: Path) -> Sample | str:
    """Run the suite once, and return its sample, or why that cannot be trusted."""
    if suite.control == "none":
        return suite.run() or "it has measured nothing"
    own_control = suite.control == "own"
    before, throttled = 1 if own_control else _control(), hardware.times_throttled(sysfs)
    psutil.cpu_times_percent()
    sample = suite.run()
    stolen = psutil.cpu_times_percent().steal
    after = 1 if own_control else _control()
    if hardware.times_throttled(sysfs) > throttled:
        return "the processors were throttled for heat"
    if stolen > _MOST_STOLEN_PERCENT:
        return f"the hypervisor took {stolen:.0f}% of the time"
    if not sample or min(before, after) < _STEADY_CONTROL * max(before, after):
        return "the control loop's speed is not steady"
    sample.control = sample.control or (before + after) / 2
    return sample


def measure(suite: Suite, settings: BenchSettings, sysfs: Path = hardware.SYSFS) -> Sample:
    """Wait for a quiet machine, then run the suite."""
    deadline = time.monotonic() + settings.quiet_seconds
    while True:
        busy = psutil.cpu_percent(interval=2)
        result: Sample | str = f"the machine's processors are {busy:.0f}% busy"
        if busy <= settings.quiet_percent:
            show_status(f"running the {suite.name} benchmark")
            result = _attempt(suite, sysfs)
        if isinstance(result, Sample):
            result.suite = result.suite or suite.name
            return result
        if (left := deadline - time.monotonic()) < 0:
            raise BusyError(
                result, "stop other work, cool the machine, or raise bench.quiet_percent"
            )
        show_status(f"waiting up to {left:.0f} s for a quiet machine: {result}")
