"""A suite that needs no compiler: it times the shell and coreutils at work in the kernel."""

import statistics
import time
from dataclasses import dataclass
from pathlib import Path

from autoosd.bench.sample import Sample
from autoosd.bench.suite import Suite, account
from autoosd.host import process
from autoosd.settings import BenchSettings

_ROUNDS = 3
_REPEAT = 'i=0; while [ $i -lt "$1" ]; do {}; i=$((i + 1)); done'
# Each script does its operation "$1" times. The work is fixed, so that all kernels do the same.
_TESTS = {
    "syscall": ('dd if=/dev/zero of=/dev/null bs=1 count="$1" status=none', 100_000),
    "pipe": ('dd if=/dev/zero bs=512 count="$1" status=none | cat >/dev/null', 30_000),
    "fork": (_REPEAT.format("(:)"), 300),
    "exec": (_REPEAT.format("/bin/true"), 100),
    "open": (_REPEAT.format(": >file"), 5000),
    "write": (_REPEAT.format("dd if=/dev/zero of=file bs=4k count=2048 status=none"), 8),
}


@dataclass(frozen=True)
class Shell(Suite):
    """Microbenchmarks made of programs that every machine has."""

    settings: BenchSettings
    name = "shell"
    seconds = 600  # a healthy run takes seconds, or a minute on a small board

    def check(self) -> None:
        account(self.settings)

    def run(self) -> Sample:
        # In memory, so that the disk neither decides the score nor wears out.
        with account(self.settings).scratch("/dev/shm") as scratch:
            rates = {
                name: statistics.median(self._rate(*test, scratch) for _ in range(_ROUNDS))
                for name, test in _TESTS.items()
            }
        return Sample(score=statistics.geometric_mean(rates.values()), metrics=rates)

    def _rate(self, script: str, count: int, folder: Path) -> float:
        """Run one test, and return its operations a second."""
        argv = account(self.settings).command(["sh", "-ec", script, "sh", str(count)], folder)
        started = time.perf_counter()
        process.run(
            argv, timeout=self.seconds / (_ROUNDS * len(_TESTS)), env={"PATH": process.SYSTEM_PATH}
        )
        return count / (time.perf_counter() - started)
