"""The registry of the kinds of knob."""

from collections.abc import Iterable

from autoosd.change import Change, Stage
from autoosd.errors import InputError
from autoosd.knobs.kind import KnobKind, Launch, RuntimeKind
from autoosd.knobs.kinds import (
    cmdline,
    compiler,
    ethtool,
    irq,
    kconfig,
    module,
    sched,
    sysctl,
    sysfs,
)

KINDS: tuple[KnobKind, ...] = (
    kconfig.Symbols(),
    compiler.CompilerOptions(),
    cmdline.BootParameters(),
    sysctl.Sysctls(),
    sysfs.SysfsFiles(),
    module.ModuleParameters(),
    sched.SchedulerValues(),
    irq.InterruptAffinities(),
    ethtool.CardSettings(),
)
RUNTIME_KINDS = tuple(kind for kind in KINDS if isinstance(kind, RuntimeKind))


def kind_of(knob: str) -> KnobKind:
    """Return a knob's kind. An unknown prefix is an error."""
    for kind in KINDS:
        if knob.startswith(kind.prefix):
            return kind
    prefixes = ", ".join(kind.prefix for kind in KINDS)
    raise InputError(f"{knob[:80]!r} is no knob", f"a knob starts with one of {prefixes}")


def runtime_kind_of(knob: str) -> RuntimeKind:
    """Return the kind of a knob that is set at run time."""
    kind = kind_of(knob)
    assert isinstance(kind, RuntimeKind)
    return kind


def stage_of(change: Change) -> Stage:
    """Return when a change takes effect."""
    return kind_of(change.knob).stage


def at_stage(changes: Iterable[Change], stage: Stage) -> list[Change]:
    """Return those of the changes that take effect at this stage."""
    return [change for change in changes if stage_of(change) == stage]


def resets_link(changes: Iterable[Change]) -> bool:
    """Whether one of the changes may take a network link down."""
    return any(kind_of(change.knob).resets_link for change in changes)


def launch_of(changes: Iterable[Change]) -> Launch:
    """Return what it takes to run a kernel with these changes."""
    launch = Launch()
    for change in changes:
        kind_of(change.knob).add_to(launch, change)
    return launch
