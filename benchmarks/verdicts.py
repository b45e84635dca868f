"""How often verdicts err, in seeded simulations. tests/simulation.py has the models of noise.

.venv/bin/python -m benchmarks.verdicts [RUNS]
"""

import random
import statistics
import sys

from autoosd.cli.output import table
from tests.simulation import MODELS, Machine


def figures(model, runs):
    def machine(noise, **more):
        return Machine(random.Random(2026), noise, model, **more)

    quiet, noisy = machine(0.01), machine(0.03)
    shares = {
        "20 useless trials crown one, at 1% noise": quiet.false_champions(runs),
        "the same at 3%": noisy.false_champions(runs),
        "the same at 1%, all builds with 1% luck": machine(0.01, layout=0.01).false_champions(runs),
        "a 5% gain at 3% noise is crowned": noisy.power(0.05, runs),
        "the same, drifting 0.5% a boot": machine(0.03, drift=0.005).power(0.05, runs),
        "a 3% gain at 1% noise is crowned": quiet.power(0.03, runs),
        "the interval covers that gain": quiet.coverage(0.03, runs),
        "a 10% loss at 3% noise ends in 3 boots": noisy.boots(-0.1, runs).count(3) / runs,
    }
    boots = {
        "boots for a 5% gain at 3% noise": noisy.boots(0.05, runs // 4),
        "boots for no gain at 3% noise": noisy.boots(0, runs // 4),
        "boots for no gain at 1% noise": quiet.boots(0, runs // 4),
    }
    means = {what: f"{statistics.fmean(counts):.1f}" for what, counts in boots.items()}
    return {what: f"{share:.1%}" for what, share in shares.items()} | means


def main():
    runs = int(sys.argv[1]) if sys.argv[1:] else 1000
    columns = [figures(model, runs) for model in MODELS]
    rows = [[what, *(column[what] for column in columns)] for what in columns[0]]
    print(table([["", *(model.__name__ for model in MODELS)], *rows]))


if __name__ == "__main__":
    main()
