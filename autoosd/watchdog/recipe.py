"""A recipe: one way to keep a watchdog running across a kexec.

Arming a watchdog is not enough: the outgoing kernel stops it on its way out, and the incoming
one stops or feeds it when the driver probes. What prevents that differs from chip to chip.
"""

import math
import re
from pathlib import Path

from autoosd.host import files
from autoosd.schema import Model
from autoosd.settings import Means

CORE_HINT = "add watchdog.stop_on_reboot=0 to the stock command line, and reboot"
ANOTHER_WATCHDOG = "only another watchdog can guard a jump; runtime values are tuned without one"
# A timeout leaves a boot more than twice the time that it needs, and allows one boot's time for
# the end of the shutdown and the kexec. After the probe, those two are over.
BOOTS_IN_A_TIMEOUT = 3.25
_PROBE_SHARE = (BOOTS_IN_A_TIMEOUT - 1) / BOOTS_IN_A_TIMEOUT


class Recipe(Model):
    """A watchdog, its timeouts in seconds, and the means that keep it running across a kexec."""

    device: str
    module: str
    timeout: int  # from the old kernel's last feed to the guard's first
    probe_timeout: int  # the same, from the driver's probe
    longest: int | None = None  # the most that the chip's counter holds
    lease_seconds: int  # the guard's deadline for a shutdown; a boot gets twice that
    timeout_parameter: str | None = "heartbeat"
    parameters: list[str] = []  # more of the module's
    clocked: bool = False  # the timer's clock is gated while no driver has claimed it
    lock: bool = False  # nowayout, which some chips turn into a lock that only a reset clears
    leave_running: bool = False  # the watchdog core does not stop the timer at shutdown
    unbind: bool = False  # the guard unbinds the driver at the end of the shutdown
    late: bool = False  # the next kernel loads the driver only when the guard can open it
    feeder: bool = False  # a program in the initramfs feeds the timer until the guard starts

    def __str__(self) -> str:
        return f"{self.module} with {' and '.join([*self.means, *self.parameters])}"

    @property
    def means(self) -> list[Means]:
        """The means in use, named as in the setting `watchdog.means`."""
        used: dict[Means, bool] = {
            "nowayout": self.lock,
            "stop_on_reboot=0": self.leave_running,
            "unbind": self.unbind,
            "late hand-over": self.late,
            "early feeder": self.feeder,
        }
        return [means for means in used if used[means]]

    @property
    def chip_timeout(self) -> int:
        """The timeout that the chip is set to, which is no more than its counter holds.

        The kernel would emulate more, and that ends with the kernel.
        """
        return min(self.timeout, self.longest or self.timeout)

    @property
    def is_short(self) -> bool:
        """Whether the feeder or the kernel has to feed the timer before the guard starts."""
        return self.chip_timeout < self.timeout

    @property
    def timeout_limit(self) -> int:
        """The longest timeout that the setting allows, and the chip with these means."""
        if self.longest and not (self.is_short or self.feeder):
            return min(self.lease_seconds, self.longest)
        return self.lease_seconds

    def lengthened(self, seconds: float, limit: int) -> "Recipe":
        """Return this recipe with its timeouts raised to suit `seconds`, as far as the limit."""
        return self.but(
            timeout=max(self.timeout, min(math.ceil(seconds), limit)),
            probe_timeout=max(self.probe_timeout, min(math.ceil(_PROBE_SHARE * seconds), limit)),
        )

    def module_parameters(self) -> list[str]:
        """Return the driver's parameters for the next kernel."""
        # A probe reloads the timer to the driver's default, which is too short for a boot.
        seconds = min(self.probe_timeout, self.chip_timeout)
        timeout = [f"{self.timeout_parameter}={seconds}"] if self.timeout_parameter else []
        lock = ["nowayout=1"] if self.lock else []
        return [*timeout, *lock, *self.parameters]

    def core_parameters(self) -> list[str]:
        """Return the watchdog core's parameters for the next kernel."""
        leave_running = ["stop_on_reboot=0"] if self.leave_running else []
        # Without open_timeout, the core would feed a running timer for ever.
        return [*leave_running, f"open_timeout={self.probe_timeout}"]

    def boot_parameters(self) -> list[str]:
        """Return what the next kernel's command line needs for the driver, core and PID 1."""
        words = [f"{self.module}.{parameter}" for parameter in self.module_parameters()]
        words += [f"watchdog.{parameter}" for parameter in self.core_parameters()]
        if self.late:
            words.append(f"modprobe.blacklist={self.module}")  # stops udev, and not the guard
        if self.clocked:
            words.append("clk_ignore_unused")
        # PID 1 would feed the timer in emergency mode.
        return [*words, "systemd.watchdog_sec=off"]


def without_driver(module: str, kallsyms: Path = Path("/proc/kallsyms")) -> list[str]:
    """Return boot parameters that keep a driver from probing, be it a module or built in."""
    initcall = re.compile(rf"__initcall__kmod_{re.escape(module)}__\d+_\d+_(\w+)\ds?$", re.M)
    # Only CONFIG_KALLSYMS_ALL lists initcalls. Without it, these are the usual names.
    functions = initcall.findall(files.read_attribute(kallsyms) or "")
    functions = functions or [f"{module}_driver_init", f"{module}_init"]
    return [f"module_blacklist={module}", f"initcall_blacklist={','.join(functions)}"]
