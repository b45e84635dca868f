"""The one snapshot of a machine. The health check takes the part that outlives a reboot."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import psutil

from autoosd.errors import EXPECTED, explain
from autoosd.host import kernel
from autoosd.machine import filetree, system
from autoosd.machine import processes as running
from autoosd.machine.filetree import File
from autoosd.machine.processes import Process, User
from autoosd.schema import Model

Unknown = dict[str, str]  # why, for each entry; one that ends in * stands for all that start so


class Snapshot(Model):
    """The state of a machine at one moment: its entries, and perhaps files and processes."""

    version: Literal[1] = 1
    entries: dict[str, str] = {}  # such as "unit:ssh.service": "running"
    needed_by: dict[str, list[str]] = {}  # for units, modules, devices and drivers
    watched: list[str] = []
    files: dict[str, File] = {}  # under those folders, and the folders above them
    hashed: bool = False
    processes: list[Process] = []
    user: User | None = None
    kernel: str = ""
    unknown: Unknown = {}
    boot_id: str = ""
    logged: int = 0  # the number that the kernel's next message would get


def why_unknown(unknown: Mapping[str, str], entry: str) -> str | None:
    """Return why an entry could not be read, by its own key or by a `*` above it, or None."""
    if not unknown or entry in unknown:
        return unknown.get(entry)
    # A * follows a colon or a slash.
    starts = (entry[: end + 1] for end, letter in enumerate(entry) if letter in ":/")
    return next((unknown[f"{start}*"] for start in starts if f"{start}*" in unknown), None)


def lasting() -> Snapshot:
    """Take a snapshot of what should be back after a reboot. An unreadable part is an error."""
    return _with_units(system.units(lasting=True))


def for_health_check() -> Snapshot:
    """Take a snapshot to compare with a lasting one. It is quicker, and may have more units."""
    return _with_units(system.running_units())


def _with_units(units: system.Entries) -> Snapshot:
    parts = (system.mounts, system.ports, system.network)
    entries = [entry for part in parts for entry in part(True)]
    entries += [*system.devices(), *system.taints(), *system.lockdown()]
    return Snapshot(entries=dict([*units, *entries]))


def for_forecasts() -> Snapshot:
    """Take a lasting snapshot, and add the modules, the sysctls, and what depends on what."""
    whole = take()
    extra = {e: value for e, value in whole.entries.items() if e.startswith("module:")}
    extra |= {
        e: "" for e in (*whole.entries, *whole.unknown) if e.startswith("sysctl:") and "*" not in e
    }
    return whole.but(entries=lasting().entries | extra)


@dataclass
class Cache:
    """What one snapshot keeps for the next, if that has the same options."""

    files: filetree.Cache = field(default_factory=dict)
    units: dict[str, str] = field(default_factory=dict)
    needed_by: system.NeededBy = field(default_factory=dict)  # for those units


def _units(needed_by: system.NeededBy, cache: Cache) -> Iterable[tuple[str, str]]:
    """Read the units. Asking what depends on each is slow, so that is done only after a change."""
    if not cache.units or dict(system.units(False)) != cache.units:
        cache.needed_by = {}
        cache.units = dict(system.units(False, cache.needed_by))
    needed_by |= cache.needed_by
    return cache.units.items()


def take(
    watch: Sequence[Path] = (),
    hashes: bool = False,
    shell: int | None = None,
    cache: Cache | None = None,
) -> Snapshot:
    """Take a full snapshot, with the user of the process `shell`; by default, of this one.

    A part that cannot be read is noted in `unknown`.
    """
    taken = Snapshot(kernel=kernel.release(), boot_id=kernel.boot_id(), hashed=hashes)
    parts: dict[str, Callable[[], Iterable[tuple[str, str]]]] = {
        "unit": lambda: _units(taken.needed_by, cache or Cache()),
        "mount": lambda: system.mounts(False),
        "port": lambda: system.ports(False),
        "link address route": lambda: system.network(False, taken.needed_by),
        "device": lambda: system.devices(taken.needed_by),
        "taint": system.taints,
        "module": lambda: system.modules(taken.needed_by),
        "sysctl": lambda: system.sysctls(taken.unknown),
    }
    for kinds, read in parts.items():
        try:
            taken.entries |= dict(read())
        except (*EXPECTED, psutil.Error) as error:
            taken.unknown |= {f"{kind}:*": explain(error).cause for kind in kinds.split()}
    taken.user = running.user_of(shell or os.getpid())
    taken.watched = sorted({os.path.realpath(folder) for folder in watch})
    taken.files = filetree.read(
        taken.watched, hashes, taken.unknown, cache.files if cache else None
    )
    taken.processes = running.read(taken.user.pid, taken.files, taken.unknown)
    return taken
