"""A made-up response to 20 knobs of 9 levels, of which 4 matter, and searches on it.

One knob has a peak, one saturates, one is a choice with no order, and one has a cliff just past its
best level. Two of them gain more together than apart. A run's log score has 2% of noise.
"""

import itertools
import math
import random

from autoosd.search.fit import Axis, Fit, Run
from autoosd.search.optimiser import next_points

KNOBS, LEVELS, NOISE = 20, 9, 0.02
SHARES = (0.35, 0.25, 0.18, 0.12)  # of the span of the log score; the pair has the rest


class Response:
    def __init__(self, seed, span=0.3):
        self.chance = chance = random.Random(seed)
        peak, knee, edge = chance.randrange(LEVELS), chance.uniform(1.5, 4), chance.randrange(3, 8)
        shapes = [
            [math.exp(-(((level - peak) / 2) ** 2) / 2) for level in range(LEVELS)],
            [1 - math.exp(-level / knee) for level in range(LEVELS)],
            chance.sample([0, 0.2, 0.5, 1], 4),
            [level / edge if level <= edge else 0 for level in range(LEVELS)],
        ]
        chance.shuffle(shapes)
        self.curves = dict(zip(chance.sample(range(KNOBS), 4), shapes, strict=True))
        self.span, self.axes = span, []
        for number in range(KNOBS):
            curve = self.curves.get(number, [0] * chance.choice([4, LEVELS, LEVELS, LEVELS]))
            poor = [level for level, value in enumerate(curve) if value <= 0.5]
            self.axes.append(Axis(len(curve), chance.choice(poor), len(curve) == LEVELS))
        self.at_home = self.level([axis.home for axis in self.axes])
        self.best = self.level({n: c.index(max(c)) for n, c in self.curves.items()})

    def level(self, point):
        values = [curve[point[number]] for number, curve in self.curves.items()]
        together = (1 - sum(SHARES)) * values[0] * values[1]
        return self.span * (sum(s * v for s, v in zip(SHARES, values, strict=True)) + together)

    def run(self, point):
        return Run(point, self.level(point) + self.chance.gauss(0, NOISE))

    def share_of_best_gain(self, point):
        return math.expm1(self.level(point) - self.at_home) / math.expm1(self.best - self.at_home)


def optimised(response, sampler, seed):
    """Yield the number of runs, and the point that would be sent to confirmation after them."""
    runs = []
    while points := next_points(response.axes, runs, 1, seed, sampler):
        runs += map(response.run, points)
        if len(runs) >= 16 and len(runs) % 2 == 0:  # each fit takes a while
            yield len(runs), Fit(response.axes, runs).winner()


def at_random(response, seed, sees_through_noise):
    """The same for random search, which takes the point with the best score, or the truly best."""
    chance, best = random.Random(seed), (-math.inf, None)
    for count in itertools.count(1):
        point = tuple(chance.randrange(axis.size) for axis in response.axes)
        score = response.level(point) if sees_through_noise else response.run(point).score
        best = max(best, (score, point))
        yield count, best[1]


def runs_to_reach(response, search, share, limit):
    """The first number of runs after which the search's answer has this share of the best gain."""
    for count, point in search:
        if count >= limit or response.share_of_best_gain(point) >= share:
            return count
    return limit
