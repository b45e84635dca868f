"""Every subprocess starts here, from a list of arguments."""

import logging
import os
import select
import shlex
import shutil
import signal
import subprocess
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from autoosd.errors import AutoosdError, DiskFull

Argv = Sequence[str | Path]
SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_NICE = "19"
# Last in line for the processor and the disk, and first in line for the OOM killer.
_LOW_PRIORITY = ("nice", "-n", _NICE, "ionice", "--ignore", "-c", "3", "choom", "-n", "1000", "--")
log = logging.getLogger(__name__)


class ProgramError(AutoosdError):
    """A program ran and failed."""


def which(program: str) -> str | None:
    """Find a program in PATH, or else in the system's directories."""
    # Debian leaves sbin out of an ordinary user's PATH.
    return shutil.which(program) or shutil.which(program, path=SYSTEM_PATH)


@contextmanager
def started(
    argv: Argv,
    *,
    output: int | IO[bytes] | None = subprocess.PIPE,
    errors: int | None = subprocess.STDOUT,
    env: Mapping[str, str] | None = None,
    interactive: bool = False,
    fed: bool = False,
    low_priority: bool = False,
) -> Iterator["subprocess.Popen[bytes]"]:
    """Start a program that ends, with all its children, when the block or this process does."""
    program = which(str(argv[0]))
    if not program:
        raise AutoosdError(f"{argv[0]} is not installed", "install the package that provides it")
    log.debug("running %s", shlex.join(map(str, argv)))
    setpriv = which("setpriv")
    prefix = [setpriv, "--pdeathsig", "TERM"] if setpriv else []
    with subprocess.Popen(
        [*prefix, *(_LOW_PRIORITY if low_priority else ()), program, *argv[1:]],
        stdin=subprocess.PIPE if fed else None if interactive else subprocess.DEVNULL,
        stdout=output,
        stderr=errors,
        env={**os.environ, "LC_ALL": "C.UTF-8"} if env is None else env,
        start_new_session=not interactive,
    ) as child:
        try:
            if low_priority:
                _renice_autogroup(child.pid)
            yield child
        finally:
            _end(child, whole_group=not interactive)


def _renice_autogroup(pid: int) -> None:
    """Lower the processor share of a process's session.

    With autogroup, `nice` only ranks the processes within one session.
    """
    with suppress(OSError):  # the kernel may have no autogroup, or the process may have ended
        Path(f"/proc/{pid}/autogroup").write_text(_NICE)


def _end(child: "subprocess.Popen[bytes]", whole_group: bool) -> None:
    for number in (signal.SIGTERM, signal.SIGKILL):
        if child.poll() is None:
            with suppress(ProcessLookupError, subprocess.TimeoutExpired):
                (os.killpg if whole_group else os.kill)(child.pid, number)
                child.wait(10)


def await_end(child: "subprocess.Popen[bytes]", seconds: float) -> int | None:
    """Wait for a child, and return its status or signal, or None if it still runs.

    It is not reaped, so its ID stays its group's.
    """
    try:
        handle = os.pidfd_open(child.pid)
    except (OSError, AttributeError):  # before Linux 5.3, or a Python that was built for such
        time.sleep(min(seconds, 0.01))
    else:
        select.select([handle], [], [], seconds)  # polling would blur a run time
        os.close(handle)
    ended = os.waitid(os.P_PID, child.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    return ended.si_status if ended else None


def kill_group(child: "subprocess.Popen[bytes]") -> None:
    """Kill a child's process group, and so all that it has left in the background."""
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(child.pid, signal.SIGKILL)


def run(
    argv: Argv,
    *,
    timeout: float = 300,
    env: Mapping[str, str] | None = None,
    check: bool = True,
    hint: str = "run it by hand to see more",
    feed: bytes | None = None,
    low_priority: bool = False,
) -> str:
    """Run a program to its end, and return its standard output."""
    with started(
        argv, errors=subprocess.PIPE, env=env, fed=feed is not None, low_priority=low_priority
    ) as child:
        try:
            output, errors = child.communicate(feed, timeout)
        except subprocess.TimeoutExpired:
            raise ProgramError(f"{argv[0]} did not finish in {timeout:.0f} s", hint) from None
    if check and child.returncode:
        text = (errors or output).decode(errors="replace")
        check_disk_full(text, str(argv[0]))
        last_lines = " / ".join(text.strip().splitlines()[-3:])
        raise ProgramError(f"{argv[0]} failed with status {child.returncode}: {last_lines}", hint)
    return output.decode(errors="replace")


def exit_status(
    argv: Argv, timeout: float, variables: Mapping[str, str] | None = None
) -> int | None:
    """Run a program, and return its status, or None if it timed out.

    It shares this process's output, but not its environment, which may hold secrets.
    """
    environment = {"PATH": SYSTEM_PATH, **(variables or {})}
    with started(argv, output=None, errors=None, env=environment) as child:
        try:
            return child.wait(timeout)
        except subprocess.TimeoutExpired:
            return None


def check_disk_full(output: str, doing: str) -> None:
    """Raise DiskFull if the output tells of a full disk, which is no kernel's fault."""
    if "No space left on device" in output or "Disk quota exceeded" in output:
        raise DiskFull(f"the disk filled up during {doing}")
