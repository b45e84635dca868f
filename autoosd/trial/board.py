"""The effects that a trial has on a machine. this_machine.py has the real ones."""

from collections.abc import Collection, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from autoosd.bench.sample import Sample
from autoosd.build.builder import BuildSpec, Modules, Toolchain
from autoosd.change import Change
from autoosd.kexec.image import Kernel
from autoosd.knobs.constraints import Constraints
from autoosd.machine.reboot_policy import Blocker
from autoosd.machine.snapshot import Snapshot
from autoosd.machine.survey import Survey
from autoosd.settings import SuiteName
from autoosd.trial.evidence import Evidence
from autoosd.trial.records import Boot
from autoosd.watchdog.recipe import Recipe


@dataclass(frozen=True)
class Running:
    """The boot that the machine is in."""

    boot_id: str
    release: str
    nonce: str | None = None  # None in a boot that came through firmware
    armed: bool = False
    promoted: bool = False
    uptime: float = 0
    # Known only on stock: which stock kernel this is, and what a drill must have been passed for.
    stock: str = ""
    machine: str = ""

    @property
    def on_stock(self) -> bool:
        """Whether this boot came through firmware, and no jump has begun."""
        return self.nonce is None and not self.armed

    @property
    def temporary(self) -> bool:
        """Whether this is neither stock nor a champion, so that the boot has to end."""
        return not (self.on_stock or self.promoted)


class Booter(Protocol):
    """Takes the machine from one kernel to another."""

    def running(self) -> Running:
        """Return the boot that the machine is in."""

    def jump(
        self, target: Kernel, stock_cmdline: str, parameters: Sequence[str], recipe: Recipe
    ) -> None:
        """Start the shutdown that ends in `target`. Raises KernelError if that does not load."""

    def cancel_jump(self) -> None:
        """Undo the preparations for a jump that has not begun."""

    def reboot_to_stock(self) -> None:
        """Start a reboot through firmware."""

    def extend_deadline(self, seconds: float) -> None:
        """Have the guard wait for work that takes this long, and no longer."""

    def sleep(self, seconds: float) -> None:
        """Stay in this boot for a while."""


class Watchdog(Protocol):
    """What the drill asks of the machine's watchdog."""

    def recipes(self) -> list[Recipe]:
        """Return the ways to keep it running across a jump, the likeliest first."""

    def has_watchdog(self, recipe: Recipe) -> bool:
        """Whether the recipe's driver has probed in this boot."""

    def without_driver(self, recipe: Recipe) -> list[str]:
        """Return the boot parameters that keep the recipe's driver from probing."""

    def fed_since(self) -> float | None:
        """Return the uptime at which the guard took it."""

    def test_reset(self) -> None:
        """Start a reboot that waits, once the services have stopped, for the watchdog."""


class Logs(Protocol):
    """What this boot and earlier ones have logged."""

    def pstore_marks(self) -> list[str]:
        """Return the names of the records that pstore has now."""

    def evidence(self, boot: Boot, was_reset: bool) -> Evidence:
        """Collect what a failed boot has left."""

    def missed_deadline(self, boot_id: str) -> bool:
        """Whether the guard ended that boot at its deadline."""

    def unknown_parameters(self) -> set[str]:
        """Return the words of the command line that the running kernel says it does not know."""


class KernelStore(Protocol):
    """The built kernels that are ready to be jumped into."""

    def find(self, spec: BuildSpec, modules: Modules) -> Kernel | None:
        """Return the kernel of `spec`, if it is installed with all of these modules."""

    def install(
        self, archive: Path, spec: BuildSpec, needed: Collection[str], with_initrd: bool
    ) -> Kernel:
        """Make a bundle bootable. If its image is installed already, that gains its modules."""

    def lacking(self, kernel: Kernel, stock_release: str) -> list[str]:
        """Describe what a built kernel has come to lack, such as a DKMS module that stock has."""

    def remove_all_but(self, keep: Collection[Kernel]) -> None:
        """Delete the other kernels."""


class RuntimeValues(Protocol):
    """The knobs that are set while a kernel runs."""

    def set_values(self, changes: Sequence[Change], undo_after: float | None) -> list[Change]:
        """Set them, and return those with no effect. Raises KernelError if one is refused."""

    def keep_values(self) -> None:
        """Call off the timer that would put the old values back."""

    def restore_values(self) -> None:
        """Put the old values back now."""

    def guard_values(self) -> AbstractContextManager[None]:
        """Have the watchdog, if there is one, reset a kernel that freezes in the block."""

    def expect_champion(self) -> None:
        """Have the champion's unit run in this boot, although there is no jump."""

    def start_champion_unit(self) -> None:
        """Start that unit in a boot that is past it, so that it notes the clean end."""


class Health(Protocol):
    """Tells whether a boot has brought the machine back whole."""

    def snapshot(self) -> Snapshot:
        """Note, on stock, what a healthy boot must bring back."""

    def health_failures(self, before: Snapshot) -> list[str]:
        """Wait for the machine to be as it was before, and return what is not."""

    def sysctls(self) -> list[str]:
        """Return the sysctls that the running kernel has."""


class Bench(Protocol):
    """Runs the benchmark."""

    def prepare(self) -> None:
        """Do on stock what must not differ between kernels."""

    def measure(self, suite: SuiteName, image: str | None) -> Sample:
        """Measure the running kernel and its costs, with those of its `image` if just booted."""

    def train(self, suite: SuiteName, toolchain: Toolchain) -> str:
        """Run a suite on a training kernel, keep its profile, and return that one's digest."""

    def survey(self, profiled: bool) -> Survey:
        """Describe the hardware. If `profiled`, run the benchmark too, and see where time goes."""


class RebootPolicy(Protocol):
    """When the machine may leave service, and how."""

    def blocker(self, reboots: bool = True) -> Blocker | None:
        """Return a reason to wait with a trial, which may be one that does not reboot."""

    def drain(self) -> None:
        """Take the machine out of service."""

    def restore(self) -> None:
        """Put it back."""


class Facts(Protocol):
    """What the search needs to know of the machine."""

    def context(self) -> Snapshot:
        """Return what a health check asks for, with the sysctls and what depends on what."""

    def runtime_values(self) -> dict[str, str]:
        """Return the present values of the runtime knobs that may be tuned."""

    def domains(self) -> dict[str, str]:
        """Return the values that each knob can take here, as knobs/domain.py writes them."""

    def constraints(self, stock_cmdline: str, stock_release: str) -> Constraints:
        """Find the features in use, and the administrator's settings."""


@dataclass(frozen=True)
class Board:
    """One machine, as its parts."""

    booter: Booter
    watchdog: Watchdog
    logs: Logs
    kernels: KernelStore
    values: RuntimeValues
    health: Health
    bench: Bench
    policy: RebootPolicy
    facts: Facts
