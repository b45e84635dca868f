"""How often verdicts err, in seeded simulations. tests/simulation.py describes the noise.

.venv/bin/python -m benchmarks.verdicts
"""

import random

from autoosd.cli.output import table
from tests.simulation import coverage, false_champions, power


def main():
    chance, rows = random.Random(2026), [["WHAT", "NOISE", "SHARE"]]

    def add(what, noise, share):
        rows.append([what, f"{noise:.0%}", f"{share:.1%}"])

    for noise in (0.01, 0.05):
        add("20 useless trials crown a champion", noise, false_champions(chance, noise, 1000))
    add("a 3% gain is crowned", 0.01, power(chance, 0.03, 0.01, 4000))
    add("the same, after 10 useless trials", 0.01, power(chance, 0.03, 0.01, 500, after=10))
    for gain in (0, 0.01, 0.03):
        add(f"the interval covers a gain of {gain:.0%}", 0.01, coverage(chance, gain, 0.01, 3000))
    print(table(rows))


if __name__ == "__main__":
    main()
