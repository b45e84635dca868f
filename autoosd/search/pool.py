"""One verdict from several boards. Each gives ratios against itself, so its own speed cancels."""

import itertools
import math
import statistics
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from autoosd.bench.metrics import Shift
from autoosd.bench.student import critical_value
from autoosd.bench.verdict import CONFIDENCE, Comparison

Ratios = Mapping[int, Sequence[float]]  # by board: one for each boot of the candidate
_ENOUGH_BOARDS = 5
_LEAST_UNITS = 3
_LARGEST_VALUE = 1e100  # of a board's metric; a larger one could overflow a sum


def _logs(ratios: Ratios) -> list[list[float]]:
    """Return the logs of each board's ratios, from the worst board to the best."""
    boards = ([math.log(ratio) for ratio in own] for own in ratios.values() if own)
    return sorted(boards, key=statistics.fmean)


def typical(ratios: Ratios) -> float:
    """Return the median board's ratio, or the lower of the two in the middle."""
    return math.exp(statistics.median_low(map(statistics.fmean, _logs(ratios))))


def _estimate(boards: Sequence[Sequence[float]], confidence: float) -> tuple[float, float] | None:
    """Return the ratio's log, and half its interval's width. The best board never counts."""
    if len(boards) >= _ENOUGH_BOARDS:
        # Yuen's interval for the mean of the boards, without the best and the worst.
        units = [statistics.fmean(board) for board in boards[1:-1]]
        squares = statistics.variance([units[0], *units, units[-1]]) * (len(boards) - 1)
        error = math.sqrt(squares / len(units) / (len(units) - 1))
    else:
        units = [log for board in boards[:-1] for log in board]
        if len(units) < _LEAST_UNITS:
            return None
        error = statistics.stdev(units) / math.sqrt(len(units))
    return statistics.fmean(units), min(critical_value(confidence, len(units) - 1) * error, 100)


def pool(ratios: Ratios, margin_percent: float, confidence: float = CONFIDENCE) -> Comparison:
    """Return one verdict, with its interval, from the ratios of several boards."""
    boards = _logs(ratios)
    if not (found := _estimate(boards, confidence)):
        ratio = typical(ratios) if boards else 1
        return Comparison(verdict="unsure", ratio=ratio, note="too few boards have measured it")
    (centre, half), margin = found, math.log1p(margin_percent / 100)
    result = Comparison(
        verdict="unsure",
        ratio=math.exp(centre),
        low=math.exp(centre - half),
        high=math.exp(centre + half),
        confidence=confidence,
    )
    # A wild board would shield the luckiest of the others from being left out.
    rest = _estimate(boards[:-1], confidence) if len(boards) >= _ENOUGH_BOARDS else found
    if abs(centre) + half <= margin:
        result.verdict = "same"
    elif -centre > max(margin, half):
        result.verdict = "worse"
    elif centre > max(margin, half) and rest and rest[0] > rest[1]:
        result.verdict = "better"
    return result


def metrics(boards: Iterable[Sequence[Shift]]) -> list[Shift]:
    """Return how each metric has moved on all these boards, with its interval over the boards."""
    by_name = defaultdict[str, list[Shift]](list)
    for shift in itertools.chain.from_iterable(boards):
        if max(abs(shift.old), abs(shift.new), shift.ratio or 0) < _LARGEST_VALUE:
            by_name[shift.name].append(shift)
    return [_pooled(shifts) for shifts in by_name.values()]


def _pooled(shifts: Sequence[Shift]) -> Shift:
    old, new = statistics.fmean(s.old for s in shifts), statistics.fmean(s.new for s in shifts)
    pooled = shifts[0].but(old=old, new=new, ratio=None, low=None, high=None)
    logs = [math.log(shift.ratio) for shift in shifts if shift.ratio and shift.ratio > 0]
    if len(logs) == len(shifts):
        pooled.ratio = math.exp(statistics.fmean(logs))
    if pooled.ratio and len(logs) > 1:
        error = statistics.stdev(logs) / math.sqrt(len(logs))
        factor = math.exp(min(critical_value(CONFIDENCE, len(logs) - 1) * error, 100))
        pooled.low, pooled.high = pooled.ratio / factor, pooled.ratio * factor
    return pooled
