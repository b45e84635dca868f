"""What the runs of a sweep say about each of its knobs.

The log of a run's score is taken to be the sum of one curve for each axis, and noise. Each curve
has a Gaussian prior, in which neighbouring levels of an ordered axis are alike. Few axes matter, so
they are added one at a time, for as long as that makes the runs more probable.
"""

import itertools
import math
import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

Point = tuple[int, ...]  # a level on each axis
_Matrix = list[list[float]]
_CORRELATION = 0.8  # between neighbouring levels
_VARIANCES = (1.5, 8)  # that a curve may have, in units of the noise's
_EVIDENCE = 0.7  # by which an axis must raise the log of the runs' probability
_MOST_AXES = 8
_LEAST_ERROR = 1e-12


@dataclass(frozen=True)
class Axis:
    """One knob of a sweep."""

    size: int
    home: int  # the level at which the knob is left alone
    ordered: bool


@dataclass(frozen=True)
class Run:
    """A point that was tried."""

    point: Point
    score: float | None  # the log of it; None if the run failed


def _sweep(matrix: _Matrix, pivots: Iterable[int]) -> float:
    """Apply the sweep operator of regression in place. Returns the log of the pivots' determinant.

    The last column then has their coefficients, their block has minus their covariance, and the
    rest is what they leave unexplained.
    """
    logarithm = 0.0
    for pivot in pivots:
        divisor = matrix[pivot][pivot]
        logarithm += math.log(divisor)
        scaled = [value / divisor for value in matrix[pivot]]
        for row in matrix:
            factor = row[pivot]
            row[:] = [value - factor * part for value, part in zip(row, scaled, strict=True)]
            row[pivot] = factor / divisor
        scaled[pivot] = -1 / divisor
        matrix[pivot] = scaled
    return logarithm


def _add_prior(matrix: _Matrix, columns: range, axis: Axis, variance: float) -> float:
    """Add the precision of an autoregressive prior. Returns the log of its determinant."""
    correlation = _CORRELATION * axis.ordered
    step = variance * (1 - correlation**2)
    matrix[columns[0]][columns[0]] += 1 / variance
    for left, right in itertools.pairwise(columns):
        matrix[left][left] += correlation**2 / step
        matrix[right][right] += 1 / step
        matrix[left][right] -= correlation / step
        matrix[right][left] -= correlation / step
    return -math.log(variance) - (axis.size - 1) * math.log(step)


class Fit:
    """The axes that matter, and their curves."""

    def __init__(self, axes: Sequence[Axis], runs: Sequence[Run]) -> None:
        self._axes = axes
        scores = [run.score for run in runs if run.score is not None]
        self._points = [run.point for run in runs if run.score is not None]
        # The matrix has a column for the mean, one for each level of each axis, and the scores'.
        starts = list(itertools.accumulate((axis.size for axis in axes), initial=1))
        self._columns = [range(*ends) for ends in itertools.pairwise(starts)]
        self._matrix = [[0.0] * (starts[-1] + 1) for _ in range(starts[-1] + 1)]
        self.mattering: list[int] = []
        if len(scores) > 1:
            self._add_products(scores)
            _sweep(self._matrix, [0])
            self._select()

    def _add_products(self, scores: Sequence[float]) -> None:
        mean = statistics.fmean(scores)
        for point, score in zip(self._points, scores, strict=True):
            taken = (own[level] for own, level in zip(self._columns, point, strict=True))
            values = dict.fromkeys((0, *taken), 1.0) | {-1: score - mean}
            for (row, first), (column, second) in itertools.product(values.items(), repeat=2):
                self._matrix[row][column] += first * second

    def _evidence(self, number: int, variance: float) -> float:
        """Return by how much this axis would raise the log of the runs' marginal likelihood."""
        axis, wanted = self._axes[number], (*self._columns[number], -1)
        block = [[self._matrix[row][column] for column in wanted] for row in wanted]
        prior = _add_prior(block, range(axis.size), axis, variance)
        before, posterior = block[-1][-1], _sweep(block, range(axis.size))
        better = math.log(max(before, _LEAST_ERROR) / max(block[-1][-1], _LEAST_ERROR))
        return ((len(self._points) - 1) * better + prior - posterior) / 2

    def _select(self) -> None:
        while len(self.mattering) < min(len(self._axes), _MOST_AXES):
            left = (number for number in range(len(self._axes)) if number not in self.mattering)
            tries = ((self._evidence(n, v), n, v) for n in left for v in _VARIANCES)
            evidence, number, variance = max(tries)
            # The strongest axis always counts: its screening costs little, and decides.
            if self.mattering and evidence < _EVIDENCE:
                return
            _add_prior(self._matrix, self._columns[number], self._axes[number], variance)
            _sweep(self._matrix, self._columns[number])
            self.mattering.append(number)

    def tried(self, number: int) -> set[int]:
        """Return the levels of an axis at which a run has worked."""
        return {point[number] for point in self._points}

    def best(self, number: int) -> int:
        """Return the best of those on an axis that matters."""
        columns = self._columns[number]
        return max(sorted(self.tried(number)), key=lambda level: self._matrix[columns[level]][-1])

    def lag(self, number: int, level: int) -> float:
        """Return the standard errors by which a level is behind the best, on such an axis."""
        matrix, columns = self._matrix, self._columns[number]
        own, best = columns[level], columns[self.best(number)]
        noise = matrix[-1][-1] / (len(self._points) - 1)
        variance = noise * (2 * matrix[own][best] - matrix[own][own] - matrix[best][best])
        return (matrix[best][-1] - matrix[own][-1]) / math.sqrt(max(variance, _LEAST_ERROR))

    def winner(self) -> Point:
        """Return the best level on each axis that matters, and home on the others."""
        axes = enumerate(self._axes)
        return tuple(self.best(n) if n in self.mattering else axis.home for n, axis in axes)
