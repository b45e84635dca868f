"""Turns advice into a config. The kernel's olddefconfig and the keep list have the last word."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from autoosd.kconfig.config import Config, with_changes
from autoosd.kconfig.keep import KeepList
from autoosd.kconfig.tree import Resolver
from autoosd.knobs import Change, Refusal


@dataclass
class Outcome:
    config: Config
    changes: list[Change] = field(default_factory=list)
    refused: list[Refusal] = field(default_factory=list)


def act(base: Config, changes: Sequence[Change], resolver: Resolver, keep: KeepList) -> Outcome:
    """Apply as many of `changes` to `base` as are safe and take effect."""
    outcome = Outcome(base)

    def admit(group: Sequence[Change]) -> None:
        # One request can mean many real changes, so only the resolved config shows a culprit.
        # Halving finds it with few runs of olddefconfig, which are slow on a board.
        resolved = resolver.resolve(with_changes(base, [*outcome.changes, *group]))
        violations = keep.violations(base, resolved)
        if not violations:
            outcome.config = resolved
            outcome.changes += group
        elif len(group) == 1:
            outcome.refused.append(Refusal(change=group[0], why=violations[0]))
        else:
            admit(group[: len(group) // 2])
            admit(group[len(group) // 2 :])

    if changes:
        admit(changes)
    undone = [c for c in outcome.changes if outcome.config.get(c.knob, "n") != c.new]
    outcome.refused += [Refusal(change=change, why="olddefconfig undid it") for change in undone]
    outcome.changes = [change for change in outcome.changes if change not in undone]
    return outcome
