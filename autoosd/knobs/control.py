"""The places that hold a runtime value, such as one disk's file. A knob may have many."""

import re
from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path

from autoosd.host import cpulist, files


class Control(ABC):
    """One place that holds a value. Values are written as in a change."""

    @abstractmethod
    def read(self) -> str:
        """Return its value, or "" if it has none."""

    @abstractmethod
    def write(self, value: str) -> None:
        """Set it. Raises OSError or ProgramError if that is refused."""

    @abstractmethod
    def undo_line(self, old: str) -> str:
        """Return the line with which the script of runtime.py puts this value back."""

    def link(self) -> Path | None:
        """Return the `carrier` file of the network link that a write may reset."""
        return None


@dataclass(frozen=True)
class File(Control):
    """A file in /proc or /sys."""

    path: Path

    def read(self) -> str:
        return read_value(self.path)

    def encode(self, value: str) -> str:
        """Return what has to be written to the file for this value."""
        return value

    def write(self, value: str) -> None:
        self.path.write_text(self.encode(value))

    def undo_line(self, old: str) -> str:
        return f"w {self.path} - - - - {self.encode(old)}"

    def __str__(self) -> str:
        return str(self.path)


class MaskFile(File):
    """A file that holds a set of processors as a hexadecimal mask."""

    def read(self) -> str:
        processors = cpulist.parse_mask(super().read())
        return "" if processors is None else cpulist.render(processors)

    def encode(self, value: str) -> str:
        return cpulist.render_mask(cpulist.parse(value) or ())


def read_value(path: Path) -> str:
    """Read a value from /proc or /sys. Of a list of choices, it is the one in brackets."""
    text = " ".join((files.read_attribute(path) or "").split())
    chosen = re.search(r"\[(.+)\]", text) or re.fullmatch(r"[\w ]*\((\w+)\)[\w ]*", text)
    return chosen[1] if chosen else text
