"""A language model as advisor, and the catalog in its place while it cannot be had."""

from contextlib import suppress
from pathlib import Path

from autoosd.agent.advisor import Advice, Advisor, Failure, SearchContext
from autoosd.agent.catalog_advisor import CatalogAdvisor
from autoosd.agent.conversation import Conversation, NotHeld
from autoosd.agent.llm.question import (
    Allowance,
    AllowanceSpent,
    ChatClient,
    Unavailable,
    UnusableReply,
    Usage,
)
from autoosd.agent.prompting import PromptBuilder
from autoosd.agent.transcript import TranscriptFile
from autoosd.agent.walk import Walk
from autoosd.errors import AutoosdError, one_line
from autoosd.host.journal import Event, report
from autoosd.settings import LlmSettings

_MOST_FAILED_SEARCHES = 5
_LEAST_WALK = 4  # requests


class KeepsFailing(AutoosdError):
    """Search after search was paid for in vain. This pauses a campaign, where waiting would not."""


class ModelAdvisor:
    """The advisor that asks a language model."""

    def __init__(
        self, settings: LlmSettings, client: ChatClient, folder: Path | None = None
    ) -> None:
        """Conversations are stored in `folder`, if one is given."""
        self.name = f"model {one_line(settings.model, 80)}"
        self._settings, self._client, self._folder = settings, client, folder
        self._failed_searches: list[Unavailable] = []

    @property
    def usage(self) -> Usage:
        return self._client.usage

    def _allowance(self, first: bool) -> Allowance:
        """Return what one walk may ask."""
        settings = self._settings
        calls = settings.search_calls if first else settings.round_calls
        return Allowance(calls, settings.search_tokens * calls // settings.search_calls)

    def advise(self, context: SearchContext) -> Advice:
        """Run one search. It comes back empty only if the model has said that nothing helps."""
        if len(self._failed_searches) >= _MOST_FAILED_SEARCHES:
            last = self._failed_searches[-1]
            raise KeepsFailing(f"{_MOST_FAILED_SEARCHES} searches failed: {last.cause}", last.hint)
        try:
            if self._settings.converses:
                advice = self._converse(context)
            else:
                advice = self._walk(context, self._allowance(context.first))
        except UnusableReply as failure:
            self._failed_searches.append(failure)
            raise
        self._failed_searches.clear()
        return advice

    def _converse(self, context: SearchContext) -> Advice:
        """Hold a conversation. If the model cannot, `llm.method` may let it walk instead."""
        file = TranscriptFile.of(self._folder, self._settings, context)
        try:
            return Conversation(context, self._client, self._settings, file).run()
        except NotHeld as error:
            failure = error
        allowance, left = self._allowance(context.first), failure.left
        can_walk = left.calls >= _LEAST_WALK and left.tokens >= _LEAST_WALK * self._client.room
        if self._settings.method == "conversation":
            file.delete()
            raise failure
        if can_walk:
            allowance = Allowance(
                min(allowance.calls, left.calls), min(allowance.tokens, left.tokens)
            )
        elif failure.is_new:
            raise failure  # the stored failure has the next attempt walk
        report(Event.NOTICE, f"walking the menus in place of a conversation: {failure}")
        try:
            return self._walk(context, allowance)
        except UnusableReply:
            file.delete()
            raise

    def _walk(self, context: SearchContext, allowance: Allowance) -> Advice:
        prompts = PromptBuilder(self._client, allowance)
        advice = Walk(context, prompts, self._settings).run()
        if not advice.changes and (failure := prompts.failure):
            raise failure
        return advice

    def suspects(self, failure: Failure) -> list[str]:
        if not self._settings.send_logs:
            failure = Failure(failure.changes, failure.cause, [])
        with suppress(AllowanceSpent):
            return PromptBuilder(self._client, self._allowance(first=False)).suspects(failure)
        return []


class WithStandIn:
    """Asks the catalog while the model cannot be had, and is named after whoever answered last."""

    def __init__(self, model: Advisor) -> None:
        self.name, self._model = model.name, model

    @property
    def usage(self) -> Usage:
        return self._model.usage

    def _stand_in(self, error: AutoosdError) -> None:
        report(Event.NOTICE, f"going on with the catalog: {error.cause}")
        self.name = f"catalog, standing in for the {self._model.name}"

    def advise(self, context: SearchContext) -> Advice:
        self.name = self._model.name
        try:
            return self._model.advise(context)
        except (Unavailable, KeepsFailing) as error:
            advice = CatalogAdvisor().advise(context)
            if not advice.changes:
                raise  # the model may have more to try than the catalog
            self._stand_in(error)
            return advice

    def suspects(self, failure: Failure) -> list[str]:
        self.name = self._model.name
        try:
            return self._model.suspects(failure)
        except Unavailable as error:
            self._stand_in(error)
            return CatalogAdvisor().suspects(failure)
