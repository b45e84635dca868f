"""Which result beats which. Only measurement decides."""

from collections.abc import Iterable
from typing import TypeVar

from autoosd.experiment import Result

R = TypeVar("R", bound=Result)


def succession(results: Iterable[R]) -> list[R]:
    """Return the champions, from the first to the present one.

    A proved gain takes over if it beats the champion. So does the champion when it is trimmed,
    completed, or measured again in a later campaign.
    """
    line: list[R] = []
    to_beat = 1.0
    for result in sorted((r for r in results if r.observation.proved), key=lambda r: r.order):
        stock, luck = result.observation.against_stock, result.observation.layout_luck
        if line and line[-1].experiment.config == result.experiment.config:
            luck = 0  # they share one build
        if result.experiment.purpose == "trim":
            if line and line[-1].id == result.experiment.rival:
                line.append(result)
        elif stock and (stock.least(luck) > to_beat or (line and _supersedes(result, line[-1]))):
            line.append(result)
            to_beat = stock.ratio
    return line


def _supersedes(result: Result, earlier: Result) -> bool:
    if result.experiment.purpose == "complete" and result.experiment.rival == earlier.id:
        return True
    own, others = ({change.assignment for change in r.changes} for r in (result, earlier))
    return result.experiment.campaign != earlier.experiment.campaign and own == others


def champion(results: Iterable[R]) -> R | None:
    """Return the best of these results, or None if none has proved a gain."""
    return next(reversed(succession(results)), None)


def ratio_of(result: Result | None) -> float:
    """Return a result's score over stock's. With no result, that is 1."""
    stock = result.observation.against_stock if result else None
    return stock.ratio if stock else 1
