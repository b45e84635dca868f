"""The geometry of the plots. Templates draw them as SVG, with places given in percent."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from autoosd.bench.verdict import Comparison

_HOURS_SHOWN_AS_DAYS = 96


def percent(ratio: float) -> float:
    """Return a ratio as a gain in percent."""
    return (ratio - 1) * 100


@dataclass(frozen=True)
class Scale:
    """One axis of a plot."""

    low: float
    high: float
    ticks: list[float]

    @classmethod
    def around(cls, values: Sequence[float]) -> "Scale":
        """Return an axis that spans the values and 0, with round ticks."""
        low, high = min([0, *values]), max([0, *values])
        rough = (high - low) / 5 or 0.2
        power = 10 ** math.floor(math.log10(rough))
        step = next(power * size for size in (1, 2, 5, 10) if power * size >= rough)
        first = math.floor(low / step)
        last = max(math.ceil(high / step), first + 1)
        return cls(first * step, last * step, [round(n * step, 9) for n in range(first, last + 1)])

    @classmethod
    def of_gains(cls, scores: Iterable[Comparison | None]) -> "Scale":
        """Return an axis in percent for these scores and their intervals."""
        known = [score for score in scores if score]
        gains = [percent(score.ratio) for score in known]
        ends = [percent(end) for score in known for end in (score.low, score.high) if end]
        # An interval from two boots can be so wide that it would flatten all else.
        limit = 2 * max(map(abs, gains), default=0) + 5
        return cls.around([*gains, *(end for end in ends if abs(end) <= limit)])

    def place(self, value: float) -> float:
        """Return a value's place on the axis, from 0 to 100. One outside is put on the edge."""
        return round(min(max((value - self.low) / (self.high - self.low), 0), 1) * 100, 2)


@dataclass(frozen=True)
class Point:
    """One result in a plot over time."""

    hours: float
    label: str
    description: str
    score: Comparison | None  # against stock
    tone: str
    leads: bool  # it was champion from then on


@dataclass(frozen=True)
class Timeline:
    """A plot of gains over time."""

    points: list[Point]
    across: Scale
    up: Scale
    unit: str
    hours_per_unit: int

    @classmethod
    def of(cls, points: Iterable[Point]) -> "Timeline":
        """Return the plot of these points, with time in hours or in days."""
        ordered = sorted(points, key=lambda point: point.hours)
        is_long = bool(ordered) and ordered[-1].hours > _HOURS_SHOWN_AS_DAYS
        unit, size = ("days", 24) if is_long else ("h", 1)
        across = Scale.around([point.hours / size for point in ordered])
        return cls(ordered, across, Scale.of_gains(point.score for point in ordered), unit, size)

    def x(self, point: Point) -> float:
        """Return a point's distance from the left edge."""
        return self.across.place(point.hours / self.hours_per_unit)

    def y(self, ratio: float) -> float:
        """Return a ratio's distance from the top edge."""
        return round(100 - self.up.place(percent(ratio)), 2)
