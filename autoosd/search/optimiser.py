"""Chooses the points of a sweep. It is pure: the seed and the runs so far decide all."""

import math
import random
from collections import Counter
from collections.abc import Callable, Mapping, Sequence

from autoosd.search.fit import Axis, Fit, Point, Run

_FIRST_DESIGN = 16  # runs before any level is dropped for its score, unless there are fewer levels
_DOUBT = 1.3  # standard errors by which a level may lag the best, and still be tried
# Given some axes by their number, the runs and a seed, it suggests a level on each.
Sampler = Callable[[Mapping[int, Axis], Sequence[Run], int], Mapping[int, int]]


def _open_levels(
    axes: Sequence[Axis], runs: Sequence[Run], fit: Fit, judged: Sequence[int]
) -> list[list[int]]:
    """Return the levels that no failure casts doubt on, and on the judged axes may be the best."""
    found = []
    for number, axis in enumerate(axes):
        failed = {run.point[number] for run in runs if run.score is None}
        suspect = failed - fit.tried(number) - {axis.home}
        levels = (level for level in range(axis.size) if level not in suspect)
        found.append([n for n in levels if number not in judged or fit.lag(number, n) <= _DOUBT])
    return found


def _least_tried(levels: Sequence[Sequence[int]], runs: Sequence[Run], seed: int) -> Point:
    """Take on each axis one of these levels that have been tried least, by the seed."""
    chance, point = random.Random(seed), []
    for number, allowed in enumerate(levels):
        tries = Counter(run.point[number] for run in runs)
        point.append(min(allowed, key=lambda level: tries[level] + chance.random()))
    return tuple(point)


def next_points(
    axes: Sequence[Axis], runs: Sequence[Run], count: int, seed: int, sampler: Sampler | None
) -> list[Point]:
    """Return `count` points to run side by side, or none if nothing is left to learn.

    The design is balanced over the open levels, so that an axis which matters shows up. A sampler
    takes over the axes that have. The point that leaves every knob alone is never returned, since
    the winner's screening measures that.
    """
    fit, home = Fit(axes, runs), tuple(axis.home for axis in axes)
    is_early = len(runs) < min(_FIRST_DESIGN, sum(axis.size for axis in axes))
    judged = [] if is_early else fit.mattering
    open_levels = _open_levels(axes, runs, fit, judged)
    has_home = all(level in levels for level, levels in zip(home, open_levels, strict=True))
    if math.prod(map(len, open_levels)) - has_home < 2:
        return []
    known = list(runs)
    for _ in range(count):
        own_seed, levels = seed * 1_000_003 + len(known), list(open_levels)
        if sampler and judged:
            mattering = {number: axes[number] for number in judged}
            for number, level in sampler(mattering, runs, own_seed).items():
                levels[number] = [level] if level in levels[number] else levels[number]
        if (point := _least_tried(levels, known, own_seed)) == home:
            number = max(range(len(axes)), key=lambda number: len(open_levels[number]))
            levels[number] = [level for level in open_levels[number] if level != home[number]]
            point = _least_tried(levels, known, own_seed)
        known.append(Run(point, None))
    return [run.point for run in known[len(runs) :]]
