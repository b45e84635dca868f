"""A change of one knob, and the stages at which a change can take effect."""

from typing import Final, Literal

from autoosd.schema import Model

# Settings and JSON name each stage after its first kind of knob.
Stage = Literal["sysctl", "cmdline", "kconfig"]
RUNTIME: Final = "sysctl"
BOOT: Final = "cmdline"
BUILD: Final = "kconfig"
STAGES: tuple[Stage, ...] = (RUNTIME, BOOT, BUILD)  # the cheapest to try first
STAGE_NAMES = {RUNTIME: "sysctls", BOOT: "boot parameters", BUILD: "Kconfig symbols"}
SYMBOL_PREFIX, PARAMETER_PREFIX, COMPILER_PREFIX = "CONFIG_", "cmdline:", "compiler:"


class Change(Model):
    """A new value for a knob."""

    knob: str  # its kind's prefix, and its name: CONFIG_FOO, cmdline:foo, sysctl:a.b
    old: str | None = None
    new: str
    reason: str = ""

    @classmethod
    def parse(cls, assignment: str, old: str | None = None, reason: str = "") -> "Change":
        """Make a change from `KNOB=VALUE`, or from a bare knob."""
        knob, _, new = assignment.partition("=")
        return cls(knob=knob, old=old, new=new, reason=reason)

    @property
    def is_symbol(self) -> bool:
        """Whether the knob is a Kconfig symbol."""
        return self.knob.startswith(SYMBOL_PREFIX)

    @property
    def is_built_in(self) -> bool:
        """Whether the knob is in a kernel's config: a symbol, or an option of the compiler."""
        return self.knob.startswith((SYMBOL_PREFIX, COMPILER_PREFIX))

    @property
    def is_parameter(self) -> bool:
        """Whether the knob is a boot parameter."""
        return self.knob.startswith(PARAMETER_PREFIX)

    @property
    def name(self) -> str:
        """The knob as the kernel names it. It has no name for an option of the compiler."""
        return self.knob if self.is_built_in else self.knob.split(":", 1)[-1]

    @property
    def setting(self) -> str:
        """The change as it is written in a .config, on the command line, or for sysctl(8)."""
        return f"{self.name}={self.new}" if self.new else self.name

    @property
    def assignment(self) -> str:
        """The change with its kind's prefix, which names it among those of every kind."""
        return f"{self.knob}={self.new}" if self.new else self.knob


class Refusal(Model):
    """A change that the gate did not let through, with the reason."""

    change: Change
    why: str
