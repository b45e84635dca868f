"""Who is champion. Only measurement decides."""

from collections.abc import Iterable
from typing import Protocol, TypeVar

from autoosd.bench.verdict import Comparison
from autoosd.kconfig.config import Config
from autoosd.knobs import Change


class Result(Protocol):
    @property
    def id(self) -> int: ...

    @property
    def turn(self) -> int: ...

    @property
    def purpose(self) -> str: ...

    @property
    def rival(self) -> int | None: ...

    @property
    def proved(self) -> bool: ...

    @property
    def against_stock(self) -> Comparison | None: ...


R = TypeVar("R", bound=Result)


def succession(results: Iterable[R]) -> list[R]:
    """In turn, each proved gain that beats the champion takes over, as does a champion trimmed."""
    line: list[R] = []
    best_ratio = 1.0
    for result in sorted((r for r in results if r.proved), key=lambda r: r.turn):
        stock = result.against_stock
        if result.purpose == "trim":
            line += [result] if line and line[-1].id == result.rival else []
        elif stock and stock.low and stock.low > best_ratio:
            line, best_ratio = [*line, result], stock.ratio
    return line


def champion(results: Iterable[R]) -> R | None:
    return next(reversed(succession(results)), None)


def surviving(inherited: Iterable[Change], own: Iterable[Change], config: Config) -> list[Change]:
    """Those of the champion's changes that a candidate with `own` and `config` still has."""
    replaced = {change.knob for change in own}
    return [
        change
        for change in inherited
        if change.knob not in replaced
        and (change.kind != "kconfig" or config.get(change.knob, "n") == change.new)
    ]
