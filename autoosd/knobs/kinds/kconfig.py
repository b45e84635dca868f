"""Kconfig symbols, as `CONFIG_NAME`. A change of one takes a build."""

import re
from collections.abc import Sequence

from autoosd.build.kconfig import config as configs
from autoosd.build.kconfig.globs import matches
from autoosd.build.kconfig.tree import Option
from autoosd.change import BUILD, SYMBOL_PREFIX, Change
from autoosd.host.data import packaged_toml
from autoosd.knobs.domain import Choices, Domain, Knob, Range
from autoosd.knobs.kind import Export, KernelFacts, KnobKind, Launch, Risk

_ASSIGNMENT = re.compile(r"CONFIG_\w+=([ymn]|-?\d{1,20}|0[xX][\da-fA-F]{1,16})", re.ASCII)
_FACTOR = 8  # by which a number may move where its Kconfig entry declares no range


def knob_of(option: Option) -> Knob:
    """Return an option of the Kconfig tree as a knob."""
    domain: Domain = Choices(tuple(option.alternatives))
    if option.span:
        domain = Range(*option.span, in_hex=option.value.lower().startswith("0x"))
    elif option.value.isdigit() and (now := int(option.value)):
        domain = Range(max(now // _FACTOR, 1), now * _FACTOR)
    return Knob(option.knob, option.value, domain, option.help)


def _fragment(changes: Sequence[Change]) -> str:
    """Render them for scripts/kconfig/merge_config.sh. The rest follows from olddefconfig."""
    return configs.render({change.knob: change.new for change in changes})


class Symbols(KnobKind):
    """The kind of Kconfig symbols."""

    prefix = SYMBOL_PREFIX
    noun = "Kconfig symbol"
    stage = BUILD
    exports = (Export("fragment", "autoosd.config", _fragment),)

    def discover(self, knob: str, kernel: KernelFacts) -> Knob | None:
        option = kernel.options.get(knob)
        return knob_of(option) if option else None

    def malformed(self, change: Change) -> str | None:
        # Kbuild pastes strings into make rules and shell lines.
        was_string = (change.old or "").startswith('"')
        is_plain = not was_string and _ASSIGNMENT.fullmatch(change.assignment)
        return None if is_plain else "only y, m, n and numbers are tuned"

    def lowers_defence(self, change: Change, kernel: KernelFacts, among: Sequence[Change]) -> bool:
        return bool(kernel.defences.lowered_by(change, among))

    def risk(self, change: Change, kernel: KernelFacts, among: Sequence[Change]) -> Risk:
        if kernel.defences.raised_by(change, among):
            return "feature" if change.new == "n" else "free"
        # The tree does not say which way is the safe one, so neither is.
        option = kernel.options.get(change.knob)
        if option and option.guards and not kernel.defences.knows_direction(change.knob):
            return "defence"
        followers = packaged_toml("knobs/policy.toml")["kconfig"]["followers"]
        return "feature" if matches(change.knob, followers) else "unclassified"

    def add_to(self, launch: Launch, change: Change) -> None:
        launch.symbols.append(change)
