"""A language model as advisor, and the catalog in its place while it cannot be had."""

from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from autoosd.agent.advisor import Advice, Advisor, Failure, Situation
from autoosd.agent.asking import Asker
from autoosd.agent.builtin import CatalogAdvisor
from autoosd.agent.walk import Walk
from autoosd.errors import one_line
from autoosd.host.journal import Event, report
from autoosd.llm.question import Allowance, AllowanceSpent, Oracle, Unavailable, Usage
from autoosd.settings import LlmSettings

T = TypeVar("T")


class ModelAdvisor:
    def __init__(self, settings: LlmSettings, oracle: Oracle) -> None:
        self.name = f"model {one_line(settings.model, 80)}"
        self._settings, self._oracle = settings, oracle

    @property
    def usage(self) -> Usage:
        return self._oracle.usage

    def _asker(self, first: bool) -> Asker:
        settings = self._settings
        calls = settings.search_calls if first else settings.round_calls
        tokens = settings.search_tokens * calls // settings.search_calls
        return Asker(self._oracle, Allowance(calls, tokens))

    def advise(self, situation: Situation) -> Advice:
        return Walk(situation, self._asker(situation.first), self._settings).run()

    def suspects(self, failure: Failure) -> list[str]:
        if not self._settings.send_logs:
            failure = Failure(failure.changes, failure.cause, [])
        with suppress(AllowanceSpent):
            return self._asker(first=False).suspects(failure)
        return []


class WithStandIn:
    """Its name is that of whoever answered last."""

    def __init__(self, model: Advisor) -> None:
        self.name, self._model = model.name, model

    @property
    def usage(self) -> Usage:
        return self._model.usage

    def _consult(self, ask: Callable[[Advisor], T]) -> T:
        self.name = self._model.name
        try:
            return ask(self._model)
        except Unavailable as error:
            report(Event.NOTICE, f"going on with the catalog: {error.cause}")
            self.name = f"catalog, standing in for the {self._model.name}"
            return ask(CatalogAdvisor())

    def advise(self, situation: Situation) -> Advice:
        return self._consult(lambda advisor: advisor.advise(situation))

    def suspects(self, failure: Failure) -> list[str]:
        return self._consult(lambda advisor: advisor.suspects(failure))
