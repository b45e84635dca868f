"""What every kind of knob offers. docs/contributing.md shows how to add one."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Literal

from autoosd.build.kconfig.config import Config
from autoosd.build.kconfig.defences import Defences
from autoosd.build.kconfig.tree import Menu, Option
from autoosd.change import RUNTIME, Change, Stage
from autoosd.host import files
from autoosd.host.configuration import Setting
from autoosd.knobs.domain import Choices, Domain, Knob, Range, Text

Risk = Literal["free", "feature", "defence", "data", "reserved", "unclassified"]
# These need no quoting in the file from which a shell restores the old values.
PLAIN_PATH = re.compile(r"[\w!./:-]+", re.ASCII)
PLAIN_VALUE = re.compile(r"[\w !./:-]+", re.ASCII)


@dataclass(frozen=True)
class KernelFacts:
    """The kernel whose knobs are looked at. An empty config is unknown, and may have anything."""

    config: Config = field(default_factory=dict)
    tree: Menu = field(default_factory=lambda: Menu(title="Linux"))
    root: Path = Path("/")  # which has its /proc and /sys

    @cached_property
    def options(self) -> dict[str, Option]:
        """The tree's options, by symbol."""
        return {option.knob: option for option in self.tree.walk()}

    @cached_property
    def defences(self) -> Defences:
        """What is known of this kernel's defences."""
        return Defences(self.config, self.tree.hardening)


@dataclass
class Launch:
    """What it takes to run a kernel with some changes."""

    symbols: list[Change] = field(default_factory=list)  # for its config
    parameters: list[str] = field(default_factory=list)  # for its command line
    values: list[Change] = field(default_factory=list)  # to be written once it runs


@dataclass(frozen=True)
class Export:
    """A file that carries one kind's changes into the user's own system."""

    format: str  # for `autoosctl export --format`
    file: str
    render: Callable[[Sequence[Change]], str]
    takes_comments: bool = True


class KnobKind(ABC):
    """One kind of knob, such as Kconfig symbols or sysctls."""

    prefix: ClassVar[str]
    noun: ClassVar[str]  # what one of its knobs is called, such as "boot parameter"
    stage: ClassVar[Stage]
    exports: ClassVar[Sequence[Export]]
    # More entries for the catalog, with catalog.toml's keys and their `price`.
    suggestions: ClassVar[Sequence[Mapping[str, Any]]] = ()

    @abstractmethod
    def discover(self, knob: str, kernel: KernelFacts) -> Knob | None:
        """Return the knob with its present value, or None if the kernel does not have it."""

    @abstractmethod
    def malformed(self, change: Change) -> str | None:
        """Say why this name or value could not safely be handed to the kernel."""

    @abstractmethod
    def lowers_defence(self, change: Change, kernel: KernelFacts, among: Sequence[Change]) -> bool:
        """Whether it is known to lower a defence. `among` has all that change with it."""

    @abstractmethod
    def risk(self, change: Change, kernel: KernelFacts, among: Sequence[Change]) -> Risk:
        """Classify a change that lowers no known defence, and that the catalog does not list."""

    @abstractmethod
    def add_to(self, launch: Launch, change: Change) -> None:
        """Make the change a part of a launch."""


class RuntimeKind(KnobKind):
    """A kind whose knobs are files in /proc or /sys. runtime.py writes them, and undoes that."""

    stage = RUNTIME

    @abstractmethod
    def path(self, name: str) -> str:
        """Return a knob's file, below the root. It may be a glob, such as over disks."""

    def applies_to(self, name: str, path: Path) -> bool:
        """Whether a change of this knob is meant for this one of its files."""
        return True

    def settings(self, root: Path) -> Iterable[Setting]:
        """Return what the administrator has set in configuration that only this kind knows."""
        return ()

    def read(self, knob: str, root: Path) -> dict[Path, str]:
        """Return the value of each file that a change of this knob would write."""
        name = knob.removeprefix(self.prefix)
        paths = sorted(path.resolve() for path in root.glob(self.path(name)))
        values = {path: read_value(path) for path in paths if self.applies_to(name, path)}
        return {
            path: value
            for path, value in values.items()
            if PLAIN_VALUE.fullmatch(value) and PLAIN_PATH.fullmatch(str(path))
        }

    def discover(self, knob: str, kernel: KernelFacts) -> Knob | None:
        """Return the knob with all the values that its files have, or None if it has none."""
        if not (values := self.read(knob, kernel.root)):
            return None
        return Knob(knob, ", ".join(sorted(set(values.values()))), self.domain(values))

    def domain(self, values: Mapping[Path, str]) -> Domain:
        """Infer what files with these present values can take."""
        texts = [files.read_attribute(path) or "" for path in values]
        if all("[" in text for text in texts):  # such as "always [madvise] never"
            return Choices(tuple(dict.fromkeys(re.findall(r"[^][\s]+", " ".join(texts)))))
        return Range() if all(Range().accept(value) for value in values.values()) else Text()

    def malformed(self, change: Change) -> str | None:
        """Refuse a name that could lead out of its folder, and a value that would need quoting."""
        is_plain = PLAIN_PATH.fullmatch(change.name.replace("*", "x")) and ".." not in change.name
        return None if is_plain and PLAIN_VALUE.fullmatch(change.new) else "it is no plain value"

    def add_to(self, launch: Launch, change: Change) -> None:
        """Have it written once the kernel runs."""
        launch.values.append(change)


def read_value(path: Path) -> str:
    """Read a value from /proc or /sys. Of a list of choices, it is the one in brackets."""
    text = " ".join((files.read_attribute(path) or "").split())
    chosen = re.search(r"\[(.+)\]", text)
    return chosen[1] if chosen else text


def matches_any(name: str, globs: Iterable[str]) -> bool:
    """Whether one of the globs matches the name."""
    return any(fnmatchcase(name, glob) for glob in globs)
