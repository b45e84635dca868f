"""GCC's .gcda files: how often each branch of an object ran. The kernel shows them in debugfs."""

import struct
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from autoosd.errors import KernelError

DEBUGFS = Path("/sys/kernel/debug/gcov")
_MAGIC, _FUNCTION, _ARCS, _SUMMARY = 0x67636461, 0x01000000, 0x01A10000, 0xA1000000
_FIRST_GCC_IN_BYTES = 12  # earlier ones give lengths in words, and have no checksum in the header
_LARGEST_COUNT = 1 << 60  # GCC has 61 bits for one
_LANDMARK = "kernel/sched/core.gcda"


class Malformed(ValueError):
    """Some bytes are not a .gcda file as the kernel writes it. The message says why."""


@dataclass(frozen=True)
class Gcda:
    """One object's counts, with nothing in them but functions and their arcs."""

    header: bytes
    records: bytes
    unit: int  # what a word counts for in a record's length
    largest: int  # of its counts

    @classmethod
    def parse(cls, data: bytes) -> "Gcda":
        """Check every record, so that the compiler reads nothing else. Raises Malformed."""
        try:
            magic, version = struct.unpack_from("<II", data)
            major = 10 * ((version >> 24) - ord("A")) + (version >> 16 & 0xFF) - ord("0")
            if magic != _MAGIC:
                raise Malformed("it is not GCC's, or is of another byte order")
            unit, start = (4, 16) if major >= _FIRST_GCC_IN_BYTES else (1, 12)
            largest = max(_largest_counts(data, start, unit), default=0)
        except struct.error:
            raise Malformed("it is cut short") from None
        if largest > _LARGEST_COUNT:
            raise Malformed("a count is out of range")
        return cls(data[:start], data[start:], unit, largest)

    def for_compiler(self, largest_of_all: int) -> bytes:
        """Add the summary that the kernel omits. Without it, GCC silently ignores the counts."""
        summary = (_SUMMARY, 2 * self.unit, 1, min(largest_of_all, 0xFFFFFFFF))
        return self.header + struct.pack("<4I", *summary) + self.records + bytes(4)


def _largest_counts(data: bytes, offset: int, unit: int) -> Iterator[int]:
    """Yield each function's largest count. It has a record of checksums, then one of arcs."""
    while offset != len(data):
        tag, length, _, _, _, arcs_tag, arcs_length = struct.unpack_from("<7I", data, offset)
        count, odd = divmod(arcs_length, 2 * unit)
        if (tag, length, arcs_tag, odd) != (_FUNCTION, 3 * unit, _ARCS, 0):
            raise Malformed(f"it has an unknown record at byte {offset}")
        yield max(struct.unpack_from(f"<{count}Q", data, offset + 28), default=0)
        offset += 28 + 8 * count


def reset(debugfs: Path = DEBUGFS) -> None:
    """Set the running kernel's counts to 0, so that its boot is no part of the profile."""
    (debugfs / "reset").write_text("1")


def read(debugfs: Path = DEBUGFS) -> Iterator[tuple[str, Gcda]]:
    """Yield the running kernel's counts for each object, by its path in the build's folder."""
    # Listed under the path that the build had, which may be on another machine.
    if not (landmark := next(debugfs.rglob(_LANDMARK), None)):
        raise KernelError(f"the training kernel has no counts in {debugfs}", "is debugfs mounted?")
    objects = landmark.parents[_LANDMARK.count("/")]
    for path in objects.rglob("*.gcda"):
        name = str(path.relative_to(objects).with_suffix(".o"))
        try:
            yield name, Gcda.parse(path.read_bytes())
        except Malformed as why:
            cause = f"the counts of {name} cannot be read: {why}"
            raise KernelError(cause, "set campaign.pgo = false") from None
