"""Compiles and runs the quick suite."""

import hashlib
import statistics
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import psutil

from autoosd.bench.sample import Sample
from autoosd.errors import AutoosdError
from autoosd.host import files, process
from autoosd.settings import BenchSettings

RUN_SECONDS = 120  # a healthy run takes five
_SOURCE = Path(__file__).with_name("quick.c")
_ROUNDS, _MILLISECONDS = 5, 100
_STEADY_CONTROL = 0.9  # the least that the control's median may be, as a share of its best


class BusyError(AutoosdError):
    """Something else was using the machine, so a measurement would mean nothing."""


def program_path(cache_dir: Path) -> Path:
    return cache_dir / f"quick-{hashlib.sha256(_SOURCE.read_bytes()).hexdigest()[:12]}"


def check_available(cache_dir: Path) -> None:
    if not program_path(cache_dir).exists() and not process.which("gcc"):
        raise AutoosdError("the quick suite needs a C compiler", "install gcc and libc6-dev")


def compile_once(cache_dir: Path) -> Path:
    """The same binary must run under every kernel."""
    check_available(cache_dir)
    program = program_path(cache_dir)
    if not program.exists():
        with files.replacing(program) as scratch:
            process.run(["gcc", "-O2", "-o", scratch, _SOURCE], hint="install gcc and libc6-dev")
    return program


def summarise(output: str) -> Sample | None:
    """The geometric mean of each test's median, or None if the control was disturbed."""
    rounds = defaultdict(list)
    for line in output.splitlines():
        name, rate = line.split()
        rounds[name].append(float(rate))
    metrics = {name: statistics.median(rates) for name, rates in rounds.items()}
    control = metrics.pop("control")
    if control < _STEADY_CONTROL * max(rounds["control"]):
        return None
    score = statistics.geometric_mean(metrics.values())
    return Sample(score=score, control=control, metrics=metrics)


@contextmanager
def command(program: Path) -> Iterator[process.Argv]:
    # In memory, so that the disk neither decides the score nor wears out.
    with tempfile.TemporaryDirectory(prefix="autoosd-", dir="/dev/shm") as scratch:
        yield [program, str(_ROUNDS), str(_MILLISECONDS), scratch]


def measure(program: Path, settings: BenchSettings) -> Sample:
    """Wait for a quiet machine, then run the suite."""
    deadline = time.monotonic() + settings.quiet_seconds
    while True:
        busy = psutil.cpu_percent(interval=2)
        cause = f"the machine's processors are {busy:.0f}% busy"
        if busy <= settings.quiet_percent:
            with command(program) as argv:
                if sample := summarise(process.run(argv, timeout=RUN_SECONDS)):
                    return sample
            cause = "the control loop's speed is not steady"
        if time.monotonic() > deadline:
            raise BusyError(cause, "stop other work, or raise bench.quiet_percent")
