"""The table of the runtime knobs and boot parameters that have a domain."""

import re
from functools import cache
from typing import Literal

from autoosd.change import Change
from autoosd.host.data import packaged_toml
from autoosd.knobs import domain as domains
from autoosd.knobs.domain import Domain
from autoosd.schema import Frozen

DEVICE = "{*}"
_DEVICE_NAME = r"[\w!.:*-]+"


class Tunable(Frozen):
    """One row of tunables.toml, whose head explains the fields."""

    knob: str
    domain: str
    help: str
    price: Literal["free", "feature", "unclassified"] = "free"
    needs: str = ""
    limit: bool = False
    memory: tuple[float, int] | None = None
    workloads: str = ""
    sweep: str = ""

    @property
    def name(self) -> str:
        """The knob for all devices."""
        return self.knob.replace(DEVICE, "*")

    @property
    def values(self) -> Domain:
        """Its domain on any machine."""
        return domains.parse(self.domain)


@cache
def table() -> dict[str, Tunable]:
    """Return the rows, by the knob for all devices."""
    rows = map(Tunable.load, packaged_toml("knobs/tunables.toml")["tunables"])
    return {row.name: row for row in rows}


@cache
def _for_one_device() -> list[tuple[re.Pattern[str], Tunable]]:
    return [
        (re.compile(_DEVICE_NAME.join(map(re.escape, row.knob.split(DEVICE))), re.ASCII), row)
        for row in table().values()
        if DEVICE in row.knob
    ]


def find(knob: str) -> Tunable | None:
    """Return a knob's row. The knob may name one device."""
    by_device = (row for pattern, row in _for_one_device() if pattern.fullmatch(knob))
    return table().get(knob) or next(by_device, None)


def holding(change: Change) -> Tunable | None:
    """Return the row whose domain has the change's value, written as the kernel writes it."""
    row = find(change.knob)
    return row if row and row.values.accept(change.new) == change.new else None
