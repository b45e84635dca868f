"""What an advisor is shown, and what it gives back."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from autoosd.kconfig.config import Config
from autoosd.kconfig.keep import KeepList
from autoosd.kconfig.tree import Menu, Option
from autoosd.knobs import Change, Kind
from autoosd.llm.client import Usage

# Builds are scarce, so many Kconfig changes share one. Boot parameters come cheaper.
MOST_CHANGES: Mapping[Kind, int] = {"cmdline": 3, "kconfig": 16}


@dataclass(frozen=True)
class Situation:
    objective: str
    seed: int
    config: Config
    tree: Menu  # empty where no kernel can be built
    keep: KeepList
    stock_parameters: Mapping[str, str] = field(default_factory=dict)
    tried: Collection[str] = ()  # settings, such as CONFIG_HZ_100=y

    def moves(self, option: Option) -> list[Change]:
        """The changes to this option that are allowed and have not been tried."""
        changes = (Change(knob=option.knob, old=option.value, new=v) for v in option.alternatives)
        return [c for c in changes if c.setting not in self.tried and not self.keep.objection(c)]

    def compatible(self, changes: Sequence[Change]) -> list[Change]:
        """As many as one round takes: the first change to each knob, and to each choice."""
        choices = {option.knob: option.choice for option in self.tree.walk()}
        taken: dict[str, Change] = {}
        for change in changes:
            if sum(c.kind == change.kind for c in taken.values()) < MOST_CHANGES[change.kind]:
                taken.setdefault(choices.get(change.knob) or change.knob, change)
        return list(taken.values())


class Advisor(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def usage(self) -> Usage: ...

    def advise(self, situation: Situation) -> list[Change]: ...


@dataclass(frozen=True)
class Replay:
    """Advises what an earlier champion had."""

    changes: list[Change]
    name: str = "last champion"
    usage: Usage = field(default_factory=Usage)

    def advise(self, situation: Situation) -> list[Change]:
        return self.changes
