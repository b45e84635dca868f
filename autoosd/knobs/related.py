"""Which knobs bear on each other, as far as the catalog knows."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cache

from autoosd.knobs import tunables
from autoosd.knobs.catalog import Entry, entries
from autoosd.knobs.tunables import Tunable


def plain(knob: str) -> str:
    """Return a knob's one spelling. The kernel reads `-` in a boot parameter's name as `_`."""
    return knob.replace("-", "_") if knob.startswith("cmdline:") else knob


def is_listed(knob: str) -> bool:
    """Return whether the catalog or the table of tunables has this knob."""
    return plain(knob) in _by_knob() or bool(tunables.find(knob))


def needed_symbols(knob: str) -> frozenset[str]:
    """Return the symbols without which no value of this boot parameter or runtime value acts."""
    row = tunables.find(knob)
    own: Sequence[Entry | Tunable] = _by_knob().get(plain(knob)) or ([row] if row else [])
    needs = [{f"CONFIG_{symbol}" for symbol in entry.needs.split()} for entry in own]
    return frozenset(set.intersection(*needs) if needs else ())


def alike(knob: str) -> set[str]:
    """Return the knobs that set the same thing at any stage, with this one."""
    found, pending = set(), [plain(knob)]
    while pending:
        found.add(current := pending.pop())
        pending += _links().get(current, set()) - found
    return found


@cache
def _by_knob() -> dict[str, list[Entry]]:
    found = defaultdict(list)
    for entry in entries().values():
        found[plain(entry.change().knob)].append(entry)
    return dict(found)


@cache
def _links() -> dict[str, set[str]]:
    links = defaultdict(set)
    for entry in entries().values():
        if entry.like:
            own, other = plain(entry.change().knob), plain(entry.like.partition("=")[0])
            links[own].add(other)
            links[other].add(own)
    return links
