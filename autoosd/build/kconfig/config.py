"""Kernel configs as text. A config maps `CONFIG_FOO` to its value as written, `n` if not set.

It also has the compiler's options, such as `compiler:march`, so that one config is one kernel for
a given toolchain. In a file they are comments, which Kbuild passes over.
"""

import hashlib
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from autoosd.change import COMPILER_PREFIX, Change
from autoosd.errors import InputError
from autoosd.host.files import read_user_text

Config = dict[str, str]
SIZE_LIMIT = 4 << 20

_STRING = r'"(?:[^"\\]|\\.)*"'
_NUMBER = r"-?\d+|(?:0[xX])?[\da-fA-F]+"
# Kbuild looks only at the first letter of a bool or a tristate.
_SET = re.compile(
    rf"(CONFIG_\w+)\s*=\s*(?:([ymn])[a-z]*|({_NUMBER}|{_STRING}|))\s*(?:(?:#|//).*)?", re.ASCII
)
# Before Linux 6.8, Kbuild takes such a line whatever follows these words.
_UNSET = re.compile(r"#(\s*)(CONFIG_\w+)\s+is\s+not\s+set", re.ASCII)
_OPTION = re.compile(rf"# ({COMPILER_PREFIX}[a-z]+)=([\w-]{{1,64}})", re.ASCII)
_FIRST_STRICT_VERSION = (6, 8)
_KBUILD_SET = re.compile(rf"CONFIG_\w+=(?:[ymn].*|{_STRING}.*|{_NUMBER})", re.ASCII)
_HEADER = re.compile(r"^\s*#\s*Linux/\S+\s+(\d+\.\d+\.\d+)", re.MULTILINE)
_UBUNTU_SIGNATURE = re.compile(
    r'^CONFIG_VERSION_SIGNATURE="Ubuntu \S+ (\d+\.\d+\.\d+)(?:-rc\d+)?"', re.MULTILINE
)
_HINT = "give a .config, a defconfig or /proc/config.gz"


@dataclass(frozen=True)
class Line:
    """A line of a config that gives a symbol a value."""

    number: int
    text: str
    knob: str
    value: str

    def is_read_by_kbuild(self, version: str) -> bool:
        """Return whether that version of Linux takes the line as it is written."""
        if self.knob.startswith(COMPILER_PREFIX):
            return True  # not by Kconfig, but it reaches make
        unset = f"# {self.knob} is not set"
        if not self.text.startswith(unset):
            return bool(_KBUILD_SET.fullmatch(self.text))
        series = tuple(int(part) for part in version.split(".")[:2])
        return self.text == unset or series < _FIRST_STRICT_VERSION


def lines(text: str, origin: str) -> Iterator[Line]:
    """Yield what each line means. Stray white space and remarks do no harm."""
    past_title = False
    for count, raw in enumerate(text.split("\n"), 1):
        line = raw.replace("\xa0", " ").strip()  # as pasted from a web page
        if match := _SET.fullmatch(line):
            past_title = True
            # Kconfig writes an int that has no default as `CONFIG_FOO=`.
            if value := match[2] or match[3]:
                yield Line(count, raw, match[1], value)
        elif match := _UNSET.match(line):
            past_title = True
            if not match[1]:
                raise InputError(
                    f"{origin}, line {count}, is only a comment to Kbuild: {line[:60]!r}",
                    f"put a space after the # to turn {match[2]} off, or delete the line",
                )
            yield Line(count, raw, match[2], "n")
        elif match := _OPTION.fullmatch(line):
            yield Line(count, raw, match[1], match[2])
        elif line and not line.startswith("#") and (past_title or "CONFIG_" in line.upper()):
            # Text above the first symbol is a title. Anywhere else it may be a lost setting.
            raise InputError(f"{origin}, line {count}, is not a config line: {line[:60]!r}", _HINT)


def of_lines(found: Iterable[Line]) -> Config:
    """Return the config that these lines set. A symbol's last line wins."""
    config: Config = {}
    for line in found:
        _assign(config, line.knob, line.value)
    return config


def parse(text: str, origin: str) -> Config:
    """Return the config in `text`, which must set a symbol. Errors call it `origin`."""
    if config := of_lines(lines(text, origin)):
        return config
    raise InputError(f"{origin} is not a kernel config: it sets no CONFIG_ symbol", _HINT)


def _assign(config: Config, name: str, value: str) -> None:
    # Order matters: of two members of a choice that are both set, Kconfig takes the later.
    config.pop(name, None)
    config[name] = value


def read(path: Path) -> Config:
    """Return the config in a user's file, which may be gzipped."""
    return parse(read_user_text(path, SIZE_LIMIT), str(path))


def read_lines(path: Path) -> list[Line]:
    """Return the lines of a user's file that set symbols, each as it is written."""
    return list(lines(read_user_text(path, SIZE_LIMIT), str(path)))


def source_version(path: Path) -> str | None:
    """Return the version of the source that wrote a config, which Debian's `uname` hides."""
    text = read_user_text(path, SIZE_LIMIT)
    # Ubuntu's header may have the x.y.0 of its release, and only the signature the true version.
    match = _UBUNTU_SIGNATURE.search(text) or _HEADER.search(text[:1000])
    return match[1] if match else None


def render(config: Config) -> str:
    """Return a config as the text of a .config, in the same order."""
    return "".join(_line(name, value) for name, value in config.items())


def _line(name: str, value: str) -> str:
    if name.startswith(COMPILER_PREFIX):
        return f"# {name}={value}\n"
    return f"# {name} is not set\n" if value == "n" else f"{name}={value}\n"


def digest(config: Config) -> str:
    """Return the SHA-256 of a config's text, which depends on the order of its symbols."""
    return hashlib.sha256(render(config).encode()).hexdigest()


def with_values(config: Config, values: Config) -> Config:
    """Return a copy of `config` with these symbols last, so that they win in a choice."""
    return {name: value for name, value in config.items() if name not in values} | values


def with_changes(config: Config, changes: Iterable[Change]) -> Config:
    """Return the same for some changes."""
    return with_values(config, {change.knob: change.new for change in changes})


def difference(old: Config, new: Config) -> list[Change]:
    """Return a change for each symbol whose value differs. One that is absent counts as `n`."""
    pairs = ((name, old.get(name, "n"), new.get(name, "n")) for name in sorted({*old, *new}))
    return [Change(knob=name, old=was, new=now) for name, was, now in pairs if was != now]


def is_loss(change: Change) -> bool:
    """Return whether a symbol that was set is now off, a module, or another number."""
    return change.old != "n" and change.new != "y"


def number(value: str | None) -> int:
    """Return the value of an int or a hex. One that is not set counts as 0."""
    digits = re.fullmatch(r"(0[xX][\da-fA-F]+)|(-?\d+)", value or "")
    if not digits:
        return 0
    return int(digits[1], 16) if digits[1] else int(digits[2])
