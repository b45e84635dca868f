"""The lease: until when the guard may feed the watchdog. It lives in /run, for one boot."""

import math
from dataclasses import dataclass
from pathlib import Path

from autoosd.host import cmdline, files

PATH = Path("/run/autoosd/lease")
HELD_SINCE = PATH.with_name("held-since")  # written by the guard once it has the device
FOR_GOOD = math.inf  # the boot has proved itself, and PID 1 takes the watchdog over
UNFED_PARAMETER = "autoosd.unfed"  # a drill: the guard only keeps time
UNFED_TIMEOUTS = 5
_PARAMETER = "autoosd.watchdog"


@dataclass(frozen=True)
class Lease:
    device: str
    timeout: int
    deadline: float  # in seconds since boot

    def write(self, path: Path = PATH) -> None:
        files.write_text(path, f"{self.device} {self.timeout} {self.deadline}\n")

    @property
    def boot_parameter(self) -> str:
        return f"{_PARAMETER}={self.device}:{self.timeout}"


def current(command_line: str, path: Path = PATH) -> Lease | None:
    """The written lease. Until there is one, a boot has two timeouts to start the daemon."""
    if text := files.read_attribute(path):
        device, timeout, deadline = text.split()
        return Lease(device, int(timeout), float(deadline))
    parameters = cmdline.parameters(command_line)
    if value := parameters.get(_PARAMETER):
        device, _, timeout = value.partition(":")
        timeouts = UNFED_TIMEOUTS if UNFED_PARAMETER in parameters else 2
        return Lease(device, int(timeout), timeouts * float(timeout))
    return None
