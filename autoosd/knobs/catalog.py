"""The catalog of knobs, as data."""

import re
from collections.abc import Collection, Mapping, Set
from functools import cache
from typing import Literal, get_args

from autoosd.change import RUNTIME, Change
from autoosd.host.data import packaged_toml
from autoosd.knobs.kinds import KINDS, at_stage
from autoosd.schema import Model

Price = Literal["free", "feature", "defence", "data"]
_WORKLOAD_WORDS = {
    "latency": r"latency|responsive|real.?time|jitter|interactive",
    "network": r"network|\bweb|http|nginx|redis|tcp|udp|packet|proxy|router|socket",
    "disk": r"disk|storage|\bi/?o\b|database|sql|file ?(server|system)|nvme|ssd",
    "memory": r"memory|\bram\b|swap|heap|jvm",
}


class Entry(Model):
    """One change that may be worth a trial. The head of catalog.toml explains the fields."""

    price: Price
    set: str
    workloads: str
    not_for: str = ""
    rank: int
    needs: str = ""
    needs_any: str = ""
    lists: str = ""
    unless: str = ""
    hardware: str = ""
    differs: bool = False
    like: str = ""
    also: str = ""
    why: str

    def change(self, old: str | None = None) -> Change:
        """Return the entry as a change from the value `old`."""
        return Change.parse(self.set, old, self.why)

    def can_act(self, config: Mapping[str, str]) -> bool:
        """Return whether a kernel with this config has the knob, and heeds this value."""
        return (
            all(_are_on(self.needs, config))
            and (not self.needs_any or any(_are_on(self.needs_any, config)))
            and all(f"CONFIG_{symbol}" in config for symbol in self.lists.split())
        )

    def applies_to(self, config: Mapping[str, str]) -> bool:
        """Return whether it can act on a kernel with this config, which is not so already."""
        knob, _, value = self.like.partition("=")
        already = config.get(knob) == value or any(_are_on(self.unless, config))
        return self.can_act(config) and not already

    def missing_hardware(self, absent: Collection[str]) -> list[str]:
        """Return those of the `absent` names without which it cannot act."""
        return [name for name in self.hardware.split() if name in absent]

    def as_symbol(self, config: Mapping[str, str]) -> Change | None:
        """Return the change to a symbol that this boot parameter or runtime value stands in for."""
        if not self.like:
            return None
        dearer = entries()[self.like]
        change = dearer.change()
        if change.is_symbol:
            return dearer.change(config.get(change.knob, "n"))
        return dearer.as_symbol(config)

    def suits(self, sorts: Set[str]) -> bool:
        """Whether the entry is meant for a workload of these sorts."""
        return any(set(word.split("+")) <= sorts for word in self.workloads.split())


def _are_on(symbols: str, config: Mapping[str, str]) -> list[bool]:
    return [config.get(f"CONFIG_{symbol}", "n") != "n" for symbol in symbols.split()]


@cache
def workloads(objective: str) -> frozenset[str]:
    """Return the sorts of workload that an objective's words name."""
    named = {name for name, words in _WORKLOAD_WORDS.items() if re.search(words, objective, re.I)}
    return frozenset({"any", *named, *([] if "latency" in named else ["throughput"])})


@cache
def entries() -> dict[str, Entry]:
    """Return the entries by their assignment, with those that the kinds suggest."""
    tables = packaged_toml("knobs/catalog.toml")
    found = (Entry.load({"price": p, **table}) for p in get_args(Price) for table in tables[p])
    suggested = (Entry.load(dict(table)) for kind in KINDS for table in kind.suggestions)
    return {entry.set: entry for entry in (*found, *suggested)}


def runtime_changes() -> list[Change]:
    """Return the changes that may be made at run time."""
    changes = (entry.change() for entry in entries().values() if entry.price != "data")
    return at_stage(changes, RUNTIME)
