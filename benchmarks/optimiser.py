"""How many runs the optimiser and random search need for 90% of the best gain, in a simulation.

tests/search/response.py describes the response: 20 knobs, of which 4 matter, with 2% of noise.

    .venv/bin/python -m benchmarks.optimiser
"""

import argparse
import itertools
import math
import statistics
from functools import partial

from autoosd.cli.output import table
from autoosd.search import optuna_sampler
from autoosd.settings import CampaignSettings
from benchmarks.running import exit_with
from tests.search.response import Response, at_random, optimised, runs_to_reach

SHARE, BUDGET = 0.9, CampaignSettings().sweep_runs
# Each with the most runs that it gets, and how many times `--seeds` responses it is tried on. The
# runs that random search needs vary widely, and cost little to simulate.
SEARCHES = {
    "seeded design": (partial(optimised, sampler=None), 80, 1),
    "with Optuna": (partial(optimised, sampler=optuna_sampler.suggest), 80, 1),
    "random search": (partial(at_random, sees_through_noise=False), 1000, 10),
    "random, free of noise": (partial(at_random, sees_through_noise=True), 1000, 10),
}


def row(name, seeds, span):
    (search, limit, times), needed, shares = SEARCHES[name], [], []
    for seed in range(times * seeds):
        response = Response(seed, span)
        # Another seed, or the search's draws would repeat those that made the response.
        answers, again = itertools.tee(search(response, seed=seed + 10**6))
        needed.append(runs_to_reach(response, answers, SHARE, limit))
        *_, (_, point) = itertools.takewhile(lambda answer: answer[0] <= BUDGET, again)
        shares.append(response.share_of_best_gain(point))
    low, middle, high = (
        f"{runs:.0f}{'+' * (runs >= limit)}" for runs in statistics.quantiles(needed)
    )
    return [name, middle, f"{low} to {high}", f"{statistics.fmean(shares):.0%}"]


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--seeds", type=int, default=20, choices=range(2, 1001), metavar="N")
    parser.add_argument("--span", type=float, default=0.3, help="of the log of the score")
    arguments = parser.parse_args()
    responses = (Response(seed, arguments.span) for seed in range(arguments.seeds))
    gain = statistics.median(math.expm1(each.best - each.at_home) for each in responses)
    print(f"The best gain is {gain:.0%} in the median of {arguments.seeds} simulated responses.")
    head = ["", f"RUNS FOR {SHARE:.0%}, MEDIAN", "QUARTILES", f"SHARE AFTER {BUDGET} RUNS"]
    print(table([head, *(row(name, arguments.seeds, arguments.span) for name in SEARCHES)]))


if __name__ == "__main__":
    exit_with(main)
