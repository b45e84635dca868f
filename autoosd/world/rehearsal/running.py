"""The processes and the ports in a sandbox, read from its own /proc."""

import os
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from autoosd.world.rules.lifetimes import SETTLES_AFTER

_TCP_LISTEN, _UDP_UNCONNECTED = "0A", "07"


@dataclass(frozen=True)
class Task:
    """A process in the sandbox."""

    pid: int
    parent: int
    session: int
    name: str
    is_busy: bool
    command: list[str]


def tasks(root: Path) -> list[Task]:
    """List the sandbox's processes, without zombies and its process 1."""
    found = []
    for name in filter(str.isdigit, os.listdir(root / "proc")):  # noqa: PTH208
        with suppress(OSError, ValueError):  # it has ended meanwhile
            head, _, tail = (root / "proc" / name / "stat").read_bytes().rpartition(b") ")
            state, parent, _, session = tail.split()[:4]
            words = os.fsdecode((root / "proc" / name / "cmdline").read_bytes()).split("\0")[:-1]
            if name != "1" and state not in b"ZX":
                program = os.fsdecode(head.partition(b"(")[2])
                # In state t, it waits for strace.
                found.append(
                    Task(int(name), int(parent), int(session), program, state in b"RDt", words)
                )
    return found


def settled(root: Path, known: set[int], deadline: float, but: int = 0) -> list[Task]:
    """Wait until no process is at work or the deadline has passed, and list all `but` one.

    Any process that is not among the `known` gets a moment to start its work.
    """
    while True:
        found = [task for task in tasks(root) if task.pid != but]
        pids = {task.pid for task in found}
        if time.monotonic() > deadline or (pids <= known and not any(t.is_busy for t in found)):
            return found
        known = {task.pid for task in found if not task.is_busy}
        time.sleep(SETTLES_AFTER / 2)


def ports(root: Path) -> set[str]:
    """Return the entry of each port that something in the sandbox listens on."""
    found = set()
    for protocol, listening in (("tcp", _TCP_LISTEN), ("udp", _UDP_UNCONNECTED)):
        for table in (protocol, f"{protocol}6"):
            with suppress(OSError):
                rows = map(str.split, (root / "proc/1/net" / table).read_text().splitlines()[1:])
                numbers = (int(row[1][-4:], 16) for row in rows if row[3] == listening)
                found |= {f"port:{protocol}:{number}" for number in numbers}
    return found


def open_files(root: Path, pid: int) -> set[str]:
    """Return the paths that a process holds open for writing."""
    found = set()
    with suppress(OSError):
        for link in (root / f"proc/{pid}/fd").iterdir():
            if link.lstat().st_mode & 0o200:
                found.add(str(link.readlink()))
    return found
