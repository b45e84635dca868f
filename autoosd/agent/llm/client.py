"""Asks a chat endpoint for JSON or for calls of tools, with a budget, retries and a ledger."""

import hashlib
import json
import re
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import astuple, replace
from pathlib import Path
from typing import TypeVar

import httpx
import tenacity

from autoosd.agent.llm import failures, json_calls, replies, transport
from autoosd.agent.llm.anthropic import Anthropic
from autoosd.agent.llm.failures import Failures
from autoosd.agent.llm.ledger import Exchange, Ledger
from autoosd.agent.llm.openai import OpenAi
from autoosd.agent.llm.privacy import Scrubber, local_names
from autoosd.agent.llm.question import (
    Allowance,
    AllowanceSpent,
    Call,
    Json,
    Question,
    TooLong,
    Turn,
    Unavailable,
    Usage,
)
from autoosd.agent.llm.wire import THINKING_REPLY_TOKENS, Counts, CutOff, Wire
from autoosd.errors import AutoosdError
from autoosd.host.connection import pause_after
from autoosd.host.files import read_secret
from autoosd.schema import parse_json
from autoosd.settings import LlmSettings

C = TypeVar("C", bound="Client")
CREDENTIAL = "llm-key"
KEY_VARIABLE = failures.KEY_VARIABLE
_ATTEMPTS = 4
_LONGEST_PAUSE = 60.0
_REPLY_TOKENS, _TURN_TOKENS, _LEAST_REPLY_TOKENS = 1500, 4096, 256
_CACHE_WRITE_SURCHARGE = 0.25  # Anthropic's
_STATED_WINDOW = re.compile(r"maximum context length is (\d{1,9})")  # vLLM's words, and OpenAI's
_WIRES: dict[str, Callable[[LlmSettings, str | None], Wire]] = {
    "openai": OpenAi,
    "anthropic": Anthropic,
}


class _Transient(Unavailable):
    """A failure that is worth another attempt, after the pause that the server asks for."""

    def __init__(self, failure: AutoosdError, pause: float | None) -> None:
        super().__init__(failure.cause, failure.hint)
        self.pause = pause


def _pause(retry_state: tenacity.RetryCallState) -> float:
    error = retry_state.outcome and retry_state.outcome.exception()
    if isinstance(error, _Transient) and error.pause is not None:
        return min(error.pause, _LONGEST_PAUSE)
    return pause_after(retry_state.attempt_number - 1, 1)


class Client:
    """Asks one model, within the budget, and records each exchange."""

    def __init__(
        self,
        settings: LlmSettings,
        ledger: Ledger,
        scrubber: Scrubber,
        sleep: Callable[[float], None] = time.sleep,
    ) -> None:
        self.usage = Usage()
        self._settings, self._ledger, self._scrubber = settings, ledger, scrubber
        self._sleep = sleep
        self._key = read_secret(settings.key_file, CREDENTIAL, KEY_VARIABLE)
        self._wire = _WIRES[settings.api](settings, self._key)
        self._failures = Failures(settings.base_url, self.clean)
        self._window = settings.window_tokens

    @classmethod
    def here(cls: type[C], settings: LlmSettings, state_dir: Path) -> C:
        """Return a client that scrubs this machine's names and has its ledger in `state_dir`."""
        return cls(settings, Ledger(state_dir), Scrubber(local_names()))

    @property
    def room(self) -> int:
        """The tokens that one prompt may take, by the search's budget and the model's window."""
        share = self._settings.search_tokens // self._settings.search_calls
        return min(share, self._window - _REPLY_TOKENS) if self._window else share

    def clean(self, text: str, published: bool = False) -> str:
        """Return `text` without the API key, and without what the scrubber removes."""
        return self._scrubber.clean(self._without_key(text), published)

    def ask(self, question: Question, allowance: Allowance) -> Json:
        """Scrub the prompt and return the answer, from the cache or the model, as JSON."""
        prompt = self.clean(question.prompt, published=question.quotes_kernel)
        return self._answer(replace(question, prompt=prompt), allowance)

    def size(self, question: Question) -> int:
        """Return the prompt tokens that the question's request would take."""
        return self._as_sent(question).tokens

    def converse(self, question: Question, allowance: Allowance) -> Turn:
        """Return the model's next turn, and charge the allowance with the uncached tokens."""
        return self._request(question, allowance)

    def _answer(self, question: Question, allowance: Allowance) -> Json:
        cached = self._ledger.answer(self._digest(question)) if self._settings.cache else None
        if cached and question.is_answer(cached):
            # Charged like any other, so that a search that is run again takes the same course.
            allowance.take(question.tokens)
            self.usage.cached_answers += 1
            return cached
        return dict(parse_json(self._request(question, allowance).text))

    def _request(self, question: Question, allowance: Allowance) -> Turn:
        """Return the model's turn. For a question without tools, its text is the JSON answer."""
        errors: list[AutoosdError] = []
        return tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(_Transient),
            stop=tenacity.stop_after_attempt(_ATTEMPTS),
            wait=_pause,
            sleep=self._sleep,
            reraise=True,
        )(self._attempt, question, allowance, errors)

    def _attempt(
        self, question: Question, allowance: Allowance, errors: list[AutoosdError]
    ) -> Turn:
        """Ask once, and again at once if another reply limit or a plainer request may help."""
        while True:
            sent, limit = self._as_sent(question), self._reply_limit(question)
            if limit < _LEAST_REPLY_TOKENS:
                cause = f"a request of {sent.tokens} tokens fills the model's window"
                raise TooLong(cause, "give its server a larger one, and set llm.window_tokens")
            try:
                allowance.take(sent.tokens)
            except AllowanceSpent as spent:
                raise errors[-1] if errors else spent from None
            exchange = self._draft(question)
            try:
                response = self._send(exchange)
            except httpx.RequestError as error:
                why = self._without_key(str(error) or type(error).__name__)
                errors.append(self._failures.unreachable(why))
                raise _Transient(errors[-1], pause=None) from None
            if response.status == 200:
                try:
                    return self._read(exchange, response.body, question, allowance)
                except CutOff:
                    errors.append(
                        self._failures.cut_off(limit, limit + sent.tokens == self._window)
                    )
                self._wire.thinks = True
                if self._reply_limit(question) <= limit:
                    raise errors[-1]
                continue
            if question.tools:
                allowance.tokens += sent.tokens  # no model has read them
            if not self._adapt(response.status, exchange.reply, sent):
                errors.append(refusal := self._failures.refusal(response.status, exchange.reply))
                is_lasting = failures.OUT_OF_CREDIT.search(exchange.reply)
                if isinstance(refusal, Unavailable) and not is_lasting:
                    raise _Transient(refusal, response.pause)
                raise refusal

    def _adapt(self, status: int, complaint: str, sent: Question) -> bool:
        """Change later requests as the server's complaint suggests. False if nothing can be."""
        if failures.TOO_LONG.search(complaint):
            stated = _STATED_WINDOW.search(complaint)
            if not stated or (self._window and self._window <= int(stated[1])):
                return False
            self._window = int(stated[1])
            return True
        # Of tools that they lack, OpenRouter says 404, and llama.cpp 500.
        may_be_the_request = status in (400, 422) or (sent.tools and status in (404, 500))
        return bool(may_be_the_request) and self._wire.fall_back(complaint, sent)

    def _as_sent(self, question: Question) -> Question:
        """Return the question in the form that this server takes."""
        is_in_json = any(turn.native is None for turn in question.turns)
        if question.tools and (is_in_json or not self._wire.has_tools):
            return json_calls.without_tools(question)
        return question

    def _digest(self, question: Question) -> str:
        parts = {name: getattr(question, name) for name in ("step", "system", "prompt", "schema")}
        asked = [self._wire.url, self._settings.model, self._settings.temperature, parts]
        if effort := self._settings.reasoning_effort:
            asked.append(effort)
        return hashlib.sha256(json.dumps(asked).encode()).hexdigest()

    def _reply_limit(self, question: Question) -> int:
        plain = _TURN_TOKENS if question.tools else _REPLY_TOKENS
        limit = self._settings.reply_tokens or (
            THINKING_REPLY_TOKENS if self._wire.thinks else plain
        )
        return min(limit, self._window - self.size(question)) if self._window else limit

    def _draft(self, question: Question) -> Exchange:
        """Return an unsent exchange, charged at its most in case the daemon dies meanwhile."""
        sent, limit = self._as_sent(question), self._reply_limit(question)
        request = self._wire.request(sent, limit)
        if self._settings.temperature is not None:
            request["temperature"] = self._settings.temperature
        exchange = Exchange(step=question.step, url=self._wire.url, request=json.dumps(request))
        if not question.tools:  # a conversation has its own store
            exchange.digest = self._digest(question)
        self._charge(exchange, Counts(sent.tokens, limit))
        return exchange

    def _charge(self, exchange: Exchange, counts: Counts) -> None:
        exchange.prompt_tokens, exchange.completion_tokens = counts.prompt, counts.completion
        settings = self._settings
        price = settings.prompt_price or 0
        cached_price = price if settings.cached_price is None else settings.cached_price
        fresh = counts.prompt - counts.cached + counts.written * _CACHE_WRITE_SURCHARGE
        prompt_cost = fresh * price + counts.cached * cached_price
        exchange.cost = (prompt_cost + counts.completion * (settings.reply_price or 0)) / 1e6

    def _check_budget(self, exchange: Exchange) -> None:
        self._ledger.correct_dates()
        spent = self._ledger.last_day()
        would_be = {
            "daily_calls": spent.calls + 1,
            "daily_tokens": sum(x.prompt_tokens + x.completion_tokens for x in (spent, exchange)),
            "daily_cost": spent.cost + exchange.cost,
        }
        for name, amount in would_be.items():
            if (limit := getattr(self._settings, name)) is not None and amount > limit:
                raise Unavailable(
                    f"the model's budget is spent: llm.{name} is {limit:g}",
                    "raise it, or wait until the last 24 hours leave room",
                )

    def _send(self, exchange: Exchange) -> transport.Response:
        """Send the exchange's request, and fill its reply in."""
        self._check_budget(exchange)
        self._ledger.save(exchange)
        try:
            response = transport.post(
                exchange.url, self._wire.headers, exchange.request, self._settings.timeout_seconds
            )
        except (httpx.ConnectError, httpx.ConnectTimeout):
            self._ledger.delete(exchange)  # it never left the machine
            raise
        body = self._without_key(response.body)
        exchange.status, exchange.reply = response.status, body[: replies.STORED_CHARACTERS]
        if response.status != 200:
            self._charge(exchange, Counts(0, 0))
        # Providers quote a part of the key back.
        if failures.is_about_key(response.status, exchange.reply):
            exchange.reply = failures.KEY_REFUSED
        elif response.status == 403:
            exchange.reply = self.clean(self._without_part_of_key(exchange.reply))
        self._ledger.save(exchange)
        return replace(response, body=body)

    def _without_key(self, text: str) -> str:
        # Local servers are given stand-in keys such as "x", which would shred the text.
        return text.replace(self._key, "[key]") if self._key and len(self._key) >= 8 else text

    def _without_part_of_key(self, text: str) -> str:
        if not self._key or len(self._key) < 8:
            return text
        ends = (self._key[:6], self._key[-4:])
        return re.sub(
            r"[\w.*-]+", lambda w: "[key]" if any(e in w[0] for e in ends) else w[0], text
        )

    def _read(
        self, exchange: Exchange, body: str, question: Question, allowance: Allowance
    ) -> Turn:
        """Return the turn in a reply of HTTP 200, and record what the reply cost."""
        sent, outage = self._as_sent(question), self._failures.outage(body)
        worst = Counts(0, 0) if outage else Counts(sent.tokens, exchange.completion_tokens)
        counts = self._reported(body, sent) or worst
        self._charge(exchange, counts)
        # A server that counts only a part of the prompt must not stretch the budget.
        counted = max(counts.prompt, sent.estimate // 2)
        excess = counted - counts.cached - sent.tokens
        allowance.tokens -= excess if question.tools else max(excess, 0)
        try:
            if outage:
                raise outage
            turn = self._turn(body)
            if not question.tools:
                exchange.answer = replies.find_answer(turn.text, question.is_answer)
                if not exchange.answer:
                    raise self._failures.no_answer(turn.text)
                return Turn(text=exchange.answer)
            # A server that answers the opening with no call may have dropped the tools unread.
            if not (sent.tools and (turn.calls or question.turns)):
                turn = json_calls.read(turn.text)
            if not (turn.calls or turn.text.strip()):
                raise self._failures.no_answer("")
            if turn.calls:
                calls = [{"tool": call.tool, "arguments": call.arguments} for call in turn.calls]
                exchange.answer = json.dumps({"calls": calls})
            is_cached = counts.cached > counted // 4
            return turn.but(miscount=counted - sent.estimate, was_cached=is_cached)
        finally:
            self._ledger.save(exchange)
            usage = self.usage
            usage.calls += 1
            usage.prompt_tokens += counts.prompt
            usage.cached_tokens += counts.cached
            usage.completion_tokens += counts.completion
            usage.cost += exchange.cost
            usage.unusable_replies += exchange.answer is None

    def _reported(self, body: str, sent: Question) -> Counts | None:
        """Return the server's counts. A wild one must neither refund the budget nor overflow it."""
        with suppress(*replies.MALFORMED):
            counts = self._wire.counts(parse_json(body))
            if (
                1 <= counts.prompt <= 10 * sent.tokens
                and 0 <= counts.completion <= transport.MOST_BYTES
                and 0 <= counts.cached <= counts.prompt
                and 0 <= counts.written <= counts.prompt
            ):
                return Counts(*map(int, astuple(counts)))
        return None

    def _turn(self, body: str) -> Turn:
        try:
            turn = self._wire.turn(replies.storable(parse_json(body)))
        except replies.MALFORMED:
            raise self._failures.malformed(body) from None
        if not turn:
            raise self._failures.no_answer(None)
        return turn


class Rehearsal(Client):
    """A client for `--dry-run`, which keeps each request in place of sending it."""

    def __init__(self, settings: LlmSettings, ledger: Ledger, scrubber: Scrubber) -> None:
        super().__init__(settings, ledger, scrubber)
        self.unsent: list[Exchange] = []

    def _answer(self, question: Question, allowance: Allowance) -> Json:
        allowance.take(question.tokens)
        self.unsent.append(self._draft(question))
        return {}

    def converse(self, question: Question, allowance: Allowance) -> Turn:
        """Keep the request, and end the conversation with no experiment."""
        self._answer(question, allowance)
        return Turn(calls=[Call(tool="submit", arguments={"experiments": [], "notes": ""})])
