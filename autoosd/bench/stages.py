"""The two stages of judging a candidate: screening and confirmation.

Screening only decides whether to go on. The verdict comes from fresh boots, so that neither the
screening nor the choice of a winner biases it.
"""

from collections.abc import Sequence

from autoosd.bench.sample import Sample
from autoosd.bench.verdict import Comparison, compare

_SCREENING_CONFIDENCE = 0.7
SCREENING_BOOTS_KEPT = 2  # fewer than a verdict needs, since a screening proves nothing
# The share of campaigns in which nothing helps that may crown a champion. The aim is 5%, and
# skewed noise adds about a third to what is allowed here.
_FALSE_CHAMPIONS = 0.04
_HIGHEST_CONFIDENCE = 0.9998


def screen(stock: Sequence[Sample], new: Sequence[Sample], margin_percent: float) -> Comparison:
    """Compare a candidate with stock, at the low confidence that is enough for screening."""
    return compare(stock, new, margin_percent, _SCREENING_CONFIDENCE, SCREENING_BOOTS_KEPT)


def why_rejected(screening: Comparison, to_beat: float, margin_percent: float) -> str | None:
    """Say why a screened candidate is not worth confirming, or return None if it is.

    Its interval must lie above `to_beat`, and its gain over that must exceed the margin.
    """
    rival, gain = "the champion" if to_beat > 1 else "stock", screening.ratio / to_beat - 1
    if gain <= 0:
        return f"it is no better than {rival}"
    if gain <= margin_percent / 100:
        return f"its gain of {gain:.1%} over {rival} is under the margin of {margin_percent:g}%"
    if (screening.low or 0) <= to_beat:
        return f"its gain of {gain:.1%} over {rival} is within the noise between boots"
    return None


def confidence_after(failed_confirmations: int) -> float:
    """Return the confidence for the next confirmation, which rises with each that has failed.

    The k-th may err with 1 / (k (k + 1)) of the whole chance, and these fractions add up to 1.
    """
    k = failed_confirmations + 1
    return min(1 - 2 * _FALSE_CHAMPIONS / (k * (k + 1)), _HIGHEST_CONFIDENCE)
