"""The verdict on one kernel against another. The unit is the boot, never the repetition."""

import math
import statistics
from collections.abc import Sequence
from typing import Literal

from autoosd.bench.sample import Sample
from autoosd.bench.student import critical_value
from autoosd.schema import Model

Verdict = Literal["better", "worse", "same", "unsure"]
MIN_BOOTS = 3
CONFIDENCE = 0.95
_MOST_BOOTS = 1000
# Timer ticks take a little from the control, and kernels differ in them.
_CONTROL_TOLERANCE = math.log(1.03)
# A boot was disturbed if it lags the others by this many deviations, and by at least this much.
_OUTLIER_DEVIATIONS, _OUTLIER_LAG = 4, 0.02
_LEAST_DRIFT = math.log(1.03)


class Comparison(Model):
    """A verdict, with the ratio of the new kernel's score to the old one's and its interval."""

    verdict: Verdict
    ratio: float
    low: float | None = None  # None with fewer than two boots of either kernel
    high: float | None = None
    confidence: float = CONFIDENCE
    boots_needed: int | None = None  # of each kernel, where more would give a verdict
    note: str = ""

    def __str__(self) -> str:
        interval = f" [{self.low:.3f}, {self.high:.3f}]" if self.low and self.high else ""
        return f"{self.verdict} {self.ratio:.3f}{interval}"

    @property
    def in_percent(self) -> str:
        """The gain with its interval, such as "+3.9% (+3.1% to +4.7%)"."""
        gain = f"{self.ratio - 1:+.1%}"
        if self.low and self.high:
            return f"{gain} ({self.low - 1:+.1%} to {self.high - 1:+.1%})"
        return gain


def _variance(values: Sequence[float]) -> float:
    mean = statistics.fmean(values)
    return math.fsum((value - mean) ** 2 for value in values) / (len(values) - 1)


def log_ratio(
    old: Sequence[float], new: Sequence[float], confidence: float = CONFIDENCE
) -> tuple[float, float | None]:
    """Return the log of the ratio of geometric means, and the half-width of Welch's interval."""
    groups = [[math.log(value) for value in values] for values in (old, new)]
    centre = statistics.fmean(groups[1]) - statistics.fmean(groups[0])
    if min(map(len, groups)) < 2:
        return centre, None
    shares = [_variance(group) / len(group) for group in groups]
    variance = sum(shares)
    if not variance:
        return centre, 0.0
    freedom = 1 / sum(
        (share / variance) ** 2 / (len(group) - 1)
        for share, group in zip(shares, groups, strict=True)
    )
    return centre, critical_value(confidence, max(freedom, 1)) * math.sqrt(variance)


def spread(groups: Sequence[Sequence[Sample]]) -> float | None:
    """Return the standard deviation of the log score between boots, pooled over kernels."""
    logs = [[math.log(sample.score) for sample in group] for group in groups if len(group) > 1]
    freedom = sum(len(group) - 1 for group in logs)
    return math.sqrt(sum(_variance(g) * (len(g) - 1) for g in logs) / freedom) if logs else None


def reach(deviation: float, boots: int, confidence: float = CONFIDENCE) -> float:
    """Return the interval's expected half-width, for so many boots of each kernel."""
    return critical_value(confidence, 2 * boots - 2) * deviation * math.sqrt(2 / boots)


def _undisturbed(groups: Sequence[Sequence[Sample]], least_kept: int) -> list[Sequence[Sample]]:
    """Drop each kernel's slowest boot, if it is far off. No accident makes a boot fast."""
    if min(map(len, groups)) <= least_kept:
        return list(groups)
    ranked = [sorted(group, key=lambda sample: sample.score) for group in groups]
    limit = max(_OUTLIER_DEVIATIONS * (spread([group[1:] for group in ranked]) or 0), _OUTLIER_LAG)

    def lags(group: Sequence[Sample]) -> bool:
        rest = statistics.fmean(math.log(sample.score) for sample in group[1:])
        return rest - math.log(group[0].score) > limit

    return [group[1:] if lags(group) else group for group in ranked]


def _control_shift(old: Sequence[Sample], new: Sequence[Sample]) -> float | None:
    """Return the control's ratio if it clearly moved, which shows that the machine changed."""
    before, after = ([s.control for s in samples if s.control] for samples in (old, new))
    if not before or not after:
        return None
    centre, half = log_ratio(before, after)
    return math.exp(centre) if abs(centre) > max(_CONTROL_TOLERANCE, half or 0) else None


def _drift(groups: Sequence[Sequence[Sample]]) -> float:
    """Return how far all scores clearly slid from the first boot to the last, as a log, or 0."""
    points: list[tuple[float, float]] = []
    for group in groups:
        own = [(s.turn, math.log(s.score)) for s in group if s.turn is not None]
        if len(own) < len(group):
            return 0
        turn, level = (statistics.fmean(column) for column in zip(*own, strict=True))
        points += [(x - turn, y - level) for x, y in own]
    squares, freedom = sum(x * x for x, _ in points), len(points) - 3
    if not squares:
        return 0
    slope = sum(x * y for x, y in points) / squares
    error = math.sqrt(sum((y - slope * x) ** 2 for x, y in points) / freedom / squares)
    slide = slope * (max(points)[0] - min(points)[0])
    clear = abs(slide) > _LEAST_DRIFT and abs(slope) > critical_value(0.99, freedom) * error
    return slide if clear else 0


def _boots_needed(deviation: float, distance: float, have: int, confidence: float) -> int:
    """Return the boots that narrow the half-width to `distance`, if the noise stays the same."""
    guess = math.ceil(2 * (2 * deviation / max(distance, 1e-9)) ** 2)
    boots = min(max(guess, have + 1, MIN_BOOTS), _MOST_BOOTS)
    while boots < _MOST_BOOTS and reach(deviation, boots, confidence) > distance:
        boots += 1 + boots // 20
    return min(boots, _MOST_BOOTS)


def compare(
    old: Sequence[Sample],
    new: Sequence[Sample],
    margin_percent: float,
    confidence: float = CONFIDENCE,
    least_kept: int = MIN_BOOTS,
) -> Comparison:
    """Judge the new kernel against the old, from one sample for each boot.

    The verdict is "unsure" if boots are too few or too noisy, or if the machine itself changed.
    A disturbed boot is left out only if `least_kept` boots of each kernel remain.
    """
    groups, boots = _undisturbed([old, new], least_kept), min(len(old), len(new))
    before, after = ([sample.score for sample in group] for group in groups)
    centre, half = log_ratio(before, after, confidence)
    result = Comparison(verdict="unsure", ratio=math.exp(centre), confidence=confidence)
    if half is not None:
        half = min(half, 100)  # two wild boots can make it wider than a float
        result.low, result.high = math.exp(centre - half), math.exp(centre + half)
    margin, notes = math.log1p(margin_percent / 100), []
    if half is not None and boots >= MIN_BOOTS:
        if shift := _control_shift(*groups):
            notes.append(f"the control, which never enters the kernel, moved by {shift - 1:+.1%}")
        elif abs(slide := _drift(groups)) > abs(centre):
            notes.append(f"the machine drifted by {math.expm1(slide):+.1%} during the trial")
        elif abs(centre) + half <= margin:
            result.verdict = "same"
        elif abs(centre) > max(margin, half):
            result.verdict = "better" if centre > 0 else "worse"
    if result.verdict == "unsure" and not notes:
        distance = abs(centre) if abs(centre) > margin else margin - abs(centre)
        result.boots_needed = _boots_needed(spread(groups) or 0, distance, boots, confidence)
        least = "at least" if result.boots_needed in (MIN_BOOTS, _MOST_BOOTS) else "about"
        notes.append(f"a verdict needs {least} {result.boots_needed} boots of each kernel")
    for name, kept, whole in zip(("old", "new"), groups, (old, new), strict=True):
        if len(kept) < len(whole):
            notes.append(f"one unusually slow boot of the {name} kernel is left out")
    result.note = "; ".join(notes)
    return result
