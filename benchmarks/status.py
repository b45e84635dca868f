"""How quickly `autoosctl` answers, and what the daemon's code holds in memory.

.venv/bin/python -m benchmarks.status
"""

import io
import resource
import subprocess
import sys
import tempfile
from contextlib import redirect_stderr
from pathlib import Path

from autoosd.cli.output import table
from tests.fakes import World

TRIALS = 10_000
# VmHWM starts afresh at exec, which the peak from getrusage does not.
MEASURING = """
import autoosd.daemon, re
from autoosd.machine import system
dict(system.ports(True)), dict(system.network(True))
print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""


def fill(state_dir, count):
    """Copies of a real record. One in a hundred is a proved gain."""
    world = World(state_dir)
    world.board.speed = lambda words: 1.1 if "psi=0" in words else 1
    winner, loser = world.run()[1]
    with world.store() as store:
        records = (loser if number % 100 else winner for number in range(count - 2))
        store.save(*(trial.but(experiment=trial.experiment.but(id=0)) for trial in records))


def processor_seconds(*argv):
    """The best of five, and not the wall clock, which other work would stretch."""
    times = []
    for _ in range(5):
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        subprocess.run([sys.executable, *argv], check=True, capture_output=True)
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
        times.append(after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime)
    return min(times)


def main():
    bare = processor_seconds("-c", "from pydantic import BaseModel")
    seconds = {"--help": processor_seconds("-m", "autoosd.cli", "--help")}
    for count in (2, TRIALS):
        with tempfile.TemporaryDirectory() as folder:
            with redirect_stderr(io.StringIO()):
                fill(Path(folder), count)
            status = ["-m", "autoosd.cli", "status", "--state-dir", folder]
            seconds[f"status, with {count} trials stored"] = processor_seconds(*status)
    rows = [[name, f"{taken:.2f}", f"{taken / bare:.2f}"] for name, taken in seconds.items()]
    print(table([["AUTOOSCTL", "SECONDS", "AGAINST PYTHON WITH PYDANTIC"], *rows]))
    kib = int(subprocess.check_output([sys.executable, "-c", MEASURING]))
    print(f"\nThe daemon's code, with a health check's libraries: {kib * 1024 / 1e6:.0f} MB")


if __name__ == "__main__":
    main()
