"""A question to a model, and what asking costs. The daemon imports this, so it stays light."""

import json
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any, Protocol

from autoosd.errors import AutoosdError
from autoosd.schema import Model

Json = dict[str, Any]
# Roughly how a small vocabulary splits text. Larger ones need fewer tokens.
_PIECE = re.compile(r" ?[A-Z]?[a-z]{1,6}| ?[A-Z]{1,2}|[ -~]|\n")
_CHAT_TEMPLATE_TOKENS = 32


@lru_cache(maxsize=64)  # a conversation is sized again and again
def tokens(text: str) -> int:
    """Estimate the tokens of a text. This errs high, since a board has no tokenizer."""
    rest, pieces = _PIECE.subn("", text)
    return pieces + len(rest.encode(errors="replace"))


def compact(value: object) -> str:
    """Return JSON with no spaces, which cost tokens."""
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False)


def object_of(**properties: Json) -> Json:
    """Return the schema of an object with just these properties, as strict servers want it."""
    required = list(properties)
    return Json(type="object", properties=properties, required=required, additionalProperties=False)


@dataclass(frozen=True)
class Tool:
    """A function that the model may call."""

    name: str
    description: str
    parameters: Json


class Call(Model):
    """One call of a tool, and what the tool has replied."""

    id: str = ""
    tool: str
    arguments: Json | None  # None if they were no JSON object
    result: str = ""


class Turn(Model):
    """One reply of the model in a conversation, and what it is told in return."""

    text: str = ""
    calls: list[Call] = []
    native: Json | None = None  # the message as its server wants it back; None for calls in JSON
    remark: str = ""  # follows the calls' results
    thought_tokens: int = 0  # that go back to the server with `native`
    miscount: int = 0  # the server's count of its request's tokens, less the estimate
    was_cached: bool = False  # whether the server had most of the earlier turns in its cache

    @property
    def results(self) -> list[str]:
        """What follows each call. The remark ends the last, or stands alone if there is none."""
        *earlier, last = [call.result for call in self.calls] or [""]
        return [*earlier, f"{last}\n\n{self.remark}".strip()]

    @property
    def tokens(self) -> int:
        """An estimate of what it adds to the next request."""
        said = [self.text, *(call.tool + compact(call.arguments) for call in self.calls)]
        framing = _CHAT_TEMPLATE_TOKENS * (1 + len(self.calls))
        return tokens("".join([*said, *self.results])) + framing


@dataclass(frozen=True)
class Question:
    """A prompt, with the JSON schema that its answer must fit or the tools that it may call."""

    step: str
    system: str
    prompt: str
    schema: Json = field(default_factory=dict)
    is_answer: Callable[[Json], bool] = field(default=bool, compare=False)
    quotes_kernel: bool = False  # its maker has filtered all of it but the kernel's own text
    tools: Sequence[Tool] = ()
    turns: Sequence[Turn] = ()  # that have followed the prompt
    must_call: str | None = None  # the one tool that is still of use

    @cached_property
    def estimate(self) -> int:
        """The prompt tokens that it takes, judged by its text alone."""
        # Hosted services put the schemas into the prompt, and charge for them.
        schemas = compact([self.schema, *map(vars, self.tools)]).replace('"', "")
        opening = tokens(self.system + self.prompt + schemas) + _CHAT_TEMPLATE_TOKENS
        return opening + sum(turn.tokens for turn in self.turns)

    @property
    def tokens(self) -> int:
        """The prompt tokens that it takes, by the server's own count as far as that is known."""
        return self.estimate + sum(turn.miscount + turn.thought_tokens for turn in self.turns[-1:])


class Usage(Model):
    """What some questions to a model have cost."""

    calls: int = 0
    prompt_tokens: int = 0
    cached_tokens: int = 0  # of the prompt tokens, those that the server had in its cache
    completion_tokens: int = 0
    cost: float = 0
    cached_answers: int = 0
    unusable_replies: int = 0


class Unavailable(AutoosdError):
    """The model is down, or a budget is spent. Time alone may mend it."""


class UnusableReply(Unavailable):
    """A reply came, and was probably billed, but it does not answer the question."""


class BadRequest(AutoosdError):
    """The server refuses what a request holds, and would do so again."""


class TooLong(BadRequest):
    """A request does not fit the model's window."""


class AllowanceSpent(Exception):
    """This search has asked all that it may."""


@dataclass
class Allowance:
    """What is left to one search. Every request counts, whatever becomes of it."""

    calls: int
    tokens: int

    def take(self, size: int) -> None:
        """Charge one request of `size` tokens, or raise `AllowanceSpent`."""
        if self.calls < 1 or self.tokens < size:
            raise AllowanceSpent
        self.calls -= 1
        self.tokens -= size


class LlmClient(Protocol):
    """Puts questions to a language model, within its budgets."""

    @property
    def usage(self) -> Usage:
        """What this client's questions have cost so far."""

    @property
    def room(self) -> int:
        """The tokens that one question may have."""

    def clean(self, text: str, published: bool = False) -> str:
        """Return `text` without its private parts. `published` text is the kernel's or our own."""

    def ask(self, question: Question, allowance: Allowance) -> Json:
        """Return the JSON object that answers the question, or raise `Unavailable`."""


class ChatClient(LlmClient, Protocol):
    """A client that can also hold a conversation with tools."""

    def size(self, question: Question) -> int:
        """Return the prompt tokens that the question's request would take."""

    def converse(self, question: Question, allowance: Allowance) -> Turn:
        """Return the model's next turn, or raise `Unavailable`. The text must be filtered already.

        A request is sent only if the allowance could bear a miss in the server's cache. It is
        then charged with the tokens that were not cached.
        """
