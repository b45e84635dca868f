"""The gate: of the changes that anyone asks for, it keeps those that are allowed and can act."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from autoosd.build.kconfig import sizing
from autoosd.build.kconfig.config import Config, difference, with_changes
from autoosd.build.kconfig.tree import Resolver
from autoosd.change import Change, Refusal
from autoosd.knobs.catalog import entries
from autoosd.knobs.kinds import launch_of
from autoosd.knobs.related import needed_symbols
from autoosd.knobs.rules import Rules

UNDONE = "olddefconfig sets it back, since other symbols force its value"
UNSUPPORTED = "the toolchain cannot do that for this kernel"
ALREADY = "it has that value already"


@dataclass
class Outcome:
    """The changes that have passed the gate, their resolved config, and the refusals."""

    config: Config
    changes: list[Change] = field(default_factory=list)
    refused: list[Refusal] = field(default_factory=list)

    def effects(self, base: Config) -> list[Change]:
        """Return all that differs from `base`, with the symbols that olddefconfig has moved."""
        cheap = [change for change in self.changes if not change.is_built_in]
        return [*cheap, *difference(base, self.config)]


def lost_symbol(knob: str, base: Config, config: Config) -> str | None:
    """Return a symbol that a boot parameter or runtime knob needs, and that only `base` has."""
    for symbol in sorted(needed_symbols(knob)):
        if base.get(symbol, "n") != "n" and config.get(symbol, "n") == "n":
            return symbol
    return None


def why_inert(change: Change, base: Config, config: Config) -> str | None:
    """Say why a boot parameter or runtime value cannot act once `base` has become `config`."""
    if change.is_built_in or not config:
        return None
    if symbol := lost_symbol(change.knob, base, config):
        return f"it can have no effect without {symbol}"
    entry = entries().get(change.assignment)
    if entry and change.is_parameter and not entry.applies_to(config):
        return "it can have no effect on a kernel with this config"
    return None


def act(
    base: Config, changes: Sequence[Change], resolver: Resolver | None, rules: Rules
) -> Outcome:
    """Apply as many of `changes` to `base` as are allowed and take effect."""
    outcome = Outcome(base)

    def refuse(change: Change, why: str) -> None:
        outcome.refused.append(Refusal(change=change, why=why))

    def admit(group: Sequence[Change]) -> None:
        # One request can mean many real changes, so only the resolved config shows a culprit.
        # Halving finds it with few runs of olddefconfig, which are slow on a board.
        attempt = Outcome(base, [*outcome.changes, *group])
        if resolver and (symbols := launch_of(attempt.changes).symbols):
            attempt.config = resolver.resolve(with_changes(base, symbols))
        if not (why := rules.violation(attempt.effects(base))):
            outcome.config, outcome.changes = attempt.config, attempt.changes
        elif len(group) == 1:
            refuse(group[0], why)
        else:
            admit(group[: len(group) // 2])
            admit(group[len(group) // 2 :])

    wanted: dict[str, Change] = {}
    for change in changes:
        if change.is_built_in:
            change = Change.parse(change.assignment, base.get(change.knob, "n"), change.reason)
        if change.knob in wanted:
            refuse(change, f"it contradicts or repeats {wanted[change.knob].setting}")
        elif change.old == change.new or rules.constraints.is_set(change):
            refuse(change, ALREADY)
        elif why := rules.objection(change):
            refuse(change, why)
        else:
            wanted[change.knob] = change
    todo = list(wanted.values())
    while todo:
        admit(todo)
        symbols = launch_of(outcome.changes).symbols
        undone = [
            change for change in symbols if outcome.config.get(change.knob, "n") != change.new
        ]
        if not undone:
            break
        # Even an undone request can move its symbol, so the rest are resolved without it.
        for change in undone:
            refuse(change, UNDONE if change.is_symbol else UNSUPPORTED)
        todo = [change for change in outcome.changes if change not in undone]
        outcome.config, outcome.changes = base, []
    for change in list(outcome.changes):
        if why := why_inert(change, base, outcome.config):
            refuse(change, why)
            outcome.changes.remove(change)
    # A tuning names its size, so that a machine which has grown can be told from it.
    named = {change.knob for change in outcome.changes}
    for change in outcome.effects(base) if named.intersection(sizing.SYMBOLS) else ():
        if change.knob in {sizing.PROCESSORS, sizing.NODE_BITS} - named and change.new != "n":
            outcome.changes.append(change.but(reason="It follows from another change."))
    return outcome
