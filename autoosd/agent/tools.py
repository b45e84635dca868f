"""The tools of a conversation. They only read, and each returns lines for the model."""

import difflib
import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

from autoosd.agent import outcomes, plans
from autoosd.agent.advisor import Advice, SearchContext
from autoosd.agent.llm.question import Call, LlmClient
from autoosd.agent.submission import BadCall, Reader, argument, items, knob_named
from autoosd.agent.text import Published
from autoosd.build.excerpts import MOST_QUERIES, QUERY
from autoosd.change import BUILD, SYMBOL_PREFIX, Change
from autoosd.errors import AutoosdError, one_line
from autoosd.experiment import Plan, Result
from autoosd.knobs.domain import Choices, Knob
from autoosd.knobs.kinds import stage_of
from autoosd.machine.profile import WorkloadProfile

_MOST_NAMES, _MOST_MATCHES = 150, 24
_PATTERN = re.compile(r"[\w:./*@+-]{2,160}", re.ASCII)
_COMMON_VALUES = ("0", "1", "off")  # to find what locks a knob whose values are not known
_LOG_LINES = 30
_MOST_SIDE_EFFECTS = 30
_CLASSES = {
    "feature": "loses a feature",
    "defence": "lowers a defence",
    "unclassified": "needs the administrator's approval before it is kept",
}


@dataclass(frozen=True)
class Submission:
    """What passes the gate of a model's experiments, and what the model is told of the rest."""

    advice: Advice
    objections: list[str]


@dataclass(frozen=True)
class Toolbox:
    """Carries out a model's calls, on what one round's context holds."""

    context: SearchContext
    client: LlmClient
    send_logs: bool

    def run(self, call: Call) -> list[str]:
        """Return the result of any call but `submit`. Raises `BadCall`."""
        tools: dict[str, Callable[[object], Iterator[str]]] = {
            "options": self._options,
            "profile": self._profile,
            "source": self._source,
            "trial": self._trial,
            "check": self._check,
        }
        if call.tool not in tools:
            raise BadCall(f"there is no such tool, only {', '.join(tools)} and submit")
        return list(tools[call.tool](call.arguments))

    def submit(self, arguments: object) -> Submission:
        """Pass the submitted experiments through the gate and the budget. Raises `BadCall`."""
        context, reader = self.context, Reader(self.context.knobs)
        wanted, notes = reader.submission(arguments)
        passed, refused, objections, builds = [], [], list(reader.complaints), 0
        for number, plan in enumerate(wanted, 1):
            checked = plans.check(context, plan)
            refused += checked.refused
            said = list(self._refusals(checked))
            needs_build = _needs_build(checked.plan)
            if not (checked.plan.groups or checked.plan.sweeps):
                said.append("Nothing of it is left.")
            elif len(passed) >= context.trials_left:
                said.append("No trial is left for it.")
            elif needs_build and builds >= context.builds_left:
                said.append("No build is left for it. Join its symbols to another experiment.")
            else:
                passed.append(checked.plan)
                builds += needs_build
            objections += [f"Experiment {number}: {line}" for line in said]
        return Submission(Advice([], refused, passed, notes), objections)

    def _check(self, arguments: object) -> Iterator[str]:
        reader = Reader(self.context.knobs)
        checked = plans.check(self.context, reader.changes(arguments))
        yield from reader.complaints
        yield from self._refusals(checked)
        passed = {change.knob for change in checked.plan.changes}
        yield Published(f"{len(passed)} changes pass.")
        if along := [_short(effect) for effect in checked.effects if effect.knob not in passed]:
            more = f" and {len(along) - _MOST_SIDE_EFFECTS} more" * (
                len(along) > _MOST_SIDE_EFFECTS
            )
            yield Published(f"They also set: {' '.join(along[:_MOST_SIDE_EFFECTS])}{more}")
        policy = self.context.rules.policy
        classes = [(c, policy.classify(c, checked.effects)) for c in checked.plan.changes]
        for risk, meaning in _CLASSES.items():
            if named := [change.knob for change, found in classes if found == risk]:
                yield f"Each of these {meaning}: {' '.join(named)}"

    def _refusals(self, checked: plans.Checked) -> Iterator[str]:
        for refusal in checked.refused:
            yield f"{refusal.change.assignment} is refused: {refusal.why}"

    def _options(self, arguments: object) -> Iterator[str]:
        with_help = argument(arguments, "help", bool)
        names: list[str] = []
        for pattern in items(arguments, "names", str, _MOST_NAMES):
            if not (found := self._matching(pattern.partition("=")[0].strip())):
                yield self._unknown(pattern)
            elif len(found) > _MOST_MATCHES:
                yield from self._overview(pattern, found)
            else:
                names += found
        names = list(dict.fromkeys(names))[: 2 * _MOST_NAMES]
        # The dependencies are what locks a symbol that offers no other value.
        symbols = [
            n for n in names if n.startswith(SYMBOL_PREFIX) and (with_help or self._is_fixed(n))
        ]
        queries = {name: f"symbol {name.removeprefix(SYMBOL_PREFIX)}" for name in symbols}
        dependencies = self._excerpts(list(queries.values())[:MOST_QUERIES])
        for name in names:
            needs = dependencies.get(queries.get(name, ""), "")
            if not with_help:
                needs = "; ".join(p for p in needs.split("; ") if not p.startswith("select "))
            yield self._option(name)
            if needs:
                yield Published(f"  {needs if with_help else one_line(needs, 200)}")
            if with_help and (knob := self.context.knobs.get(name)):
                option = self.context.kernel.options.get(name)
                yield Published(f"  {option.prompt}. {knob.help}" if option else f"  {knob.help}")

    def _overview(self, pattern: str, names: Sequence[str]) -> Iterator[str]:
        """Of many knobs, name only those that are worth a closer look."""
        context = self.context
        symbols = (name for name in names if context.config.get(name) == "y")
        can_go = (
            name.removeprefix(SYMBOL_PREFIX)
            for name in symbols
            if not self._is_fixed(name)
            and not context.rules.objection(Change(knob=name, old="y", new="n"))
        )
        yield f"{pattern} matches {len(names)} knobs."
        if shown := list(itertools.islice(can_go, _MOST_NAMES)):
            yield Published(f"  Symbols that are on, and not locked: {' '.join(shown)}")
        if others := [name for name in names if not name.startswith(SYMBOL_PREFIX)]:
            yield f"  {' '.join(others[:_MOST_NAMES])}"

    def _matching(self, pattern: str) -> list[str]:
        context = self.context
        if not _PATTERN.fullmatch(pattern) or pattern.count("*") > 4:
            return []
        for name in (knob_named(pattern, context.knobs), SYMBOL_PREFIX + pattern):
            if name in context.knobs or name in context.config:
                return [name]
        if "*" not in pattern:
            return []
        lower = pattern.lower()
        known = {**context.knobs, **{k: None for k, v in context.config.items() if v != "n"}}
        return [
            name
            for name in known
            if fnmatchcase(name.lower(), lower)
            or fnmatchcase(name.split(":", 1)[-1].removeprefix(SYMBOL_PREFIX).lower(), lower)
        ]

    def _unknown(self, pattern: str) -> str:
        shown = one_line(pattern, 80)
        if shown.isupper() and "*" not in shown:
            return f"{shown} is off and cannot be turned on here, or does not exist."
        others = [name for name in self.context.knobs if not name.startswith(SYMBOL_PREFIX)]
        close = difflib.get_close_matches(shown, others, n=2, cutoff=0.8)
        return f"{shown} is no knob here." + (f" There is {' and '.join(close)}." if close else "")

    def _is_fixed(self, symbol: str) -> bool:
        option = self.context.kernel.options.get(symbol)
        return not option or not (option.alternatives or option.choice or option.span)

    def _option(self, name: str) -> str:
        """Return a knob's value, its domain, and why it may not change, if it may not."""
        context = self.context
        if name.startswith(SYMBOL_PREFIX) and self._is_fixed(name):
            value = context.config.get(name, "n")
            shown = "(text)" if value.startswith('"') else value
            return Published(f"{name}={shown}, which cannot be set directly")
        knob, option = context.knobs[name], context.kernel.options.get(name)
        line = f"{name}={knob.value}" if knob.value else name
        if option and option.choice:
            line += ", in a choice"
        elif not option or option.span:
            line += f", {knob.domain}"
        if stage_of(Change.parse(name)) not in context.stages:
            return f"{line}; not tuned here"
        return line + self._lock(knob)

    def _lock(self, knob: Knob) -> str:
        rules, domain = self.context.rules, knob.domain
        values = domain.values if isinstance(domain, Choices) else domain.levels() or _COMMON_VALUES
        moves = [Change(knob=knob.name, old=knob.value, new=v) for v in values if v != knob.value]
        objections = {move.new: why for move in moves if (why := rules.objection(move))}
        if not objections:
            lowers = moves and all(rules.policy.classify(move) == "defence" for move in moves)
            return "; lowers a defence, which is traded" if lowers else ""
        which = "locked" if len(objections) == len(moves) else f"not {' or '.join(objections)}"
        return f"; {which}: {next(iter(objections.values()))}"

    def _source(self, arguments: object) -> Iterator[str]:
        path = argument(arguments, "path", str).strip().rstrip("/") or "."
        text = argument(arguments, "query", str).strip().removesuffix("()")
        query = (
            f"show {path} {text or 1}" if text.isdigit() or not text else f"search {path} {text}"
        )
        if not QUERY.fullmatch(query):
            raise BadCall("`query` is up to 100 characters of ASCII, and `path` is in the tree")
        answer = self._excerpts([query]).get(query) or "Nothing can be read there."
        # Filtered as one text, since a PEM block has several lines.
        yield from map(Published, self.client.clean(answer, published=True).split("\n"))

    def _excerpts(self, queries: Sequence[str]) -> dict[str, str]:
        resolver, valid = self.context.resolver, [q for q in queries if QUERY.fullmatch(q)]
        if not (resolver and valid):
            return {}
        try:
            return resolver.excerpts(self.context.config, valid)
        except AutoosdError:  # an older builder, say; the round can do without
            return {}

    def _result(self, number: int) -> Result:
        for result in self.context.results:
            if result.id == number:
                return result
        raise BadCall("the brief lists no trial of that number")

    def _trial(self, arguments: object) -> Iterator[str]:
        result = self._result(argument(arguments, "number", int))
        yield from outcomes.details(result, self.context.results)
        logs = self.context.failure_logs
        log = logs(result.id) if result.outcome == "failed" and self.send_logs and logs else []
        if log:
            # Filtered as one text, since a PEM block has several lines.
            lines = self.client.clean("\n".join(log[-200:])).split("\n")
            yield Published("Its log, the last line first:")
            yield from (line[:300] for line in lines[::-1][:_LOG_LINES])

    def _profile(self, arguments: object) -> Iterator[str]:
        *earlier, profile = map(self._profile_of, items(arguments, "trials", int, 2) or [0])
        if earlier:
            yield from profile.against(earlier[0]) or ["They differ by no more than a tenth."]
        else:
            yield from map(str, profile.symbols)
            yield from profile.summary()[bool(profile.symbols) :]

    def _profile_of(self, number: int) -> WorkloadProfile:
        profile = self._result(number).observation.profile if number else self.context.stock_profile
        if not profile:
            raise BadCall("no such profile was taken; only stock and confirmed trials have one")
        return profile


def _needs_build(plan: Plan) -> bool:
    withdrawn = (Change.parse(knob) for group in plan.groups for knob in group.withdraws)
    return any(stage_of(change) == BUILD for change in (*plan.changes, *withdrawn))


def _short(change: Change) -> str:
    value = "(text)" if change.new.startswith('"') else change.new
    return f"{change.knob.removeprefix(SYMBOL_PREFIX)}={value}"
