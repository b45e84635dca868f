"""What the styles of chat endpoint share. Each starts with its best request, and steps down."""

import re
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

from autoosd.agent.llm.question import Json, Question, Turn

THINKING_REPLY_TOKENS = 8192  # thoughts count as output, and take most of it
# Gemini says no more than "invalid argument" of a schema that is too complex for it.
_VAGUE = r"contains an invalid argument"
ABOUT_FORMAT = re.compile(
    rf"response_format|output_config(?!\.effort)|output format|schema|json_object|{_VAGUE}", re.I
)
ABOUT_TOOLS = re.compile(rf"\btools?(\b|_)|function.(call|declaration)|{_VAGUE}", re.I)


class CutOff(Exception):
    """The reply reached its limit of tokens."""


@dataclass(frozen=True)
class Counts:
    """The tokens of one exchange."""

    prompt: int
    completion: int
    cached: int = 0  # of the prompt's, those that were read from the server's cache
    written: int = 0  # of the prompt's, those that were written to it at a higher price


class Wire(ABC):
    """One style of chat endpoint: how a request is written, and a reply read."""

    url: str
    headers: dict[str, str]
    thinks: bool  # whether replies need room for thoughts
    has_tools: bool

    @abstractmethod
    def request(self, question: Question, reply_tokens: int) -> Json:
        """Return the body of the request for a question."""

    @abstractmethod
    def fall_back(self, complaint: str, question: Question) -> bool:
        """Stop using the part of the question's request that the server has complained of.

        Returns False if the complaint is about nothing that can be changed.
        """

    @abstractmethod
    def turn(self, reply: Any) -> Turn | None:
        """Return what the model said, or None if it declined.

        Raises `CutOff`, or one of `replies.MALFORMED`.
        """

    @abstractmethod
    def counts(self, reply: Any) -> Counts:
        """Return the tokens that the server reports, unchecked, or raise as indexing does."""
