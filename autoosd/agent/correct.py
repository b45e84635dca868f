"""Finds the culprit among the changes of a failed candidate, one probe at a time.

The daemon dies between probes, so the search is replayed from their results at each step.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

Results = Mapping[frozenset[str], bool]  # whether the candidate with just these knobs failed


@dataclass(frozen=True)
class Probe:
    knobs: list[str]


@dataclass(frozen=True)
class Finding:
    culprits: list[str]  # one knob, two that fail only together, or none if that is not known
    innocent: list[str]


class _Unprobed(Exception):
    def __init__(self, knobs: Sequence[str]) -> None:
        self.knobs = list(knobs)


def next_step(knobs: Sequence[str], suspects: Sequence[str], results: Results) -> Probe | Finding:
    order = [*(knob for knob in knobs if knob not in suspects), *reversed(suspects)]

    def fails(some: Sequence[str]) -> bool:
        if len(some) == len(order):
            return True  # a candidate that has failed is not entered again
        if frozenset(some) not in results:
            raise _Unprobed(some)
        return results[frozenset(some)]

    try:
        culprits = _culprits(order, bool(suspects), fails)
    except _Unprobed as unprobed:
        return Probe([knob for knob in knobs if knob in unprobed.knobs])
    if not culprits:
        return give_up(knobs, results)
    # Either of a pair is harmless alone.
    return Finding(culprits, [knob for knob in knobs if knob != culprits[-1]])


def give_up(knobs: Sequence[str], results: Results) -> Finding:
    """Blame nothing, and go on with the most that was seen to work."""
    passed = max(
        (some for some, failed in results.items() if not failed), key=len, default=frozenset()
    )
    return Finding([], [knob for knob in knobs if knob in passed])


def _culprits(order: list[str], guessed: bool, fails: Callable[[list[str]], bool]) -> list[str]:
    def last_needed(high: int, given: list[str]) -> int:
        """With `given`, the first `high` knobs fail. Which one ends the shortest such run?"""
        low = 0
        while high - low > 1:
            middle = (low + high + 1) // 2
            low, high = (low, middle) if fails(order[:middle] + given) else (middle, high)
        return high - 1

    last = len(order) - 1
    if guessed and last:
        last = last_needed(last, []) if fails(order[:last]) else last
    else:
        last = last_needed(len(order), [])
    # Bisection alone would blame the last knob for a power cut.
    if fails([order[last]]):
        return [order[last]]
    pair = [order[last_needed(last, [order[last]])], order[last]]
    return pair if fails(pair) else []
