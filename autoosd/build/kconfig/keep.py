"""The keep list: what a resolved config must still have."""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Literal

from autoosd.build.kconfig import sizing
from autoosd.build.kconfig.config import Config, is_loss, number
from autoosd.build.kconfig.defences import Defences
from autoosd.build.kconfig.globs import matches
from autoosd.build.kconfig.tree import Menu
from autoosd.change import Change
from autoosd.host.data import packaged_toml
from autoosd.host.topology import Topology
from autoosd.schema import Model

Severity = Literal["block", "warn", "info"]


class Finding(Model):
    """One remark on a changed symbol, and how grave it is."""

    knob: str
    severity: Severity
    message: str


class _Group(Model):
    why: str
    severity: Severity = "block"
    advisory: bool = False
    unless_unused: bool = False
    on: str = ""
    off: str = ""
    floor: str = ""
    frozen: str = ""

    def objects_to(self, change: Change) -> bool:
        if matches(change.knob, self.off):
            return change.old == "n"
        if matches(change.knob, self.floor):
            return number(change.new) < number(change.old)
        if matches(change.knob, self.frozen):
            return True
        return matches(change.knob, self.on) and is_loss(change)


@cache
def _groups() -> list[_Group]:
    return [_Group.load(table) for table in packaged_toml("build/kconfig/keep.toml")["group"]]


def is_dispensable(change: Change) -> bool:
    """Return whether this turns off a test, a debugging aid or the like."""
    dispensable = packaged_toml("build/kconfig/keep.toml")["dispensable"]
    return change.new == "n" and matches(change.knob, dispensable)


def _drives_fixed_hardware(symbol: str) -> bool:
    return matches(symbol, packaged_toml("build/kconfig/keep.toml")["fixed_hardware"])


class KeepList:
    """Finds the changes that break what keep.toml, `build.keep` or the machine needs."""

    def __init__(
        self,
        tree: Menu,
        base: Config,
        pins: Sequence[str] = (),
        in_use: Mapping[str, str] | None = None,
        topology: Topology | None = None,
    ) -> None:
        """Changes are judged against `base`.

        `in_use` has the symbols that the live machine needs, each with what needs it. It is None
        where there are only files to go by. With its `topology`, the kernel may shrink to that.
        """
        self._defences = Defences(base, tree.hardening)
        self._pins, self._topology = " ".join(pins), topology or Topology()
        self._in_use, self._sees_machine = in_use or {}, in_use is not None
        self._drivers = {option.knob for option in tree.walk() if option.tristate}

    def finding(self, change: Change, among: Sequence[Change] = ()) -> Finding | None:
        """Return the gravest thing to say of a change. `among` has all that change with it."""
        found = self._finding(change, _groups())
        if found and found.severity == "block":
            return found
        if why := self._defences.lowered_by(change, among):
            return Finding(knob=change.knob, severity="block", message=why)
        return found

    def objection(self, change: Change) -> str | None:
        """Return why no campaign may make this one change, whatever its security policy."""
        binding = [
            group
            for group in _groups()
            if not group.advisory and not (group.unless_unused and self._sees_machine)
        ]
        found = self._finding(change, binding)
        return found.message if found else None

    def _finding(self, change: Change, groups: Sequence[_Group]) -> Finding | None:
        def found(severity: Severity, message: str) -> Finding:
            return Finding(knob=change.knob, severity=severity, message=message)

        if matches(change.knob, self._pins):
            return found("block", "build.keep pins it")
        if is_loss(change) and change.knob in self._in_use:
            return found("block", f"this machine needs it for {self._in_use[change.knob]}")
        if change.knob in sizing.SYMBOLS and self._topology.processors:
            why = sizing.misfit(change, self._topology)
            return found("block", why) if why else None
        if is_dispensable(change):
            return None
        for group in groups:
            if group.objects_to(change):
                return found(group.severity, group.why)
        if self._sees_machine and _drives_fixed_hardware(change.knob):
            return None
        # A tuned kernel can load all that stock could, so whatever could be a module counts.
        if is_loss(change) and (change.knob in self._drivers or change.old == "m"):
            return found("warn", "it is a driver, file system or protocol that may be in use")
        return None
