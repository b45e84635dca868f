"""The deadline: until when the guard may feed the watchdog. It lives in /run, for one boot."""

import math
from dataclasses import dataclass
from pathlib import Path

from autoosd.host import cmdline, files

# The units test for this name, and a guard from before an upgrade goes on reading it.
PATH = Path("/run/autoosd/lease")
HELD_SINCE = PATH.with_name("held-since")  # written by the guard once it has the device
UNBIND = PATH.with_name("unbind")  # there if the guard is to unbind the driver before the kexec
RELEASED = PATH.with_name("released")  # there if the deadline was cut short on purpose
NEVER = math.inf  # the boot has proved itself, and PID 1 takes the watchdog over
UNFED_PARAMETER = "autoosd.unfed"  # a drill: the guard only keeps time
MODULE_PARAMETER = "autoosd.watchdog_module"  # the guard loads it, if nothing else has
UNFED_TIMEOUTS = 5
_PARAMETER = "autoosd.watchdog"
_DEADLINE_PARAMETER = "autoosd.deadline"


@dataclass(frozen=True)
class Deadline:
    """Which watchdog the guard feeds, and until when."""

    device: str
    timeout: int  # the chip's
    uptime: float  # at which the guard stops feeding

    def write(self, path: Path = PATH) -> None:
        """Make this the deadline in force. The guard reads the file before each feed."""
        files.write_text(path, f"{self.device} {self.timeout} {self.uptime}\n")

    def boot_parameters(self) -> list[str]:
        """Return the kernel parameters that make this the next boot's first deadline."""
        return [
            f"{_PARAMETER}={self.device}:{self.timeout}",
            f"{_DEADLINE_PARAMETER}={self.uptime:.0f}",
        ]


def current(command_line: str, path: Path = PATH) -> Deadline | None:
    """Return the written deadline, or else the one that this boot was started with."""
    if text := files.read_attribute(path):
        device, timeout, deadline = text.split()
        return Deadline(device, int(timeout), float(deadline))
    parameters = cmdline.parameters(command_line)
    if value := parameters.get(_PARAMETER):
        device, _, timeout = value.partition(":")
        first_deadline = parameters.get(_DEADLINE_PARAMETER) or 2 * int(timeout)
        return Deadline(device, int(timeout), float(first_deadline))
    return None
