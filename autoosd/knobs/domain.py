"""A knob as it is found in a kernel, with the values that it can take.

In each domain, `accept` returns a value as the kernel writes it, or None if it is outside.
`levels` returns the few values among which a sweep chooses. `spec` is the text that `parse` reads.
"""

import re
from dataclasses import dataclass

from autoosd.host import cpulist

_LEVELS = 9
_WIDE = 16  # a range whose ends differ by such a factor is swept in equal factors
_RANGE = re.compile(r"(-?\d{1,20})\.\.(-?\d{1,20})", re.ASCII)
_PROCESSORS = re.compile(r"cpus(?: ([\d,-]+|none))?( or none)?", re.ASCII)


@dataclass(frozen=True)
class Choices:
    """A fixed list of values."""

    values: tuple[str, ...]

    def accept(self, text: str) -> str | None:
        return text if text in self.values else None

    def levels(self) -> list[str]:
        return list(self.values)

    @property
    def spec(self) -> str:
        return "|".join(self.values)

    def __str__(self) -> str:
        if self.values == ("",):
            return "no value"
        if len(self.values) == 1:
            return f"only {self.values[0]}"
        return f"one of {', '.join(self.values)}" if self.values else "nothing here"


@dataclass(frozen=True)
class Range:
    """The whole numbers between two bounds."""

    low: int = -(1 << 63)
    high: int = (1 << 64) - 1
    in_hex: bool = False

    def accept(self, text: str) -> str | None:
        if not re.fullmatch(r"0x[\da-f]{1,16}" if self.in_hex else r"-?\d{1,20}", text, re.ASCII):
            return None
        number = int(text, 16 if self.in_hex else 10)
        return self._write(number) if self.low <= number <= self.high else None

    def levels(self) -> list[str]:
        shares = [step / (_LEVELS - 1) for step in range(1, _LEVELS - 1)]
        if self.low > 0 and self.high >= _WIDE * self.low:
            inner = [float(f"{self.low * (self.high / self.low) ** share:.2g}") for share in shares]
        elif self.low == 0 and self.high >= _WIDE**2:
            inner = [self.high / 2**step for step in range(1, _LEVELS - 1)]
        else:
            inner = [self.low + (self.high - self.low) * share for share in shares]
        numbers = {self.low, self.high, *map(round, inner)}
        return [self._write(n) for n in sorted(numbers) if self.low <= n <= self.high]

    def _write(self, number: int) -> str:
        return hex(number) if self.in_hex else str(number)

    @property
    def spec(self) -> str:
        return f"{self.low}..{self.high}"

    def __str__(self) -> str:
        if self == Range():
            return "a whole number"
        return f"from {self._write(self.low)} to {self._write(self.high)}"


@dataclass(frozen=True)
class Numbers:
    """Several numbers with spaces between them, each in its own range."""

    parts: tuple[Range, ...]

    def accept(self, text: str) -> str | None:
        if len(words := text.split()) != len(self.parts):
            return None
        numbers = [part.accept(word) for part, word in zip(self.parts, words, strict=True)]
        return None if None in numbers else " ".join(filter(None, numbers))

    def levels(self) -> list[str]:
        return []

    @property
    def spec(self) -> str:
        return " ".join(part.spec for part in self.parts)

    def __str__(self) -> str:
        return f"{len(self.parts)} numbers: {'; '.join(map(str, self.parts))}"


@dataclass(frozen=True)
class Processors:
    """A set of processors, written as a list such as `0-3,8`. The empty set is `none`."""

    online: frozenset[int] | None = None  # None where the machine is not known
    may_be_empty: bool = False

    def accept(self, text: str) -> str | None:
        chosen = cpulist.parse(text)
        if chosen is None or not (chosen or self.may_be_empty):
            return None
        return cpulist.render(chosen) if self.online is None or chosen <= self.online else None

    def levels(self) -> list[str]:
        online = sorted(self.online or ())
        half = len(online) // 2
        sets = [[], online[:1], online[-1:], online[:half], online[half:], online[1:], online]
        texts = (cpulist.render(each) for each in sets if each or self.may_be_empty)
        return list(dict.fromkeys(texts))

    @property
    def spec(self) -> str:
        online = "" if self.online is None else f" {cpulist.render(self.online)}"
        return f"cpus{online}{' or none' if self.may_be_empty else ''}"

    def __str__(self) -> str:
        among = "such as 0-3,8" if self.online is None else f"among {cpulist.render(self.online)}"
        return f"a list of processors {among}{', or none' if self.may_be_empty else ''}"


@dataclass(frozen=True)
class Text:
    """Any value, where the kernel does not say which it takes."""

    spec = "text"

    def accept(self, text: str) -> str | None:
        return text

    def levels(self) -> list[str]:
        return []

    def __str__(self) -> str:
        return "any plain value"


Domain = Choices | Range | Numbers | Processors | Text


def parse(spec: str) -> Domain:
    """Read a domain: `a|b`, `0..9`, `0..9 0..9`, `cpus`, `cpus 0-3 or none`, or `text`."""
    if spec == Text.spec:
        return Text()
    if match := _PROCESSORS.fullmatch(spec):
        return Processors(cpulist.parse(match[1]) if match[1] else None, bool(match[2]))
    bounds = [_RANGE.fullmatch(word) for word in spec.split(" ")]
    if not all(bounds):
        return Choices(tuple(spec.split("|")))
    ranges = tuple(Range(int(found[1]), int(found[2])) for found in bounds if found)
    return ranges[0] if len(ranges) == 1 else Numbers(ranges)


def common(first: Domain, second: Domain) -> Domain:
    """Return the values that are in both domains, in the order of the first."""
    if isinstance(first, Text) or isinstance(second, Text):
        return second if isinstance(first, Text) else first
    if isinstance(first, Choices):
        return Choices(tuple(v for v in first.values if second.accept(v) is not None))
    if isinstance(second, Choices):
        return common(second, first)
    if isinstance(first, Range) and isinstance(second, Range):
        return Range(max(first.low, second.low), min(first.high, second.high), first.in_hex)
    if isinstance(first, Processors) and isinstance(second, Processors):
        known = [each.online for each in (first, second) if each.online is not None]
        online = frozenset.intersection(*known) if known else None
        return Processors(online, first.may_be_empty and second.may_be_empty)
    return first if first == second else Choices(())


@dataclass(frozen=True)
class Knob:
    """One setting of a kernel."""

    name: str  # with its kind's prefix
    value: str  # empty where it is not known, or for a boot parameter that was not given
    domain: Domain
    help: str = ""

    def accept(self, text: str) -> str | None:
        """Return `text` as the kernel writes it, if it is another value that this knob can take."""
        value = self.domain.accept(text)
        return value if value != (self.domain.accept(self.value.lower()) or self.value) else None
