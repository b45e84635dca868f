"""The schemas of the tools, and the reading of the experiments that a model submits."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import Any, TypeVar

from autoosd.agent.llm.question import Json, Tool, object_of
from autoosd.agent.plans import MOST_SWEEPS
from autoosd.change import Change
from autoosd.errors import one_line
from autoosd.experiment import Expectation, Group, Plan, Sweep
from autoosd.host.data import packaged_toml
from autoosd.knobs.catalog import entries
from autoosd.knobs.domain import Knob
from autoosd.knobs.kinds import KINDS

T = TypeVar("T")
SUBMIT = "submit"
MOST_EXPERIMENTS, MOST_CHANGES = 6, 80
_LONGEST_NOTES, _LONGEST_HYPOTHESIS, _LONGEST_REASON = 2000, 400, 200
_ASSIGNMENT = re.compile(r"[\w:./*@+-]{1,160}(=[ -~]{0,200})?", re.ASCII)
_RANGE = re.compile(r"(-?\d{1,19})\.\.(-?\d{1,19})", re.ASCII)
_TYPE_NAMES = {list: "a list", str: "a string", dict: "an object", bool: "true or false"}


class BadCall(Exception):
    """A call's arguments do not fit its tool. The message is for the model."""


def words() -> Mapping[str, Any]:
    """Return the tables of prompts/conversation.toml."""
    return packaged_toml("agent/prompts/conversation.toml")


@cache
def tools() -> tuple[Tool, ...]:
    """Return the tools that a model is offered. They never vary, so that servers can cache them."""
    text, number = Json(type="string"), Json(type="integer")

    def list_of(item: Json) -> Json:
        return Json(type="array", items=item)

    def described(**properties: Json) -> Json:
        said = words()["arguments"]
        for name in properties.keys() & said.keys():
            properties[name] = properties[name] | {"description": said[name]}
        return object_of(**properties)

    group = described(changes=list_of(text), withdraw=list_of(text), why=text)
    experiment = described(
        hypothesis=text,
        changes=list_of(text),
        groups=list_of(group),
        sweeps=list_of(text),
        metric=text,
        percent=Json(type="number"),
    )
    parameters = {
        "options": object_of(names=list_of(text), help=Json(type="boolean")),
        "profile": object_of(trials=list_of(number)),
        "source": object_of(query=text, path=text),
        "trial": object_of(number=number),
        "check": described(changes=list_of(text)),
        SUBMIT: object_of(experiments=list_of(experiment), notes=text),
    }
    return tuple(Tool(name, words()["tools"][name], each) for name, each in parameters.items())


def argument(arguments: object, name: str, kind: type[T]) -> T:
    """Return an argument, or the empty value of its type if it is left out."""
    if not isinstance(arguments, dict):
        raise BadCall(f"`{name}` must be inside a JSON object")
    if (value := arguments.get(name)) is None:
        return kind()
    if not isinstance(value, kind):
        raise BadCall(f"`{name}` must be {_TYPE_NAMES.get(kind, 'a whole number')}")
    return value


def items(arguments: object, name: str, kind: type[T], most: int) -> list[T]:
    """Return an argument that is a list of at most `most` items of one type."""
    given: list[Any] = argument(arguments, name, list)
    if len(given) > most:
        raise BadCall(f"`{name}` may have at most {most} items")
    if not all(isinstance(item, kind) for item in given):
        raise BadCall(f"each of `{name}` must be {_TYPE_NAMES.get(kind, 'a whole number')}")
    return given


def knob_named(name: str, knobs: Mapping[str, Knob]) -> str:
    """Return a knob's full name, where its kind's prefix was left out."""
    return next((kind.prefix + name for kind in KINDS if kind.prefix + name in knobs), name)


@dataclass
class Reader:
    """Makes a call's arguments into plans. What names no knob is left out, with a complaint."""

    knobs: Mapping[str, Knob]
    complaints: list[str] = field(default_factory=list)

    def submission(self, arguments: object) -> tuple[list[Plan], str]:
        """Return the plans and the notes of a call of `submit`."""
        if not isinstance(arguments, dict) or "experiments" not in arguments:
            raise BadCall("`experiments` is missing")
        experiments = items(arguments, "experiments", dict, MOST_EXPERIMENTS)
        notes = one_line(argument(arguments, "notes", str), _LONGEST_NOTES)
        return [self._plan(each) for each in experiments], notes

    def changes(self, arguments: object) -> Plan:
        """Return the plan of a call of `check`, with a group for each change."""
        return Plan(groups=self._single_changes(arguments, reason=""))

    def _single_changes(self, arguments: object, reason: str) -> list[Group]:
        """Return a group for each of `changes`, with the catalog's reason where it has one."""
        groups = []
        for change in filter(
            None, map(self._change, items(arguments, "changes", str, MOST_CHANGES))
        ):
            entry = entries().get(change.assignment)
            groups.append(Group(changes=[change.but(reason=entry.why if entry else reason)]))
        return groups

    def _plan(self, arguments: Json) -> Plan:
        groups = map(self._group, items(arguments, "groups", dict, MOST_CHANGES))
        sweeps = map(self._sweep, items(arguments, "sweeps", str, MOST_SWEEPS))
        hypothesis = one_line(argument(arguments, "hypothesis", str), _LONGEST_HYPOTHESIS)
        singles = self._single_changes(arguments, one_line(hypothesis, _LONGEST_REASON))
        plan = Plan(
            hypothesis=hypothesis,
            groups=[*singles, *filter(None, groups)],
            sweeps=[sweep for sweep in sweeps if sweep],
            expected=_expectation(arguments),
        )
        if len(plan.changes) > MOST_CHANGES:
            raise BadCall(f"an experiment may have at most {MOST_CHANGES} changes")
        return plan

    def _group(self, arguments: Json) -> Group | None:
        reason = one_line(argument(arguments, "why", str), _LONGEST_REASON)
        given = [self._change(text) for text in items(arguments, "changes", str, MOST_CHANGES)]
        gone = [self._change(text) for text in items(arguments, "withdraw", str, MOST_CHANGES)]
        if not (given or gone) or None in given or None in gone:
            return None
        return Group(
            changes=[change.but(reason=reason) for change in given if change],
            withdraws=[change.knob for change in gone if change],
        )

    def _change(self, text: str) -> Change | None:
        if _ASSIGNMENT.fullmatch(text.strip()):
            change = Change.parse(text.strip())
            knob = knob_named(change.knob, self.knobs)
            if knob.startswith(tuple(kind.prefix for kind in KINDS)):
                return change.but(knob=knob)
        self.complaints.append(
            f"{one_line(text, 80)} names no knob. It is left out, with its group."
        )
        return None

    def _sweep(self, text: str) -> Sweep | None:
        if not (change := self._change(text)):
            return None
        if bounds := _RANGE.fullmatch(change.new):
            return Sweep(knob=change.knob, low=int(bounds[1]), high=int(bounds[2]))
        return Sweep(knob=change.knob, values=change.new.split("|") if change.new else [])


def _expectation(arguments: Json) -> Expectation | None:
    percent, metric = arguments.get("percent"), one_line(argument(arguments, "metric", str), 80)
    if not isinstance(percent, int | float) or not -100 <= percent <= 10_000:
        return None
    return Expectation(metric="" if metric.lower() == "score" else metric, percent=percent)
