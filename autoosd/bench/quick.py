"""Compiles and runs the quick suite."""

import hashlib
import statistics
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from autoosd.bench.sample import Sample
from autoosd.bench.suite import Suite, account
from autoosd.errors import AutoosdError
from autoosd.host import files, process
from autoosd.settings import BenchSettings

_SOURCE = Path(__file__).with_name("quick.c")
_ROUNDS, _MILLISECONDS = 5, 100
_STEADY_CONTROL = 0.9  # the least that the control's median may be, as a share of its best


def program_path(cache_dir: Path) -> Path:
    """Return where the compiled suite is cached, under a name that changes with its source."""
    return cache_dir / f"quick-{hashlib.sha256(_SOURCE.read_bytes()).hexdigest()[:12]}"


def check_available(cache_dir: Path) -> None:
    """Raise an error if the suite is not compiled yet and there is no compiler."""
    if not program_path(cache_dir).exists() and not process.which("gcc"):
        raise AutoosdError(
            "the quick suite needs a C compiler",
            "install gcc and libc6-dev, or use a benchmark that needs none:"
            ' set bench.suite = "shell", or add your own [workload]',
        )


def compile_to(program: Path, compiler: process.Argv) -> None:
    """Compile quick.c, and replace `program` with it atomically."""
    with files.replacing(program) as scratch:
        process.run([*compiler, "-O2", "-o", scratch, _SOURCE], hint="install gcc and libc6-dev")


def compile_once(cache_dir: Path) -> Path:
    """Return the cached program, compiled if need be: all kernels must run the same binary."""
    check_available(cache_dir)
    program = program_path(cache_dir)
    if not program.exists():
        compile_to(program, ["gcc"])
    return program


def summarise(output: str) -> Sample | None:
    """Score the geometric mean of the tests' medians. None if the control was disturbed."""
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


@dataclass(frozen=True)
class Quick(Suite):
    """The built-in suite: a few seconds of microbenchmarks, from quick.c."""

    cache_dir: Path
    settings: BenchSettings
    name = "quick"
    control = "own"
    seconds = 120  # a healthy run takes five

    def check(self) -> None:
        check_available(self.cache_dir)
        account(self.settings)

    def prepare(self) -> None:
        compile_once(self.cache_dir)

    def run(self) -> Sample | None:
        program, user = compile_once(self.cache_dir), account(self.settings)
        # In memory, so that the disk neither decides the score nor wears out.
        with user.scratch("/dev/shm") as scratch:
            argv: process.Argv = [f"./{program.name}", str(_ROUNDS), str(_MILLISECONDS), scratch]
            return summarise(process.run(user.command(argv, program.parent), timeout=self.seconds))
