"""Who is champion. Only measurement decides."""

from collections.abc import Iterable
from typing import Protocol, TypeVar

from autoosd.bench.verdict import Comparison
from autoosd.kconfig.config import Config
from autoosd.knobs import Change


class Result(Protocol):
    @property
    def turn(self) -> int: ...

    @property
    def purpose(self) -> str: ...

    @property
    def against_baseline(self) -> Comparison | None: ...

    @property
    def against_stock(self) -> Comparison | None: ...


R = TypeVar("R", bound=Result)


def champion(results: Iterable[R]) -> R | None:
    """In turn, each that beats its baseline, stock and the champion takes over."""
    best, best_ratio = None, 1.0
    for result in sorted((r for r in results if r.purpose == "gain"), key=lambda r: r.turn):
        own, stock = result.against_baseline, result.against_stock
        proved = own and stock and own.verdict == stock.verdict == "better"
        if proved and stock and stock.low and stock.low > best_ratio:
            best, best_ratio = result, stock.ratio
    return best


def surviving(inherited: Iterable[Change], own: Iterable[Change], config: Config) -> list[Change]:
    """Those of the champion's changes that a candidate with `own` and `config` still has."""
    replaced = {change.knob for change in own}
    return [
        change
        for change in inherited
        if change.knob not in replaced
        and (change.kind != "kconfig" or config.get(change.knob, "n") == change.new)
    ]
