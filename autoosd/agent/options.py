"""The tool `options`: knobs with their values and domains, and what locks them."""

import difflib
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

from autoosd.agent.advisor import SearchContext
from autoosd.agent.submission import knob_named
from autoosd.agent.text import Published, short
from autoosd.build.excerpts import MOST_QUERIES
from autoosd.change import SYMBOL_PREFIX, Change
from autoosd.errors import one_line
from autoosd.knobs.domain import Choices
from autoosd.knobs.kinds import kind_of

MOST_NAMES = 150
_MOST_MATCHES, _MOST_EXPLAINED = 30, 12
_PATTERN = re.compile(r"[\w:./*@+-]{2,160}", re.ASCII)
_SYMBOL = re.compile(r"[A-Z0-9_]{2,80}")
_COMMON_VALUES = ("0", "1", "off")  # to find what locks a knob whose values are not known
_OPEN = "is not locked"
_FIXED = "follows from other symbols"


@dataclass(frozen=True)
class Options:
    """Describes the knobs of one round in few tokens."""

    context: SearchContext
    excerpts: Callable[[Sequence[str]], Mapping[str, str]]

    def describe(self, patterns: Sequence[str], with_help: bool) -> Iterator[str]:
        """Yield lines on the knobs that these names and patterns match."""
        names: dict[str, bool] = {}  # each with whether it was asked for by its name
        for pattern in (each.partition("=")[0].strip() for each in patterns):
            if name := self._named(pattern):
                names[name] = True
                continue
            if _SYMBOL.fullmatch(pattern):  # it may be hidden by what it depends on
                names[SYMBOL_PREFIX + pattern.removeprefix(SYMBOL_PREFIX)] = True
                continue
            found = self._matching(pattern)
            if len(found) > _MOST_MATCHES:
                yield f"{len(found)} knobs match {pattern}, so only some are named."
                yield from self._overview(found)
            elif found:
                names = dict.fromkeys(found, False) | names
            else:
                yield self._unknown(pattern)
        if with_help and len(names) > _MOST_EXPLAINED:
            yield Published(f"Help is given for at most {_MOST_EXPLAINED} knobs a call.")
            with_help = False
        # A symbol that offers no other value is explained by its dependencies.
        alone = [
            n for n, is_named in names.items() if with_help or (is_named and self._is_fixed(n))
        ]
        yield from self._explained(alone, with_help)
        yield from self._by_state([name for name in names if name not in alone][: 2 * MOST_NAMES])

    def _named(self, text: str) -> str | None:
        known, config = self.context.knobs, self.context.config
        names = (knob_named(text, known), SYMBOL_PREFIX + text)
        return next((name for name in names if name in known or name in config), None)

    def _matching(self, pattern: str) -> list[str]:
        if not _PATTERN.fullmatch(pattern) or not 0 < pattern.count("*") <= 4:
            return []
        return [
            name
            for name in self.context.knobs
            if fnmatchcase(name.lower(), pattern.lower())
            or fnmatchcase(name.removeprefix(kind_of(name).prefix).lower(), pattern.lower())
        ]

    def _unknown(self, pattern: str) -> str:
        shown = one_line(pattern, 80)
        if "*" in shown:
            return f"No knob that can be set matches {shown}."
        if shown.isupper():
            return f"{shown} is not known."
        others = {name.partition(":")[2]: name for name in self.context.knobs if ":" in name}
        alike = difflib.get_close_matches(shown.split(":", 1)[-1], others, n=2, cutoff=0.8)
        close = [others[name] for name in alike]
        return f"{shown} is no knob here." + (f" There is {' and '.join(close)}." if close else "")

    def _overview(self, names: Sequence[str]) -> Iterator[str]:
        on = [name for name in names if self.context.config.get(name) == "y"]
        others = [name for name in names if not name.startswith(SYMBOL_PREFIX)]
        if shown := self._unlocked(on, MOST_NAMES):
            yield Published(f"  On, and not locked: {shown}")
        if shown := self._unlocked(others, _MOST_MATCHES):
            yield f"  Not locked: {shown}"

    def _unlocked(self, names: Sequence[str], most: int) -> str:
        looked_at = names[: 10 * most]  # each costs a pass through the rules
        found = [n.removeprefix(SYMBOL_PREFIX) for n in looked_at if self._state(n) == _OPEN]
        is_cut = len(found) > most or len(names) > len(looked_at)
        return " ".join([*found[:most], "..."] if is_cut else found)

    def dependencies(self, symbols: Sequence[str]) -> Iterator[str]:
        """Yield what keeps each of these symbols as it is."""
        return self._explained(symbols, with_help=False)

    def _explained(self, names: Sequence[str], with_help: bool) -> Iterator[str]:
        symbols = [name for name in names if name.startswith(SYMBOL_PREFIX)][:MOST_QUERIES]
        queries = {name: f"symbol {name.removeprefix(SYMBOL_PREFIX)}" for name in symbols}
        answers = self.excerpts(list(queries.values()))
        for name in names:
            prefix = SYMBOL_PREFIX if name.startswith(SYMBOL_PREFIX) else ""
            facts = answers.get(queries.get(name, ""), "").split("; ")
            if not (any(facts) or self._named(name)):
                yield self._unknown(name)
                continue
            yield f"{prefix}{self._entry(name)} {self._state(name)}"
            if facts := [f for f in facts if f and (with_help or not f.startswith("select "))]:
                yield Published(f"  {one_line('; '.join(facts), 600 if with_help else 200)}")
            if with_help and (knob := self.context.knobs.get(name)):
                option = self.context.kernel.options.get(name)
                yield Published(f"  {option.prompt}. {knob.help}" if option else f"  {knob.help}")

    def _by_state(self, names: Sequence[str]) -> Iterator[str]:
        groups = defaultdict[str, list[str]](list, {_OPEN: []})
        for name in names:
            groups[self._state(name)].append(name)
        for state, group in groups.items():
            symbols = [name for name in group if name.startswith(SYMBOL_PREFIX)]
            if group:
                yield f"Each of these {state}:"
            if symbols:
                yield Published(f"  {' '.join(map(self._entry, symbols))}")
            yield from (f"  {self._entry(name)}" for name in group if name not in symbols)

    def _is_fixed(self, name: str) -> bool:
        option = self.context.kernel.options.get(name)
        has_values = option and (option.alternatives or option.choice or option.span)
        return name.startswith(SYMBOL_PREFIX) and not has_values

    def _entry(self, name: str) -> str:
        """Return a knob with its value, and with its domain unless that is on and off."""
        knob, option = self.context.knobs.get(name), self.context.kernel.options.get(name)
        if knob and not option:
            return f"{name}{f'={knob.value}' if knob.value else ''} ({knob.domain})"
        entry = short(Change(knob=name, new=self.context.config.get(name, "n")))
        if knob and option and (option.choice or option.span):
            return f"{entry} ({'a choice' if option.choice else knob.domain})"
        return entry

    def _state(self, name: str) -> str:
        """Say whether a knob may change, and if not, why."""
        if self._is_fixed(name):
            return _FIXED
        if kind_of(name).stage not in self.context.stages:
            return "is not tuned here"
        knob, rules = self.context.knobs[name], self.context.rules
        domain = knob.domain
        values = domain.values if isinstance(domain, Choices) else domain.levels() or _COMMON_VALUES
        moves = [Change(knob=name, old=knob.value, new=v) for v in values if v != knob.value]
        objections = {move.new: why for move in moves if (why := rules.objection(move))}
        if not objections:
            lowers = moves and all(rules.policy.classify(move) == "defence" for move in moves)
            return "is not locked, and lowers a traded defence" if lowers else _OPEN
        which = (
            "is locked" if len(objections) == len(moves) else f"may not be {'|'.join(objections)}"
        )
        return f"{which}, as {next(iter(objections.values()))}"
