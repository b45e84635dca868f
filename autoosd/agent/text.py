"""Makes lines into text for a model: filtered, and cut to a number of tokens."""

import re
from collections.abc import Iterable

from autoosd.agent.llm.question import LlmClient, tokens
from autoosd.change import SYMBOL_PREFIX, Change
from autoosd.errors import one_line

_LONGEST_LINE = 4000
_LAST_WORD = re.compile(r" \S{0,80}$")  # a longer one is text in a script without spaces
_CUT = "(The rest is left out, for lack of room.)"


class Published(str):
    """A line of the kernel's or autoosd's own words, with nothing that came from the machine."""


def filtered(client: LlmClient, lines: Iterable[str]) -> list[str]:
    """Return the lines without control codes and private parts, and with their indentation."""
    result = []
    for line in lines:
        indent = line[: len(line) - len(line.lstrip(" "))][:8]
        # Cleaned before it is cut, since half of a secret no longer looks like one.
        clean = client.clean(one_line(line, 2 * _LONGEST_LINE), isinstance(line, Published))
        result.append(indent + clean[:_LONGEST_LINE])
    return result


def short(symbol: Change) -> str:
    """Return a symbol's assignment with no prefix, and with no string, which may be private."""
    value = "(text)" if symbol.new.startswith('"') else symbol.new
    return f"{symbol.knob.removeprefix(SYMBOL_PREFIX)}={value}"


def clip(text: str, room: int) -> str:
    """Return as much of the text's start as takes at most `room` tokens, in whole words."""
    while text and tokens(text) > room:
        text = _LAST_WORD.sub("", text[: len(text) * 9 // 10])
    return text


def fit(lines: Iterable[str], room: int) -> str:
    """Join as many of the first lines as fit in `room` tokens, and say if some are missing."""
    kept: list[str] = []
    left = room - tokens(_CUT) - 1
    for line in lines:
        if (size := tokens(line) + 1) > left:
            return "\n".join([*(kept or [clip(line, left)]), _CUT])
        kept.append(line)
        left -= size
    return "\n".join(kept)
