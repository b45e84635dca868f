"""The kernel command line, split as the kernel's next_arg() splits it."""

import re
from collections.abc import Collection, Sequence

from autoosd.errors import AutoosdError

# Double quotes protect spaces, and an unclosed one runs to the end.
_WORD = re.compile(r'(?:[^\s"]|"[^"]*"?)+', re.ASCII)
# Only a module's name may start with a digit, as in 8250.nr_uarts. To init, a number is a runlevel.
_PLAIN_PARAMETER = re.compile(r"(\d[\w-]*\.)?[A-Za-z][\w.-]*(=[\w.,:-]+)?", re.ASCII)


def _sections(cmdline: str) -> tuple[list[str], list[str]]:
    """Return the kernel's own words, and those from `--` on, which belong to init."""
    words = _WORD.findall(cmdline)
    end = words.index("--") if "--" in words else len(words)
    return words[:end], words[end:]


def parameters(cmdline: str) -> dict[str, str]:
    """Return each parameter's last value. As in the kernel, `-` in a name counts as `_`."""
    pairs = (word.replace('"', "").partition("=") for word in _sections(cmdline)[0])
    return {name.replace("-", "_"): value for name, _, value in pairs}


def values(cmdline: str, name: str) -> list[str]:
    """Return every value of a parameter that may be given more than once."""
    return [found[name] for word in _sections(cmdline)[0] if name in (found := parameters(word))]


def knobs(cmdline: str) -> set[str]:
    """Return the knob name of each parameter on the command line."""
    return {f"cmdline:{name}" for name in parameters(cmdline)}


def without(cmdline: str, names: Collection[str]) -> str:
    """Return the command line with every parameter of those names taken out."""
    own, for_init = _sections(cmdline)
    kept = [word for word in own if parameters(word).keys().isdisjoint(names)]
    return " ".join([*kept, *for_init])


def is_plain(word: str) -> bool:
    """Whether a word is `name` or `name=value`, with no space, quote or other odd character."""
    return bool(_PLAIN_PARAMETER.fullmatch(word))


def extend(cmdline: str, extra: Sequence[str], limit: int) -> str:
    """Add parameters after the kernel's own, where they win, and leave the rest as it is."""
    for word in extra:
        if not is_plain(word):
            raise AutoosdError(f"{word!r} is not a plain boot parameter", "this is a bug")
    own, for_init = _sections(cmdline)
    if own and own[-1].count('"') % 2:
        raise AutoosdError("the stock command line has an unclosed quote", "fix it, and reboot")
    extended = " ".join([*own, *extra, *for_init])
    if len(extended.encode()) > limit:
        raise AutoosdError(
            f"the kernel command line would be longer than {limit} bytes", "shorten the stock one"
        )
    return extended
