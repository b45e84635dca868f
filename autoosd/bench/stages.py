"""The two stages of judging a candidate: screening and confirmation.

Screening only decides whether to go on. The verdict comes from fresh boots, so that neither the
screening nor the choice of a winner biases it. A confirmation is a group-sequential test: it looks
at its boots a few times, and each look has its share of the chance of error.
"""

import math
from collections.abc import Sequence
from statistics import NormalDist

from autoosd.bench.sample import Sample
from autoosd.bench.student import HIGHEST_CONFIDENCE
from autoosd.bench.verdict import Comparison, compare, reach

_SCREENING_CONFIDENCE = 0.8
SCREENING_BOOTS_KEPT = 2  # fewer than a verdict needs, since a screening proves nothing
_FALSE_CHAMPIONS = 0.02  # the share of campaigns in which nothing helps that may crown a champion
# A gain of so many margins is worth more boots, even if the noise hides it so far.
_LARGE_GAIN_MARGINS = 2


def screen(stock: Sequence[Sample], new: Sequence[Sample], margin_percent: float) -> Comparison:
    """Compare a candidate with stock, at the low confidence that is enough for screening."""
    return compare(stock, new, margin_percent, _SCREENING_CONFIDENCE, SCREENING_BOOTS_KEPT)


def why_rejected(
    screening: Comparison, to_beat: float, margin_percent: float, layout_luck: float = 0
) -> str | None:
    """Say why a candidate is not worth more boots, or return None if it is.

    It is if it has shown a gain over `to_beat`, or is ahead and may yet have a large one.
    """
    rival, gain = "the champion" if to_beat > 1 else "stock", screening.ratio / to_beat - 1
    margin = margin_percent / 100
    least = max(margin, math.expm1(layout_luck))
    if gain <= 0:
        return f"it is no better than {rival}"
    if (screening.high or 0) / to_beat - 1 > least + _LARGE_GAIN_MARGINS * margin:
        return None
    if gain <= margin:
        return f"its gain of {gain:.1%} over {rival} is under the margin of {margin_percent:g}%"
    if gain <= least:
        return why_not_credited(gain, rival)
    if (screening.low or 0) <= to_beat:
        return f"its gain of {gain:.1%} over {rival} is within the noise between boots"
    return None


def least_to_pass(deviation: float, boots: int, margin_percent: float) -> float:
    """Return about the smallest measured gain that `why_rejected` lets go on, at this noise."""
    half, margin = reach(deviation, boots, _SCREENING_CONFIDENCE), margin_percent / 100
    return min(max(margin, half), max((1 + _LARGE_GAIN_MARGINS) * margin - half, 0))


def why_not_credited(gain: float, rival: str) -> str:
    """Say that a build's gain is too small to be told from the luck of its code layout."""
    return f"its gain of {gain:.1%} over {rival} could come from the code layout of its build alone"


def confidence_after(failed_confirmations: int) -> float:
    """Return the confidence for the next confirmation, which rises with each that has failed.

    The k-th may err with 1 / (k (k + 1)) of the whole chance, and these fractions add up to 1.
    """
    k = failed_confirmations + 1
    return min(1 - 2 * _FALSE_CHAMPIONS / (k * (k + 1)), HIGHEST_CONFIDENCE)


def looks(first: int, most: int) -> list[int]:
    """Return after how many boots of each kernel a confirmation is judged: half more each time."""
    found = [first]
    while found[-1] < most:
        found.append(min(math.ceil(1.5 * found[-1]), most))
    return found


def confidence_of_a_look(confidence: float, looks: int) -> float:
    """Return the confidence for each of several looks that have `confidence` together."""
    return min(1 - (1 - confidence) / looks, HIGHEST_CONFIDENCE)


def layout_luck(layout_percent: float, confidence: float) -> float:
    """Return the log of the ratio by which two builds of equal merit may differ.

    No number of boots averages this out, since each build keeps its layout.
    """
    deviation = math.sqrt(2) * math.log1p(layout_percent / 100)
    return NormalDist().inv_cdf((1 + confidence) / 2) * deviation
