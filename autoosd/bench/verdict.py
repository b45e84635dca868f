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
# Timer ticks take a little from the control, and kernels differ in them.
_CONTROL_TOLERANCE = math.log(1.03)


class Comparison(Model):
    verdict: Verdict
    ratio: float
    low: float | None = None  # None with fewer than two boots of either kernel
    high: float | None = None
    note: str = ""

    def __str__(self) -> str:
        interval = f" [{self.low:.3f}, {self.high:.3f}]" if self.low and self.high else ""
        return f"{self.verdict} {self.ratio:.3f}{interval}"


def _log_ratio(old: Sequence[float], new: Sequence[float]) -> tuple[float, float | None]:
    """The log of the ratio of geometric means, and half the width of Welch's interval for it."""
    groups = [[math.log(value) for value in values] for values in (old, new)]
    centre = statistics.fmean(groups[1]) - statistics.fmean(groups[0])
    if min(map(len, groups)) < 2:
        return centre, None
    shares = [statistics.variance(group) / len(group) for group in groups]
    variance = sum(shares)
    if not variance:
        return centre, 0.0
    freedom = 1 / sum(
        (share / variance) ** 2 / (len(group) - 1)
        for share, group in zip(shares, groups, strict=True)
    )
    return centre, critical_value(CONFIDENCE, freedom) * math.sqrt(variance)


def _control_shift(old: Sequence[Sample], new: Sequence[Sample]) -> float | None:
    """The control's ratio, if it clearly moved: then the machine changed, not just the kernel."""
    before, after = ([s.control for s in samples if s.control] for samples in (old, new))
    if not before or not after:
        return None
    centre, reach = _log_ratio(before, after)
    return math.exp(centre) if abs(centre) > max(_CONTROL_TOLERANCE, reach or 0) else None


def compare(old: Sequence[Sample], new: Sequence[Sample], margin_percent: float) -> Comparison:
    centre, reach = _log_ratio([s.score for s in old], [s.score for s in new])
    result = Comparison(verdict="unsure", ratio=math.exp(centre))
    if reach is not None:
        result.low, result.high = math.exp(centre - reach), math.exp(centre + reach)
    margin = math.log1p(margin_percent / 100)
    if reach is None or min(len(old), len(new)) < MIN_BOOTS:
        result.note = f"a verdict needs at least {MIN_BOOTS} boots of each kernel"
    elif shift := _control_shift(old, new):
        result.note = f"the control, which never enters the kernel, moved by {shift - 1:+.1%}"
    elif abs(centre) + reach <= margin:
        result.verdict = "same"
    elif abs(centre) > max(margin, reach):
        result.verdict = "better" if centre > 0 else "worse"
    else:
        result.note = "the interval is too wide; more boots would narrow it"
    return result
