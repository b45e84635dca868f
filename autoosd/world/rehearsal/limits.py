"""A rehearsal's limits. systemd enforces those on memory and processes, in a transient scope."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from autoosd.host.files import read_attribute

_CGROUPS = Path("/sys/fs/cgroup")


def _default_memory() -> int:
    return min(2 << 30, psutil.virtual_memory().available // 2) >> 20 << 20


@dataclass(frozen=True)
class Limits:
    """What one rehearsal may use. The files that it writes are kept in its memory."""

    seconds: float = 60  # for each command
    memory: int = field(default_factory=_default_memory)
    tasks: int = 256


class Scope:
    """The cgroup that holds a sandbox."""

    def __init__(self, limits: Limits) -> None:
        self._limits, self._folder = limits, _CGROUPS

    def command(self) -> list[str]:
        """Return the words that run a program in a new scope."""
        limits = self._limits
        properties = (f"MemoryMax={limits.memory}", "MemorySwapMax=0", f"TasksMax={limits.tasks}")
        return [
            *("systemd-run", "--scope", "--quiet", "--collect", "--no-ask-password"),
            *(["--user"] if os.geteuid() else []),
            "--description=autoosd rehearsal",
            *(f"--property={setting}" for setting in properties),
        ]

    def holds(self, pid: int) -> bool:
        """Whether the limits are in force for a process. systemd skips those that it cannot set."""
        found = re.search("^0::/(.*)", read_attribute(Path(f"/proc/{pid}/cgroup")) or "", re.M)
        self._folder = _CGROUPS / (found[1] if found else "")
        wanted = {"memory.max": self._limits.memory, "pids.max": self._limits.tasks}
        return all(read_attribute(self._folder / name) == str(n) for name, n in wanted.items())

    def exceeded(self) -> str | None:
        """Return the limit that has been reached, if any."""
        events = (
            ("memory.events", "oom", f"{self._limits.memory >> 20} MiB of memory and new files"),
            ("pids.events", "max", f"{self._limits.tasks} processes"),
        )
        for file, event, limit in events:
            if re.search(f"^{event} [1-9]", read_attribute(self._folder / file) or "", re.M):
                return limit
        return None
