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
from autoosd.knobs.control import Control, File
from autoosd.knobs.domain import Choices, Domain, Knob, Range, Text

Risk = Literal["free", "feature", "defence", "data", "reserved", "unclassified"]
# These need no quoting in the file from which a shell restores the old values.
PLAIN_PATH = re.compile(r"[\w!./:-]+", re.ASCII)
PLAIN_VALUE = re.compile(r"[\w !+,./:-]+", re.ASCII)
MOST_DEVICES = 16  # that are listed one by one for a knob


@dataclass(frozen=True)
class KernelFacts:
    """The kernel whose knobs are looked at. An empty config is unknown, and may have anything."""

    config: Config = field(default_factory=dict)
    tree: Menu = field(default_factory=lambda: Menu(title="Linux"))
    root: Path = Path("/")  # which has its /proc and /sys
    outputs: dict[str, str] = field(default_factory=dict)  # of programs, which many knobs share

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
    resets_link: ClassVar[bool] = False  # a change may take a network link down
    # More entries for the catalog, with catalog.toml's keys and their `price`.
    suggestions: ClassVar[Sequence[Mapping[str, Any]]] = ()

    @property
    @abstractmethod
    def exports(self) -> Sequence[Export]:
        """The files that carry its changes into the user's own system."""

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
    """A kind whose knobs are set while the kernel runs. runtime.py writes them, and undoes that."""

    stage = RUNTIME

    @abstractmethod
    def controls(self, name: str, root: Path) -> Sequence[Control]:
        """Return the places that a change of this knob is written to."""

    @abstractmethod
    def devices(self, before: str, after: str, root: Path) -> list[str]:
        """Return the devices that may be named between these two parts of a knob's name."""

    @abstractmethod
    def shell(self, change: Change) -> str:
        """Return a line of sh that makes the change without autoosd."""

    def script(self, changes: Sequence[Change]) -> str:
        """Return the same for several changes."""
        return "".join(f"{self.shell(change)}\n" for change in changes)

    def tuned(self, change: Change) -> tuple[str, str, str] | None:
        """Return the section, option and value that make the change in a profile of tuned's."""
        return None

    def settings(self, root: Path) -> Iterable[Setting]:
        """Return what the administrator has set in configuration that only this kind knows."""
        return ()

    def resets_others(self, name: str) -> bool:
        """Whether a change of this knob resets other knobs, and so has to be made before theirs."""
        return False

    def read(self, knob: str, root: Path) -> dict[Control, str]:
        """Return the value in each place that a change of this knob would write."""
        controls = self.controls(knob.removeprefix(self.prefix), root)
        values = {control: control.read() for control in controls}
        return {control: value for control, value in values.items() if PLAIN_VALUE.fullmatch(value)}

    def discover(self, knob: str, kernel: KernelFacts) -> Knob | None:
        """Return the knob with all the values that its places have, or None if it has none."""
        if not (values := self.read(knob, kernel.root)):
            return None
        return Knob(knob, ", ".join(sorted(set(values.values()))), self.domain(values))

    def domain(self, values: Mapping[Control, str]) -> Domain:
        """Return what the kernel says that these places can take. They have these values now."""
        return Text()

    def malformed(self, change: Change) -> str | None:
        """Refuse a name that could lead out of its folder, and a value that would need quoting."""
        is_plain = PLAIN_PATH.fullmatch(change.name.replace("*", "x")) and ".." not in change.name
        return None if is_plain and PLAIN_VALUE.fullmatch(change.new) else "it is no plain value"

    def lowers_defence(self, change: Change, kernel: KernelFacts, among: Sequence[Change]) -> bool:
        """No knob of a kind does, unless that kind says otherwise."""
        return False

    def risk(self, change: Change, kernel: KernelFacts, among: Sequence[Change]) -> Risk:
        """Allow nothing but what tunables.toml and the catalog list."""
        return "reserved"

    def add_to(self, launch: Launch, change: Change) -> None:
        """Have it written once the kernel runs."""
        launch.values.append(change)


class FileKind(RuntimeKind):
    """A kind whose knobs name files in /proc or /sys."""

    @abstractmethod
    def path(self, name: str) -> str:
        """Return a knob's file, below the root. It may be a glob, such as over disks."""

    def applies_to(self, name: str, path: Path) -> bool:
        """Whether a change of this knob is meant for this one of its files."""
        return True

    def file(self, name: str, path: Path) -> File:
        """Return one of a knob's files. A subclass of File can translate its values."""
        return File(path)

    def controls(self, name: str, root: Path) -> list[Control]:
        """Return the files that the knob's glob matches, and that it applies to."""
        paths = sorted({path.resolve() for path in root.glob(self.path(name))})
        plain = (path for path in paths if PLAIN_PATH.fullmatch(str(path)))
        return [self.file(name, path) for path in plain if self.applies_to(name, path)]

    def devices(self, before: str, after: str, root: Path) -> list[str]:
        """Return what the star between the two parts matches."""
        start = self.path(before)
        depth, stem = start.count("/"), start.rpartition("/")[2]
        paths = (path.relative_to(root) for path in root.glob(self.path(f"{before}*{after}")))
        return sorted({path.parts[depth].removeprefix(stem) for path in paths})

    def domain(self, values: Mapping[Control, str]) -> Domain:
        """Infer it from a list of choices, such as "always [madvise] never", or from a number."""
        texts = [files.read_attribute(c.path) or "" for c in values if isinstance(c, File)]
        if all(re.search(r"[\[(]", text) for text in texts):
            return Choices(tuple(dict.fromkeys(re.findall(r"[^][()\s]+", " ".join(texts)))))
        return Range() if all(Range().accept(value) for value in values.values()) else Text()

    def written(self, change: Change) -> tuple[str, str]:
        """Return the glob over a change's files, and the text that each of them gets."""
        path = f"/{self.path(change.name)}"
        return path, self.file(change.name, Path(path)).encode(change.new)

    def shell(self, change: Change) -> str:
        """Write to each of the files."""
        path, text = self.written(change)
        return f"""for file in {path}; do printf '%s\\n' '{text}' >"$file"; done"""

    def tuned(self, change: Change) -> tuple[str, str, str] | None:
        """Use the plugin that writes to any file in /sys."""
        return "sysfs", *self.written(change)


def matches_any(name: str, globs: Iterable[str]) -> bool:
    """Whether one of the globs matches the name."""
    return any(fnmatchcase(name, glob) for glob in globs)
