"""Chooses the points of a sweep, and its winner. It is pure: the seed and the runs decide all.

A point has one level on each axis. The model is additive: the log of a run's score is the sum of
one curve for each axis, and noise. Few axes matter, so most curves are flat.
"""

import math
import random
import statistics
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

Point = tuple[int, ...]
_FIRST_DESIGN = 12  # runs before any level is dropped for its score
_BANDWIDTH = 1.2  # in levels: on an ordered axis, a run also tells of its neighbours
_FITTING_STEPS = 24
_SIGNIFICANT = 6  # variances of the noise that a curve must explain for its axis to matter
_DOUBT = 1.5  # standard errors by which a level may lag the best, and still be tried


@dataclass(frozen=True)
class Axis:
    """One knob of a sweep."""

    size: int
    home: int  # the level at which the knob is left alone
    ordered: bool

    @cached_property
    def weights(self) -> list[list[float]]:
        """How much a run at one level tells of each other level."""
        levels = range(self.size)
        if not self.ordered:
            return [[float(i == j) for j in levels] for i in levels]
        return [[math.exp(-(((i - j) / _BANDWIDTH) ** 2) / 2) for j in levels] for i in levels]

    def smooth(self, amounts: Sequence[float]) -> list[float]:
        """Spread an amount for each level over its neighbours."""
        return [sum(w * a for w, a in zip(row, amounts, strict=True)) for row in self.weights]


@dataclass(frozen=True)
class Run:
    """A point that was tried."""

    point: Point
    score: float | None  # the log of it; None if the run failed


# Given some axes by their number, the runs and a seed, it suggests a level on each.
Sampler = Callable[[Mapping[int, Axis], Sequence[Run], int], Mapping[int, int]]


class Fit:
    """The curves that explain some runs, found by componentwise boosting."""

    def __init__(self, axes: Sequence[Axis], runs: Sequence[Run]) -> None:
        self._axes, self._runs = axes, runs
        self._points = [run.point for run in runs if run.score is not None]
        self._counts = [self._totals(n, [1] * len(self._points)) for n in range(len(axes))]
        self._support = [axis.smooth(c) for axis, c in zip(axes, self._counts, strict=True)]
        self.curves: dict[int, list[float]] = {}  # for the axes that matter
        self.noise = 0.0
        if len(self._points) > 1:
            self._boost(_centred([run.score for run in runs if run.score is not None]))

    def _totals(self, number: int, amounts: Sequence[float]) -> list[float]:
        totals = [0.0] * self._axes[number].size
        for point, amount in zip(self._points, amounts, strict=True):
            totals[point[number]] += amount
        return totals

    def _step(self, number: int, residuals: Sequence[float]) -> tuple[float, list[float]]:
        """Return the squared error that one more curve on this axis would remove, and the curve."""
        totals, counts = self._totals(number, residuals), self._counts[number]
        smoothed = zip(self._axes[number].smooth(totals), self._support[number], strict=True)
        curve = [total / (support + 1) for total, support in smoothed]
        return sum(
            c * (2 * t - n * c) for c, t, n in zip(curve, totals, counts, strict=True)
        ), curve

    def _boost(self, residuals: list[float]) -> None:
        for _ in range(_FITTING_STEPS):
            freedom = max(len(residuals) - 2 * len(self.curves) - 1, 1)
            variance = sum(residual**2 for residual in residuals) / freedom
            self.noise = math.sqrt(variance)
            steps = {number: self._step(number, residuals) for number in range(len(self._axes))}
            # The strongest axis always counts: its screening costs little, and decides.
            worthwhile = [
                number
                for number, (removed, _) in steps.items()
                if removed > variance * (0.1 if number in self.curves else _SIGNIFICANT)
                or not self.curves
            ]
            if not worthwhile:
                return
            best = max(worthwhile, key=lambda number: steps[number][0])
            step, before = steps[best][1], self.curves.get(best, [0.0] * self._axes[best].size)
            self.curves[best] = [old + more for old, more in zip(before, step, strict=True)]
            pairs = zip(residuals, self._points, strict=True)
            residuals = _centred([residual - step[point[best]] for residual, point in pairs])

    def _error(self, number: int, level: int) -> float:
        return self.noise / math.sqrt(self._support[number][level] + 0.1)

    def open_levels(self, number: int) -> list[int]:
        """Return the levels of an axis that may still be its best, and are not suspect."""
        axis, counts = self._axes[number], self._counts[number]
        failed = {run.point[number] for run in self._runs if run.score is None}
        levels = [n for n in range(axis.size) if counts[n] or n == axis.home or n not in failed]
        if len(self._points) < _FIRST_DESIGN or not (curve := self.curves.get(number)):
            return levels
        best = max(curve[level] for level in levels)
        return [n for n in levels if curve[n] + _DOUBT * self._error(number, n) >= best]

    def winner(self) -> Point:
        """Return the best level that has run on each axis that matters, and home on the others."""
        point = [axis.home for axis in self._axes]
        for number, curve in self.curves.items():
            tried = (level for level, count in enumerate(self._counts[number]) if count)
            point[number] = max(tried, key=curve.__getitem__)
        return tuple(point)


def _centred(values: Sequence[float]) -> list[float]:
    mean = statistics.fmean(values)
    return [value - mean for value in values]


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
    open_levels = [fit.open_levels(number) for number in range(len(axes))]
    has_home = all(level in levels for level, levels in zip(home, open_levels, strict=True))
    if math.prod(map(len, open_levels)) - has_home < 2:
        return []
    known = list(runs)
    for _ in range(count):
        own_seed, levels = seed * 1_000_003 + len(known), list(open_levels)
        if sampler and len(runs) >= _FIRST_DESIGN:
            mattering = {number: axes[number] for number in fit.curves}
            for number, level in sampler(mattering, runs, own_seed).items():
                levels[number] = [level] if level in levels[number] else levels[number]
        if (point := _least_tried(levels, known, own_seed)) == home:
            number = max(range(len(axes)), key=lambda number: len(open_levels[number]))
            levels[number] = [level for level in open_levels[number] if level != home[number]]
            point = _least_tried(levels, known, own_seed)
        known.append(Run(point, None))
    return [run.point for run in known[len(runs) :]]
