"""Reads the body of a reply: the model's answer, or what came in its place."""

import html
import json
import math
import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from autoosd.agent.llm.question import Json
from autoosd.host import embedded_json
from autoosd.schema import SchemaError, parse_json

MALFORMED = (ValueError, LookupError, TypeError, AttributeError)
STORED_CHARACTERS = 1 << 16
_MOST_BRACKETS = 300
_DEEPEST = 16
_TITLE = re.compile(r"<title[^<>]*>([^<]*)", re.IGNORECASE)


def find_answer(content: str, is_answer: Callable[[Json], bool]) -> str | None:
    """Return the last JSON object that is an answer, after any thoughts of the model."""
    after_thoughts = content.rpartition("</think>")[2].partition("<think>")[0]
    answer = None
    for document in embedded_json.documents(after_thoughts):
        with suppress(RecursionError):
            if isinstance(document, dict) and is_answer(document):
                answer = json.dumps(document)
    if not answer or len(answer) > STORED_CHARACTERS:
        return None
    # No answer nests deeply, and one that did might not be read back.
    return answer if answer.count("[") + answer.count("{") < _MOST_BRACKETS else None


def storable(value: Any, depth: int = _DEEPEST) -> Any:
    """Return parsed JSON as it can be stored and sent back: with valid text and finite numbers."""
    if not depth:
        raise SchemaError("nested too deeply")
    if isinstance(value, dict):
        return {storable(key): storable(part, depth - 1) for key, part in value.items()}
    if isinstance(value, list):
        return [storable(part, depth - 1) for part in value]
    if isinstance(value, str):
        return value.encode(errors="replace").decode()
    return None if isinstance(value, float) and not math.isfinite(value) else value


def arguments_of(given: object) -> Json | None:
    """Return a call's arguments, which come as an object or as its text, or else None."""
    with suppress(SchemaError):
        arguments = storable(parse_json(given or "{}") if isinstance(given, str) else given)
        return arguments if isinstance(arguments, dict) else None
    return None


def error_message(body: str) -> str | None:
    """Return the message of the error that a body reports, if it reports one."""
    with suppress(*MALFORMED):
        reply = parse_json(body)
        if isinstance(reply, list):  # Gemini wraps its errors so
            reply = reply[0]
        error = reply.get("error")
        if not error and "choices" in reply:  # a gateway whose provider failed
            error = reply["choices"][0].get("error")
        elif not error and "content" not in reply:
            error = reply.get("message") or reply.get("detail")
        if error:
            return str(error.get("message", error) if isinstance(error, dict) else error)
    return None


def page_title(body: str) -> str | None:
    """Return the title of a web page, such as a proxy's log-in form. None for any other body."""
    if not body.lstrip("\ufeff \t\r\n").startswith("<"):
        return None
    title = _TITLE.search(body)
    return html.unescape(title[1]).strip() if title else ""
