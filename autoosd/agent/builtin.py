"""The advisor that needs no model: the catalog's entries, by rank."""

import random

from autoosd.agent.advisor import Advice, Failure, Situation
from autoosd.agent.catalog import Entry, entries
from autoosd.llm.question import Usage


def ranked(situation: Situation) -> list[Entry]:
    """Those that serve the objective come first."""
    found = list(entries().values())
    random.Random(situation.seed).shuffle(found)
    return sorted(found, key=lambda entry: (not entry.serves(situation.objective), entry.rank))


class CatalogAdvisor:
    name = "catalog"

    @property
    def usage(self) -> Usage:
        return Usage()

    def advise(self, situation: Situation) -> Advice:
        serving = (entry for entry in ranked(situation) if entry.serves(situation.objective))
        return Advice(situation.one_round(filter(None, map(situation.open_move, serving))))

    def suspects(self, failure: Failure) -> list[str]:
        return []
