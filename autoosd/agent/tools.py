"""The tools of a conversation. They only read, and each returns lines for the model."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from autoosd.agent import outcomes, plans
from autoosd.agent.advisor import Advice, SearchContext
from autoosd.agent.llm.question import Call, LlmClient
from autoosd.agent.options import MOST_NAMES, Options
from autoosd.agent.submission import BadCall, Reader, argument, items
from autoosd.agent.text import Published, short
from autoosd.build.excerpts import QUERY
from autoosd.change import BUILD, Change
from autoosd.errors import AutoosdError
from autoosd.experiment import Plan, Result
from autoosd.knobs import related
from autoosd.knobs.gate import UNDONE, why_inert
from autoosd.knobs.kinds import stage_of
from autoosd.machine import features
from autoosd.machine.profile import WorkloadProfile

_LOG_LINES = 30
_MOST_SIDE_EFFECTS, _MOST_UNDONE = 30, 8
_CLASSES = {
    "defence": "lowers a defence",
    "unclassified": "is unclassified",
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
        passed: list[Plan] = []
        refused, objections, builds = [], list(dict.fromkeys(reader.complaints)), 0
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
                said += self._inert_values(checked, passed)
                passed.append(checked.plan)
                builds += needs_build
            objections += [f"Experiment {number}: {line}" for line in said]
        return Submission(Advice([], refused, passed, notes), objections)

    def _check(self, arguments: object) -> Iterator[str]:
        reader = Reader(self.context.knobs)
        checked = plans.check(self.context, reader.changes(arguments))
        yield from reader.complaints
        yield from self._refusals(checked)
        yield from self._inert_values(checked, [])
        passed = {change.knob for change in checked.plan.changes}
        yield Published(f"{len(passed)} changes pass.")
        # A symbol with no prompt only follows from the others, and would tell the model nothing.
        others = self.context.kernel.options.keys() - passed
        if along := [short(e) for e in checked.effects if e.knob in others]:
            more = " ..." * (len(along) > _MOST_SIDE_EFFECTS)
            yield Published(f"They also set: {' '.join(along[:_MOST_SIDE_EFFECTS])}{more}")
        if lost := features.given_up(checked.effects):
            yield Published(f"They give up: {', '.join(lost)}")
        policy = self.context.rules.policy
        classes = [(c, policy.classify(c, checked.effects)) for c in checked.plan.changes]
        for risk, meaning in _CLASSES.items():
            if named := [change.knob for change, found in classes if found == risk]:
                yield f"Each of these {meaning}: {' '.join(named)}"

    def _refusals(self, checked: plans.Checked) -> Iterator[str]:
        for refusal in checked.refused:
            yield f"{refusal.change.assignment} is refused: {refusal.why}"
        if undone := [refusal.change.knob for refusal in checked.refused if refusal.why == UNDONE]:
            yield from Options(self.context, self._excerpts).dependencies(undone[:_MOST_UNDONE])

    def _inert_values(self, checked: plans.Checked, earlier: Sequence[Plan]) -> Iterator[str]:
        """Name the values of the champion and of earlier plans that this build would make inert.

        They are not refused, since a symbol may remove what such a value only turns off.
        """
        context = self.context
        withdrawn = {
            knob for plan in (*earlier, checked.plan) for g in plan.groups for knob in g.withdraws
        }
        replaced = {knob for change in checked.effects for knob in related.alike(change.knob)}
        for change in (*context.rules.inherited, *(c for plan in earlier for c in plan.changes)):
            why = why_inert(change, context.config, checked.config)
            if why and change.knob not in withdrawn | replaced:
                yield f"It would lose {change.assignment}: {why}"

    def _options(self, arguments: object) -> Iterator[str]:
        names = items(arguments, "names", str, MOST_NAMES)
        return Options(self.context, self._excerpts).describe(
            names, argument(arguments, "help", bool)
        )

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
            raise BadCall(
                "only a confirmed trial has a profile" if number else "none has been taken"
            )
        return profile


def _needs_build(plan: Plan) -> bool:
    withdrawn = (Change.parse(knob) for group in plan.groups for knob in group.withdraws)
    return any(stage_of(change) == BUILD for change in (*plan.changes, *withdrawn))
