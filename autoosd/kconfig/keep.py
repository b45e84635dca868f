"""The keep list: what a resolved config must still have."""

import fnmatch
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from autoosd.host.data import packaged_toml
from autoosd.kconfig.config import Config, difference
from autoosd.kconfig.tree import Menu
from autoosd.knobs import Change


@dataclass(frozen=True)
class _Rule:
    symbols: re.Pattern[str]
    frozen: bool
    why: str


def _rule(globs: Iterable[str], frozen: bool, why: str) -> _Rule:
    patterns = (fnmatch.translate(f"CONFIG_{glob.removeprefix('CONFIG_')}") for glob in globs)
    return _Rule(re.compile("|".join(patterns) or "(?!)"), frozen, why)


class KeepList:
    def __init__(self, tree: Menu, pins: Sequence[str] = ()) -> None:
        self._rules = [_rule(pins, True, "build.keep pins it")]
        for group in packaged_toml("kconfig/keep.toml")["group"]:
            for key in ("on", "frozen"):
                self._rules.append(_rule(group.get(key, "").split(), key == "frozen", group["why"]))
        # A baseline is already cut to what is in use, so whatever could be a module is needed.
        self._drivers = {option.knob for option in tree.walk() if option.tristate}

    def objection(self, change: Change) -> str | None:
        """Why this one change may not be made, if it may not."""
        loses = change.old != "n" and change.new != "y"
        for rule in self._rules:
            if (rule.frozen or loses) and rule.symbols.match(change.knob):
                return rule.why
        if loses and (change.knob in self._drivers or change.old == "m"):
            return "it is a driver, file system or protocol that the machine may use"
        return None

    def violations(self, baseline: Config, resolved: Config) -> list[str]:
        return [
            f"it would set {change.setting}, and {why}"
            for change in difference(baseline, resolved)
            if (why := self.objection(change))
        ]
