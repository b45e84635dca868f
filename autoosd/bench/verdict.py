"""The verdict on one kernel against another. The unit is the boot, never the repetition."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from autoosd.bench.sample import Sample
from autoosd.bench.student import HIGHEST_CONFIDENCE, critical_value
from autoosd.schema import Model

Verdict = Literal["better", "worse", "same", "unsure"]
Groups = Sequence[Sequence[Sample]]  # one for each kernel
MIN_BOOTS = 3
CONFIDENCE = 0.95
_MOST_BOOTS = 1000
# Timer ticks take a little from the control, and kernels differ in them.
_CONTROL_TOLERANCE = math.log(1.03)
# A score may feel a change of the machine more than the control does, but not by more than this.
_CONTROL_FACTOR = 3
_OUTLIER_LAG = 0.02  # a boot that lags the others by less was not disturbed
_BOOTS_PER_OUTLIER = 8  # one more may be left out for so many
_LEAST_BOOTS_FOR_DRIFT = 4  # of each kernel; with fewer, a slope costs more than it explains
_NOTED_DRIFT = math.log(1.03)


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

    def least(self, layout_luck: float = 0) -> float:
        """Return the interval's lower end, widened by the log that code layout may explain."""
        if not self.low:
            return 0
        return self.ratio / math.exp(math.hypot(math.log(self.ratio / self.low), layout_luck))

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


def _welch(groups: Sequence[Sequence[float]]) -> tuple[float, float]:
    """Return the variance of the difference of two means, and its degrees of freedom."""
    shares = [_variance(group) / len(group) for group in groups]
    if not (variance := sum(shares)):
        return 0, sum(map(len, groups)) - 2
    parts = zip(shares, groups, strict=True)
    return variance, 1 / sum((share / variance) ** 2 / (len(group) - 1) for share, group in parts)


def _half_width(variance: float, freedom: float, confidence: float) -> float:
    return critical_value(confidence, max(freedom, 1)) * math.sqrt(variance)


def log_ratio(
    old: Sequence[float], new: Sequence[float], confidence: float = CONFIDENCE
) -> tuple[float, float | None]:
    """Return the log of the ratio of geometric means, and the half-width of Welch's interval."""
    groups = [[math.log(value) for value in values] for values in (old, new)]
    centre = statistics.fmean(groups[1]) - statistics.fmean(groups[0])
    if min(map(len, groups)) < 2:
        return centre, None
    return centre, _half_width(*_welch(groups), confidence)


def _pooled_deviation(groups: Sequence[Sequence[float]]) -> float | None:
    usable = [group for group in groups if len(group) > 1]
    squares = sum(_variance(group) * (len(group) - 1) for group in usable)
    return math.sqrt(squares / sum(len(group) - 1 for group in usable)) if usable else None


def spread(groups: Groups) -> float | None:
    """Return the standard deviation of the log score between boots, pooled over kernels."""
    return _pooled_deviation([[math.log(sample.score) for sample in group] for group in groups])


def reach(deviation: float, boots: int, confidence: float = CONFIDENCE) -> float:
    """Return the interval's expected half-width, for so many boots of each kernel."""
    return critical_value(confidence, 2 * boots - 2) * deviation * math.sqrt(2 / boots)


@dataclass(frozen=True)
class _Drift:
    """A steady change of every kernel's log score from boot to boot, fitted by least squares."""

    slope: float = 0
    squares: float = 0  # of the turns, around each kernel's mean turn; 0 if nothing was fitted

    @classmethod
    def of(cls, groups: Groups) -> "_Drift":
        points: list[tuple[float, float]] = []
        for group in groups:
            own = [(s.turn, math.log(s.score)) for s in group if s.turn is not None]
            if len(own) < max(len(group), _LEAST_BOOTS_FOR_DRIFT):
                return cls()
            turn, level = (statistics.fmean(column) for column in zip(*own, strict=True))
            points += [(x - turn, y - level) for x, y in own]
        squares = sum(x * x for x, _ in points)
        return cls(sum(x * y for x, y in points) / squares, squares) if squares else cls()

    def level(self, sample: Sample) -> float:
        """Return the log of a score as it would have been in turn 0."""
        return math.log(sample.score) - self.slope * (sample.turn or 0)

    def log_ratio(self, groups: Groups, confidence: float) -> tuple[float, float | None]:
        """Return what `log_ratio` does, for the scores less the drift and with its error."""
        if not self.squares:
            old, new = ([sample.score for sample in group] for group in groups)
            return log_ratio(old, new, confidence)
        levels = [[self.level(sample) for sample in group] for group in groups]
        variance, freedom = _welch(levels)
        boots = sum(map(len, groups))
        variance *= (boots - 2) / (boots - 3)
        # A kernel that was measured later than the other has the slope's error too.
        early, late = (statistics.fmean(s.turn or 0 for s in group) for group in groups)
        per_boot = variance / sum(1 / len(group) for group in groups)
        variance += per_boot * (late - early) ** 2 / self.squares
        centre = statistics.fmean(levels[1]) - statistics.fmean(levels[0])
        return centre, _half_width(variance, freedom - 1, confidence)


def _outlier_limit(remaining: Sequence[Sequence[float]], peers: int, confidence: float) -> float:
    """Return by how much noise alone may make the slowest of all boots lag its `peers`.

    `remaining` has each kernel's log scores without that boot.
    """
    others = sum(map(len, remaining))
    of_one_boot = min(1 - 2 * (1 - confidence) / (others + 1), HIGHEST_CONFIDENCE)
    variance = (_pooled_deviation(remaining) or 0) ** 2 * (1 + 1 / peers)
    return max(_half_width(variance, others - len(remaining), of_one_boot), _OUTLIER_LAG)


def _undisturbed(groups: Groups, least_kept: int, confidence: float) -> Groups:
    """Drop each kernel's slowest boots, if they are far off. No accident makes a boot fast.

    This is Rosner's test for outliers, on one side. It has the verdict's own confidence, because
    a boot that is dropped by mistake narrows the interval, and may prove a gain that is not there.
    """
    boots, level = min(map(len, groups)), _Drift.of(groups).level
    most = min(1 + boots // _BOOTS_PER_OUTLIER, boots - least_kept)
    ranked = [sorted(group, key=level, reverse=True) for group in groups]
    remaining = [[level(sample) for sample in group] for group in ranked]

    def lag(levels: Sequence[float]) -> float:
        return statistics.fmean(levels[:-1]) - levels[-1]

    def may_lose_a_boot() -> list[list[float]]:
        pairs = zip(remaining, groups, strict=True)
        return [levels for levels, group in pairs if len(group) - len(levels) < most]

    kept = groups
    while kernels := may_lose_a_boot():
        levels = max(kernels, key=lag)
        behind = lag(levels)
        levels.pop()
        # One slow boot can hide another, so a boot within the limit does not end the search.
        if behind > _outlier_limit(remaining, len(levels), confidence):
            kept = [group[: len(left)] for group, left in zip(ranked, remaining, strict=True)]
    return kept


def _control_shift(old: Sequence[Sample], new: Sequence[Sample]) -> float | None:
    """Return the control's ratio if it clearly moved, which shows that the machine changed."""
    before, after = ([s.control for s in samples if s.control] for samples in (old, new))
    if not before or not after:
        return None
    centre, half = log_ratio(before, after)
    return math.exp(centre) if abs(centre) > max(_CONTROL_TOLERANCE, half or 0) else None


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

    A steady drift is fitted and taken out. The verdict is "unsure" if boots are too few or too
    noisy, or if the machine itself differed between the kernels.
    A disturbed boot is left out only if `least_kept` boots of each kernel remain.
    """
    groups, boots = _undisturbed([old, new], least_kept, confidence), min(len(old), len(new))
    drift = _Drift.of(groups)
    centre, half = drift.log_ratio(groups, confidence)
    result = Comparison(verdict="unsure", ratio=math.exp(centre), confidence=confidence)
    if half is not None:
        half = min(half, 100)  # two wild boots can make it wider than a float
        result.low, result.high = math.exp(centre - half), math.exp(centre + half)
    margin, notes = math.log1p(margin_percent / 100), []
    if half is not None and boots >= MIN_BOOTS:
        shift = _control_shift(*groups)
        if shift and abs(centre) - half <= _CONTROL_FACTOR * abs(math.log(shift)):
            notes.append(f"the control, which never enters the kernel, moved by {shift - 1:+.1%}")
        elif abs(centre) + half <= margin:
            result.verdict = "same"
        elif abs(centre) > max(margin, half):
            result.verdict = "better" if centre > 0 else "worse"
    if result.verdict == "unsure" and not notes:
        distance = abs(centre) if abs(centre) > margin else margin - abs(centre)
        deviation = _pooled_deviation([list(map(drift.level, group)) for group in groups]) or 0
        result.boots_needed = _boots_needed(deviation, distance, boots, confidence)
        least = "at least" if result.boots_needed in (MIN_BOOTS, _MOST_BOOTS) else "about"
        notes.append(f"a verdict needs {least} {result.boots_needed} boots of each kernel")
    turns = [sample.turn or 0 for group in groups for sample in group]
    if abs(slide := drift.slope * (max(turns) - min(turns))) > max(_NOTED_DRIFT, 2 * (half or 0)):
        notes.append(f"the machine drifted by {math.expm1(slide):+.1%}, which is allowed for")
    for name, kept, whole in zip(("old", "new"), groups, (old, new), strict=True):
        if (slow := len(whole) - len(kept)) == 1:
            notes.append(f"one unusually slow boot of the {name} kernel is left out")
        elif slow:
            notes.append(f"{slow} unusually slow boots of the {name} kernel are left out")
    result.note = "; ".join(notes)
    return result
