"""Kernel configs as text. A config maps `CONFIG_FOO` to its value as written, `n` if not set."""

import hashlib
import re
from collections.abc import Iterable
from pathlib import Path

from autoosd.errors import InputError
from autoosd.host.arch import ARCHES, Arch
from autoosd.host.files import read_user_text
from autoosd.knobs import Change

Config = dict[str, str]
SIZE_LIMIT = 4 << 20

_SET = re.compile(
    r'(CONFIG_\w+)\s*=\s*([ymn]|-?\d+|(?:0[xX])?[\da-fA-F]+|"(?:[^"\\]|\\.)*"|)\s*(?:#.*)?',
    re.ASCII,
)
_UNSET = re.compile(r"#\s*(CONFIG_\w+)\s+is\s+not\s+set", re.ASCII)
_HEADER = re.compile(r"^\s*#\s*Linux/\S+\s+(\d+\.\d+\.\d+)", re.MULTILINE)
_UBUNTU_SIGNATURE = re.compile(
    r'^CONFIG_VERSION_SIGNATURE="Ubuntu \S+ (\d+\.\d+\.\d+)(?:-rc\d+)?"', re.MULTILINE
)
_HINT = "give a .config, a defconfig or /proc/config.gz"


def parse(text: str, origin: str) -> Config:
    config: Config = {}
    for number, raw in enumerate(text.split("\n"), 1):
        line = raw.replace("\xa0", " ").strip()  # as pasted from a web page
        if match := _SET.fullmatch(line):
            # Kconfig writes an int that has no default as `CONFIG_FOO=`.
            if match[2]:
                _assign(config, match[1], match[2])
        elif match := _UNSET.fullmatch(line):
            _assign(config, match[1], "n")
        elif line and not line.startswith("#") and (config or "CONFIG_" in line):
            # Text above the first symbol is a title. Anywhere else it may be a lost setting.
            raise InputError(f"{origin}, line {number}, is not a config line: {line[:60]!r}", _HINT)
    if not config:
        raise InputError(f"{origin} is not a kernel config: it sets no CONFIG_ symbol", _HINT)
    return config


def _assign(config: Config, name: str, value: str) -> None:
    # Order matters: of two members of a choice that are both set, Kconfig takes the later.
    config.pop(name, None)
    config[name] = value


def read(path: Path) -> Config:
    return parse(read_user_text(path, SIZE_LIMIT), str(path))


def source_version(path: Path) -> str | None:
    """The version of the source that wrote this config. Debian's `uname -r` does not tell it."""
    text = read_user_text(path, SIZE_LIMIT)
    # Ubuntu's header may have the x.y.0 of its release, and only the signature the true version.
    match = _UBUNTU_SIGNATURE.search(text) or _HEADER.search(text[:1000])
    return match[1] if match else None


def arch_of(config: Config) -> Arch | None:
    return next((arch for arch in ARCHES if config.get(arch.symbol) == "y"), None)


def render(config: Config) -> str:
    return "".join(
        f"# {name} is not set\n" if value == "n" else f"{name}={value}\n"
        for name, value in config.items()
    )


def digest(config: Config) -> str:
    return hashlib.sha256(render(config).encode()).hexdigest()


def with_changes(config: Config, changes: Iterable[Change]) -> Config:
    changed = dict(config)
    for change in changes:
        _assign(changed, change.knob, change.new)
    return changed


def difference(old: Config, new: Config) -> list[Change]:
    """Every symbol whose value differs. One that is absent counts as `n`."""
    pairs = ((name, old.get(name, "n"), new.get(name, "n")) for name in sorted({*old, *new}))
    return [Change(knob=name, old=was, new=now) for name, was, now in pairs if was != now]
