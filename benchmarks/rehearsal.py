"""What a rehearsal adds to a command's time, beside 1,000 files and beside 100,000.

It rehearses `true`, so all of the time is set-up, looking and taking down. Without systemd, give
--no-scope, which leaves its limits out.

    .venv/bin/python -m benchmarks.rehearsal [--no-scope] [--files N...]
"""

import argparse
import os
import statistics
import tempfile
import time
from contextlib import nullcontext
from pathlib import Path
from unittest import mock

from autoosd.machine import snapshot
from autoosd.world import combined
from autoosd.world.prediction import Action
from autoosd.world.rehearsal.limits import Limits, Scope
from benchmarks.running import exit_with

RUNS = 9


def seconds(folder):
    os.chdir(folder)
    context = snapshot.take()
    started = time.perf_counter()
    with combined.rehearsing("combined", os.environ, Limits()) as predictor:
        prediction, _ = predictor.predict(context, Action("true"))
    assert (prediction.status, prediction.changes) == (0, [])
    return time.perf_counter() - started


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--no-scope", action="store_true")
    parser.add_argument("--files", type=int, nargs="+", default=[1000, 100_000])
    arguments = parser.parse_args()
    unlimited = mock.patch.multiple(Scope, command=lambda _: [], holds=lambda *_: True)
    medians = []
    with (
        tempfile.TemporaryDirectory() as folder,
        unlimited if arguments.no_scope else nullcontext(),
    ):
        for made, count in zip([0, *arguments.files], arguments.files, strict=False):
            for number in range(made, count):
                Path(folder, str(number)).touch()
            runs = [seconds(folder) for _ in range(RUNS)]
            medians.append(statistics.median(runs))
            print(f"{count} files: {medians[-1]:.3f} s ({min(runs):.3f} to {max(runs):.3f})")
    print(f"The most files take {medians[-1] / medians[0]:.2f} times as long as the fewest.")


if __name__ == "__main__":
    exit_with(main)
