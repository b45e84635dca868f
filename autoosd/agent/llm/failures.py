"""Says what went wrong at the model's server, and what to do about it."""

import re
from collections.abc import Callable
from dataclasses import dataclass

from autoosd.agent.llm import replies
from autoosd.agent.llm.question import BadRequest, TooLong, Unavailable, UnusableReply
from autoosd.errors import AutoosdError, one_line

KEY_VARIABLE = "AUTOOSD_LLM_API_KEY"
KEY_REFUSED = "the key was refused"
OUT_OF_CREDIT = re.compile(r"insufficient_quota|spend_limit|usage limits|credit.balance")
TOO_LONG = re.compile(r"context.(size|length|window)|prompt is too long|too many tokens", re.I)
# Gemini answers 400 to a wrong key, and some gateways 403.
_WRONG_KEY = re.compile(
    r"(valid|incorrect|wrong|missing|no) (api.?)?key|key.{0,20}(not valid|invalid|expired)", re.I
)


def is_about_key(status: int, body: str) -> bool:
    """Whether a server has refused the key itself, and not what was asked with it."""
    if status == 400:
        return bool(re.search("api.?key", body, re.I) and _WRONG_KEY.search(body))
    return status == 401 or (status == 403 and bool(_WRONG_KEY.search(body)))


@dataclass(frozen=True)
class Failures:
    """Makes the errors about one server."""

    url: str
    clean: Callable[[str], str]

    def _cause(self, what: str) -> str:
        return f"the model at {self.url} {what}"

    def _quote(self, text: str) -> str:
        # Cleaned before it is cut, since half of a secret no longer looks like one.
        return f'"{one_line(self.clean(text[:4000]), 200)}"'

    def unreachable(self, why: str) -> Unavailable:
        """Return the error for a request that got no whole response."""
        hint = "start it, correct llm.base_url, or remove [llm] to use the catalog"
        return Unavailable(f"cannot reach the model at {self.url}: {why}", hint)

    def refusal(self, status: int, body: str) -> AutoosdError:
        """Return the error for a status other than 200. It is `Unavailable` if time may mend it."""
        said = replies.error_message(body) or body
        cause = self._cause(f"answered HTTP {status}: {one_line(said, 200)}")
        if status in (402, 408, 409, 429) or status >= 500 or OUT_OF_CREDIT.search(body):
            return Unavailable(cause, "check the server and the account's quota")
        if body == KEY_REFUSED:
            return AutoosdError(cause, f"set llm.key_file or {KEY_VARIABLE}")
        if status == 403:
            return AutoosdError(cause, "check that the account may use llm.model, and from here")
        if TOO_LONG.search(body):
            return TooLong(cause, "set llm.window_tokens to the server's context size")
        if re.search("effort|thinking", said):
            return AutoosdError(cause, "change or remove llm.reasoning_effort")
        kind = BadRequest if status in (400, 413, 422) else AutoosdError
        return kind(cause, "check llm.api, llm.base_url and llm.model")

    def outage(self, body: str) -> Unavailable | None:
        """Return the error for an HTTP 200 that comes from a server or a proxy, and no model."""
        if (title := replies.page_title(body)) is not None:
            return Unavailable(
                self._cause(f"answered with a web page, titled {self._quote(title)}"),
                "check llm.base_url, and whether a proxy wants a log-in",
            )
        if message := replies.error_message(body):
            return Unavailable(
                self._cause(f"answered HTTP 200 with the error {self._quote(message)}"),
                "check the server and the account's quota",
            )
        return None

    def malformed(self, body: str) -> UnusableReply:
        """Return the error for a body that is not in the style of `llm.api`."""
        what = self._quote(body) if body else "nothing, or more than 1 MiB"
        cause = self._cause(f"sent no chat completion, but {what}")
        return UnusableReply(cause, "check llm.api and llm.base_url")

    def no_answer(self, text: str | None) -> UnusableReply:
        """Return the error for a model that said something else, or with None, that declined."""
        what = "declined to answer"
        if text is not None:
            what = f"did not answer the question, but said {self._quote(text)}"
        return UnusableReply(self._cause(what), "see `autoosctl exchanges`, or change llm.model")

    def cut_off(self, limit: int, fills_window: bool) -> UnusableReply:
        """Return the error for a reply that has reached its limit."""
        return UnusableReply(
            self._cause(f"was cut off at {limit} tokens, before it had answered"),
            f"raise llm.{'window_tokens' if fills_window else 'reply_tokens'}, "
            "or lower llm.reasoning_effort",
        )
