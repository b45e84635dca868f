"""The lease: until when the guard may feed the watchdog. It lives in /run, for one boot."""

from dataclasses import dataclass
from pathlib import Path

from autoosd.host import cmdline, files

PATH = Path("/run/autoosd/lease")
_PARAMETER = "autoosd.watchdog"


@dataclass(frozen=True)
class Lease:
    driver: str
    timeout: int
    deadline: float  # in seconds since boot

    def write(self, path: Path = PATH) -> None:
        files.write_text(path, f"{self.driver} {self.timeout} {self.deadline}\n")

    @property
    def boot_parameter(self) -> str:
        return f"{_PARAMETER}={self.driver}:{self.timeout}"


def current(command_line: str, path: Path = PATH) -> Lease | None:
    """The written lease. Until there is one, a boot has two timeouts to start the daemon."""
    if text := files.read_attribute(path):
        driver, timeout, deadline = text.split()
        return Lease(driver, int(timeout), float(deadline))
    if value := cmdline.parameters(command_line).get(_PARAMETER):
        driver, _, timeout = value.partition(":")
        return Lease(driver, int(timeout), 2.0 * int(timeout))
    return None
