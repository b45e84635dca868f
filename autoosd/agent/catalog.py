"""The built-in advisor, which needs no model."""

import random
from functools import cache
from typing import Literal

from autoosd.agent.advisor import Situation
from autoosd.host.data import packaged_toml
from autoosd.knobs import CMDLINE_PREFIX, Change
from autoosd.llm.client import Usage
from autoosd.schema import Model

_LATENCY_WORDS = ("latency", "responsive", "real-time", "realtime", "jitter", "interactive")


class Entry(Model):
    set: str
    why: str
    rank: int
    needs: list[str] = []
    goal: Literal["throughput", "latency"] | None = None


@cache
def entries() -> list[Entry]:
    return [Entry.load(entry) for entry in packaged_toml("agent/catalog.toml")["entry"]]


def boot_parameters(situation: Situation) -> list[Change]:
    """The only boot parameters that any advisor may propose here."""
    changes = []
    for entry in entries():
        name, _, value = entry.set.partition("=")
        if (
            not name.startswith("CONFIG_")
            and entry.set not in situation.tried
            and name not in situation.stock_parameters  # the administrator has decided
            and all(situation.config.get(f"CONFIG_{symbol}") == "y" for symbol in entry.needs)
        ):
            changes.append(Change(knob=CMDLINE_PREFIX + name, new=value, reason=entry.why))
    return changes


class CatalogAdvisor:
    name = "catalog"

    @property
    def usage(self) -> Usage:
        return Usage()

    def advise(self, situation: Situation) -> list[Change]:
        latency = any(word in situation.objective.lower() for word in _LATENCY_WORDS)
        goals = (None, "latency" if latency else "throughput")
        wanted = [entry for entry in entries() if entry.goal in goals]
        random.Random(situation.seed).shuffle(wanted)
        wanted.sort(key=lambda entry: entry.rank)
        names = {entry.set.partition("=")[0] for entry in wanted}
        options = (option for option in situation.tree.walk() if option.knob in names)
        moves = [change for option in options for change in situation.moves(option)]
        possible = {change.setting: change for change in [*boot_parameters(situation), *moves]}
        changes = []
        for entry in wanted:
            if change := possible.get(entry.set):
                change.reason = entry.why
                changes.append(change)
        return situation.compatible(changes)
