"""Sets of processors, as the kernel writes them: the list `0-3,8`, and the mask `10f`."""

import itertools
import re
from collections.abc import Iterable

EMPTY = "none"
_MOST_PROCESSORS = 8192  # the highest NR_CPUS of any architecture
_PART = re.compile(r"(\d{1,4})(?:-(\d{1,4}))?", re.ASCII)


def parse(text: str) -> frozenset[int] | None:
    """Return the processors of a list, or None if it is malformed."""
    if text == EMPTY:
        return frozenset()
    mask = 0
    for part in text.split(","):
        if not (match := _PART.fullmatch(part)):
            return None
        first, last = int(match[1]), int(match[2] or match[1])
        if not first <= last < _MOST_PROCESSORS:
            return None
        mask |= (2 << last) - (1 << first)
    return _bits(mask)


def render(processors: Iterable[int]) -> str:
    """Return the shortest list of these processors."""
    parts = []
    for _, run in itertools.groupby(enumerate(sorted(processors)), lambda pair: pair[1] - pair[0]):
        first, *others = (number for _, number in run)
        parts.append(f"{first}-{others[-1]}" if others else str(first))
    return ",".join(parts) or EMPTY


def parse_mask(text: str) -> frozenset[int] | None:
    """Return the processors of a hexadecimal mask, or None if it is malformed."""
    digits = text.replace(",", "")
    return _bits(int(digits, 16)) if re.fullmatch(r"[\da-f]+", digits, re.ASCII) else None


def render_mask(processors: Iterable[int]) -> str:
    """Return a mask, with the comma that the kernel wants after each 32 bits."""
    digits = f"{sum(1 << number for number in set(processors)):x}"
    groups = (digits[max(end - 8, 0) : end] for end in range(len(digits), 0, -8))
    return ",".join(reversed(list(groups)))


def _bits(mask: int) -> frozenset[int]:
    return frozenset(number for number in range(mask.bit_length()) if mask >> number & 1)
