"""Whether a rollout may go on, from the scores that its boards have measured against stock."""

import math
import statistics
from typing import Literal

from autoosd.bench.student import critical_value
from autoosd.bench.verdict import CONFIDENCE, MIN_BOOTS, Comparison
from autoosd.search import pool
from autoosd.search.pool import Ratios

MOST_REPEATS = 2
_BOOTS_PER_REPEAT = 6  # of each kernel, in the whole wave
_ENOUGH_BOARDS = 5  # for an interval over boards, which no single one can sway
_TOLERATED_LOSS = 0.03  # a wave passes once a larger loss is ruled out
_DECIDING_LOSS = 0.02  # of the middle board, in a wave that stays unclear
_TO_PASS, _TO_TURN_BACK = 0.9, 0.99  # the confidence of the two-sided intervals
Decision = Literal["pass", "turn back", "unclear"]


def boots_for(boards: int, is_repeat: bool) -> int:
    """Return the boots of each kernel on each board of a wave, so that it has an interval."""
    return math.ceil((_BOOTS_PER_REPEAT if is_repeat else MIN_BOOTS) / boards)


def gain(ratios: Ratios, margin_percent: float, confidence: float = CONFIDENCE) -> Comparison:
    """Return the boards' score over stock's. With few boards, the interval is over their boots."""
    logs = [math.log(ratio) for own in ratios.values() for ratio in own]
    if len(ratios) >= _ENOUGH_BOARDS or len(logs) < MIN_BOOTS:
        return pool.pool(ratios, margin_percent, confidence)
    centre, margin = statistics.fmean(logs), math.log1p(margin_percent / 100)
    error = statistics.stdev(logs) / math.sqrt(len(logs))
    half = critical_value(confidence, len(logs) - 1) * error
    low, high = math.exp(centre - half), math.exp(centre + half)
    found = Comparison(
        verdict="unsure", ratio=math.exp(centre), low=low, high=high, confidence=confidence
    )
    if abs(centre) + half <= margin:
        found.verdict = "same"
    elif abs(centre) > max(margin, half):
        found.verdict = "better" if centre > 0 else "worse"
    return found


def is_slower(ratios: Ratios, margin_percent: float) -> bool:
    """Return whether the boards are clearly slower than stock, and by more than the margin."""
    return gain(ratios, margin_percent, _TO_TURN_BACK).verdict == "worse"


def decide(ratios: Ratios, margin_percent: float, repeats: int) -> Decision:
    """Judge one wave, whose boards have measured again `repeats` times."""
    if is_slower(ratios, margin_percent):
        return "turn back"
    found, least = gain(ratios, margin_percent, _TO_PASS), 1 - margin_percent / 100
    # Among few boards, one wild one could hide the others' loss from the interval.
    middle = statistics.median(map(statistics.geometric_mean, ratios.values()))
    if middle >= least and (found.low or 0) > min(least, 1 - _TOLERATED_LOSS):
        return "pass"
    if repeats < MOST_REPEATS:
        return "unclear"
    return "pass" if middle >= min(least, 1 - _DECIDING_LOSS) else "turn back"
