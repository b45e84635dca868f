"""Each question to the model, cut to fit, and the reading of its answer.

An answer is only ever used to look up something that was offered. The model's own words are kept
as a reason, and reach no config and no command line.
"""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from string import Template
from typing import TypeVar

from autoosd.agent.advisor import Failure, SearchContext
from autoosd.agent.llm.question import (
    Allowance,
    Json,
    LlmClient,
    Question,
    UnusableReply,
    object_of,
    tokens,
)
from autoosd.agent.offers import Offer
from autoosd.agent.text import clip
from autoosd.change import Change, Refusal
from autoosd.errors import one_line
from autoosd.host.data import PACKAGE_DIR

T = TypeVar("T")
PICKS_PER_PAGE = 4
_MENUS_KEPT = 5
_SUSPECTS = 3
_MOST_LISTED = 64
_LESSONS_SHOWN = 8
_MOST_UNUSABLE_IN_A_ROW = 3
_EFFECT = {"type": "string", "enum": ["raises", "lowers", "none"]}


@dataclass
class Pick:
    """A change that the model has chosen from an offer."""

    offer: Offer
    change: Change
    explanation: str = ""

    def __str__(self) -> str:
        earlier = f" You explained: {self.explanation}" if self.explanation else ""
        return f"- {self.change.assignment}: {self.offer.text}{earlier}"


@cache
def template(name: str) -> Template:
    """Return one of the texts in prompts/."""
    return Template((PACKAGE_DIR / "agent/prompts" / f"{name}.txt").read_text(encoding="utf-8"))


def _list_of(key: str, item: Json, most: int, least: int = 0) -> Json:
    return object_of(**{key: Json(type="array", items=item, minItems=least, maxItems=most)})


def _one_of(words: Sequence[str]) -> Json:
    return Json(type="string", enum=list(dict.fromkeys(words)))


def _lines(items: Sequence[object]) -> str:
    return "\n".join(map(str, items))


def _word(answer: object, key: str) -> str:
    value = answer.get(key) if isinstance(answer, dict) else None
    return value.strip() if isinstance(value, str) else ""


def _has_effect(answer: object) -> bool:
    return _word(answer, "effect").lower() in _EFFECT["enum"]


@dataclass
class PromptBuilder:
    """Writes the questions of one search, asks them within its allowance, and reads the answers."""

    client: LlmClient
    allowance: Allowance
    background: str = ""
    _answered_steps: set[str] = field(default_factory=set)
    _unusable_by_step: dict[str, UnusableReply] = field(default_factory=dict)
    _unusable_in_a_row: list[UnusableReply] = field(default_factory=list)

    @property
    def failure(self) -> UnusableReply | None:
        """The error that ended the search, or that of a step to which no reply was usable."""
        if len(self._unusable_in_a_row) >= _MOST_UNUSABLE_IN_A_ROW:
            return self._unusable_in_a_row[-1]
        for step, error in self._unusable_by_step.items():
            if step not in self._answered_steps:
                return error
        return None

    def brief(
        self,
        context: SearchContext,
        side_effects: Sequence[Change] = (),
        refused: Sequence[Refusal] = (),
    ) -> None:
        """Set the background that heads each question: the goal, and as many facts as fit."""
        room, survey = self.client.room, context.survey
        newest = context.rules.lessons[::-1]
        refusals = [*context.refused, *refused][::-1]
        refusal_lines = [f"Refused: {r.change.assignment} ({r.why})" for r in refusals]
        score_lines = [
            f"Measured {lesson.detail}: {' '.join(lesson.changes)}"
            for lesson in newest
            if lesson.finding not in ("fails", "surprise")
        ]
        failure_lines = [
            f"Failed: {' '.join(lesson.changes)} ({lesson.detail})"
            for lesson in newest
            if lesson.finding == "fails"
        ]
        # A line is taken from each sort in turn, so that none crowds the others out.
        sorts = [
            refusal_lines[:_LESSONS_SHOWN],
            survey.hardware,
            survey.hot_spots,
            score_lines[:_LESSONS_SHOWN],
            failure_lines[:_LESSONS_SHOWN],
        ]
        if side_effects:
            sorts.append([f"Just changed: {' '.join(c.setting for c in side_effects)}"])
        goal = clip(self.client.clean(one_line(context.objective, 500)), room // 5)
        lines, left = [f"The goal: {goal}"], room // 4
        for line in filter(None, itertools.chain(*itertools.zip_longest(*sorts))):
            # Cleaned before it is cut, since half of a secret no longer looks like one.
            line = clip(self.client.clean(one_line(line, 2000)), room // 16)
            if (left := left - tokens(line)) >= 0:
                lines.append(line)
        self.background = _lines(lines)

    def _question(self, step: str, schema: Json, **blanks: object) -> Question:
        prompt = template(step).substitute(blanks, background=self.background)
        prompt = self.client.clean(prompt, published=True)
        return Question(step, template("system").template, prompt, schema, quotes_kernel=True)

    def _fitting(self, make: Callable[[Sequence[T]], Question], items: Sequence[T]) -> Sequence[T]:
        """Return as many of the first items as a question has room for."""
        low, high = 0, min(len(items), _MOST_LISTED)
        while low < high:
            middle = (low + high + 1) // 2
            fits = make(items[:middle]).tokens <= self.client.room
            low, high = (middle, high) if fits else (low, middle - 1)
        return items[:low]

    def _ask(
        self, question: Question, key: str, was_offered: Callable[[object], bool]
    ) -> list[object]:
        """Return the list under `key`. A list with nothing that was offered is no answer."""

        def is_answer(reply: Json) -> bool:
            items = reply.get(key)
            if not isinstance(items, list):
                return False
            if not items:
                return not question.schema["properties"][key]["minItems"]
            return any(map(was_offered, items[:_MOST_LISTED]))

        try:
            reply = self.client.ask(replace(question, is_answer=is_answer), self.allowance)
        except UnusableReply as error:
            self._unusable_by_step[question.step] = error
            self._unusable_in_a_row.append(error)
            if len(self._unusable_in_a_row) >= _MOST_UNUSABLE_IN_A_ROW:
                self.allowance.calls = 0
            return []
        self._answered_steps.add(question.step)
        self._unusable_in_a_row.clear()
        answers = reply.get(key)
        return answers[:_MOST_LISTED] if isinstance(answers, list) else []

    def prune(self, menus: Sequence[str]) -> list[int]:
        """Ask which menus bear on the goal, and return their indices."""

        def make(shown: Sequence[str]) -> Question:
            number = Json(type="integer", enum=list(range(1, len(shown) + 1)))
            listing = _lines([f"{n}. {one_line(menu, 200)}" for n, menu in enumerate(shown, 1)])
            schema = _list_of("menus", number, _MENUS_KEPT)
            return self._question("prune", schema, menus=listing, most=_MENUS_KEPT)

        shown = self._fitting(make, menus)
        indices = {str(index + 1): index for index in range(len(shown))}
        if not shown:
            return []
        named = map(str, self._ask(make(shown), "menus", lambda answer: str(answer) in indices))
        return [indices[name] for name in dict.fromkeys(named) if name in indices][:_MENUS_KEPT]

    def propose(self, offers: Sequence[Offer]) -> tuple[list[Pick], int]:
        """Show one page of offers. Returns the picks, and how many offers are dealt with."""

        def make(shown: Sequence[Offer]) -> Question:
            settings = _one_of([move.assignment for offer in shown for move in offer.moves])
            schema = _list_of(
                "options", object_of(setting=settings, effect=_EFFECT), PICKS_PER_PAGE
            )
            return self._question("propose", schema, options=_lines(shown), most=PICKS_PER_PAGE)

        shown = self._fitting(make, offers)

        def was_offered(answer: object) -> bool:
            setting = _word(answer, "setting")
            return _has_effect(answer) and any(offer.pick(setting) for offer in shown)

        picks: dict[str, Pick] = {}
        for answer in self._ask(make(shown), "options", was_offered) if shown else ():
            for offer in shown if _word(answer, "effect").lower() == "raises" else ():
                if change := offer.pick(_word(answer, "setting")):
                    picks.setdefault(offer.key, Pick(offer, change))
        return list(picks.values())[:PICKS_PER_PAGE], max(len(shown), 1)

    def judge(self, picks: Sequence[Pick], explain: bool = True) -> Iterator[Pick]:
        """Ask about the picks again, and yield those that the model still says raise the goal."""

        def make(shown: Sequence[Pick]) -> Question:
            setting = _one_of([pick.change.assignment for pick in shown])
            words = {"explanation": Json(type="string", maxLength=200)} if explain else {}
            item = object_of(setting=setting, **words, effect=_EFFECT)
            schema = _list_of("options", item, len(shown), least=len(shown))
            return self._question(
                "explain" if explain else "recheck", schema, options=_lines(shown)
            )

        shown = self._fitting(make, picks)
        names = {pick.change.assignment.lower() for pick in shown}

        def was_offered(answer: object) -> bool:
            return _has_effect(answer) and _word(answer, "setting").lower() in names

        answers = self._ask(make(shown), "options", was_offered) if shown else []
        for pick in shown:
            name = pick.change.assignment.lower()
            own = [answer for answer in answers if _word(answer, "setting").lower() == name]
            if {_word(answer, "effect").lower() for answer in own} == {"raises"}:
                yield replace(pick, explanation=one_line(_word(own[0], "explanation"), 200))

    def suspects(self, failure: Failure) -> list[str]:
        """Ask which changes have caused a failure, and return their knobs."""
        cause = clip(self.client.clean(failure.cause), self.client.room // 8)

        def make(changes: Sequence[Change], log: Sequence[str]) -> Question:
            names = [change.assignment for change in changes]
            schema = _list_of("suspects", _one_of(names), _SUSPECTS)
            blanks = {"changes": _lines(names), "log": _lines(log[::-1]) or "(nothing)"}
            return self._question("correct", schema, cause=cause, most=_SUSPECTS, **blanks)

        changes = self._fitting(lambda some: make(some, []), failure.changes)
        # Filtered as one text, since a PEM block has several lines.
        lines = self.client.clean(_lines(failure.log[-4 * _MOST_LISTED :])).splitlines()
        log = self._fitting(lambda last: make(changes, last), lines[::-1])
        knobs = {name.lower(): c.knob for c in changes for name in (c.assignment, c.knob)}

        def knob_of(answer: object) -> str | None:
            return knobs.get(str(answer).strip().lower())

        answers = self._ask(make(changes, log), "suspects", lambda answer: bool(knob_of(answer)))
        return list(dict.fromkeys(filter(None, map(knob_of, answers))))[:_SUSPECTS]
