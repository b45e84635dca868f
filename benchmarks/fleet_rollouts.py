"""How often noise turns a rollout back, and how far a loss gets. A simulation.

Each boot's score has 3% of noise. The real hub runs whole rollouts on made-up boards. Its rule for
one wave then runs alone, many more times, through the same waves.

    .venv/bin/python -m benchmarks.fleet_rollouts
"""

import argparse
import random
import statistics
import tempfile
from contextlib import closing
from functools import cache
from pathlib import Path
from unittest import mock

from autoosd.bench.student import critical_value
from autoosd.change import Change
from autoosd.cli.output import table
from autoosd.fleet.hub import wave_verdict
from autoosd.fleet.hub.database import Hub
from autoosd.search import pool
from tests.fleet.simulation import Clock, Fleet, judged_wave

NOISE = 0.03
WAVES = {5: [1, 3, 1], 40: [1, 3, 9, 27]}


def on_the_hub(seed, boards, gain):
    """Whether it turned back, the waves that it reached, and the boots of the candidate."""
    with (
        tempfile.TemporaryDirectory(dir="/dev/shm") as folder,
        closing(Hub(Path(folder), now=Clock())) as hub,
    ):
        fleet = Fleet(hub, boards, builders=0, noise=NOISE, seed=seed, step=590)
        fleet.gain = lambda names: gain
        fleet.cap(fleet=boards)
        rollout = fleet.roll_out([Change.parse("cmdline:psi=0")])
    assert rollout["status"] == "finished" or rollout["note"].startswith("it scores"), rollout
    boots = sum(x.boots for board in fleet.boards for x in board.taken if x.kind == "rollout")
    return rollout["status"] != "finished", rollout["wave"] + 1, boots


def by_the_rule(seed, boards, gain):
    chance, everywhere = random.Random(seed), []
    for reached, size in enumerate(WAVES[boards], 1):
        decision, ratios = judged_wave(chance, size, gain, NOISE)
        everywhere += ratios
        is_back = decision == "turn back" or wave_verdict.is_slower(dict(enumerate(everywhere)), 1)
        if is_back or reached == len(WAVES[boards]):
            break
    return is_back, reached, sum(map(len, everywhere))


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--on-the-hub", type=int, default=25, metavar="RUNS")
    parser.add_argument("--by-the-rule", type=int, default=2000, metavar="RUNS")
    arguments = parser.parse_args()
    for module in (wave_verdict, pool):  # only to save time
        mock.patch.object(module, "critical_value", cache(critical_value)).start()
    rows = [
        [
            "RUN",
            "BOARDS",
            "TRUE GAIN",
            "ROLLOUTS",
            "TURNED BACK",
            "PAST WAVE 1",
            "PAST WAVE 2",
            "BOOTS",
        ]
    ]
    for run, count, gains in (
        (on_the_hub, arguments.on_the_hub, (1.03, 0.9)),
        (by_the_rule, arguments.by_the_rule, (1.03, 1, 0.97, 0.9)),
    ):
        for boards, gain in ((boards, gain) for boards in WAVES for gain in gains if count):
            seeds = range(boards * count, (boards + 1) * count)
            back, waves, boots = zip(*(run(seed, boards, gain) for seed in seeds), strict=True)
            past = (sum(reached > wave for reached in waves) for wave in (1, 2))
            facts = [run.__name__.replace("_", " "), boards, f"{gain - 1:+.0%}", count]
            rows.append([*facts, sum(back), *past, f"{statistics.fmean(boots):.0f}"])
    print(table(rows))


if __name__ == "__main__":
    main()
