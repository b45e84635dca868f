"""Knobs and changes: the words that every layer shares."""

from collections.abc import Iterable
from typing import Literal

from autoosd.schema import Model

Kind = Literal["cmdline", "kconfig"]
CMDLINE_PREFIX = "cmdline:"


class Change(Model):
    knob: str
    old: str | None = None
    new: str
    reason: str = ""

    @property
    def kind(self) -> Kind:
        return "cmdline" if self.knob.startswith(CMDLINE_PREFIX) else "kconfig"

    @property
    def setting(self) -> str:
        """As it is written in a .config, or on the kernel command line."""
        name = self.knob.removeprefix(CMDLINE_PREFIX)
        return f"{name}={self.new}" if self.new else name


class Refusal(Model):
    """Advice that was not taken."""

    change: Change
    why: str


def of_kind(changes: Iterable[Change], kind: Kind) -> list[Change]:
    return [change for change in changes if change.kind == kind]
