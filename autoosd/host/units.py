"""The directives of every systemd unit on a machine, read from the files, with their drop-ins."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from autoosd.host import configuration

# As in systemd.unit(5), the strongest first.
_SYSTEM_DIRECTORIES = (
    "etc/systemd/system.control",
    "run/systemd/system.control",
    "run/systemd/transient",
    "run/systemd/generator.early",
    "etc/systemd/system",
    "etc/systemd/system.attached",
    "run/systemd/system",
    "run/systemd/system.attached",
    "run/systemd/generator",
    "usr/local/lib/systemd/system",
    "usr/lib/systemd/system",
    "lib/systemd/system",
    "run/systemd/generator.late",
)
_USER_DIRECTORIES = (
    "etc/xdg/systemd/user",
    "etc/systemd/user",
    "run/systemd/user",
    "usr/local/share/systemd/user",
    "usr/share/systemd/user",
    "usr/local/lib/systemd/user",
    "usr/lib/systemd/user",
)
_HOME_DIRECTORIES = (
    ".config/systemd/user.control",
    ".config/systemd/user",
    ".local/share/systemd/user",
)
_SUFFIXES = ("service", "socket", "slice", "scope", "mount", "swap", "timer", "path", "target")


class Directive(NamedTuple):
    """One `Name=value` of a unit, or of system.conf or user.conf."""

    unit: str
    name: str
    value: str


def directives(root: Path) -> Iterator[Directive]:
    """Yield the directives in force: the system's units', the users', then the managers' own."""
    for directories in _search_paths(root):
        for unit, paths in _unit_files(root, directories).items():
            yield from _in_force(root, unit, paths)
    for manager in ("system.conf", "user.conf"):
        places = [root / prefix / "systemd" for prefix in configuration.PREFIXES]
        main = configuration.drop_ins(places, manager)
        drop_ins = configuration.drop_ins(place / f"{manager}.d" for place in places)
        yield from _in_force(root, manager, [*main, *drop_ins])


def system_directives(root: Path) -> Iterator[Directive]:
    """Yield the directives in force in the system's own units."""
    for unit, paths in _unit_files(root, next(_search_paths(root))).items():
        yield from _in_force(root, unit, paths)


def is_own(unit: str) -> bool:
    """Whether a unit is autoosd's. Those are alike everywhere, and work without their limits."""
    return unit.startswith("autoosd")


def files_of(root: Path, unit: str) -> list[Path]:
    """Return the file of one system unit and then its drop-ins, or nothing if it has no file."""
    directories = [root / directory for directory in _SYSTEM_DIRECTORIES]
    main = next((place / unit for place in directories if os.path.lexists(place / unit)), None)
    names = (f"{unit}.d", f"{unit.rpartition('.')[2]}.d")
    drop_ins = configuration.drop_ins(place / name for name in names for place in directories)
    return [main, *drop_ins] if main else []


def _search_paths(root: Path) -> Iterator[list[Path]]:
    """Yield each manager's unit directories. One user's files override nothing for the others."""
    yield [root / directory for directory in _SYSTEM_DIRECTORIES]
    yield [root / directory for directory in _USER_DIRECTORIES]
    for home in _local_homes(root):
        yield [root / home.lstrip("/") / directory for directory in _HOME_DIRECTORIES]
    for user in configuration.names_in(root / "run/user"):
        runtime = root / "run/user" / user / "systemd"
        yield [runtime / name for name in ("user.control", "transient", "user", "generator")]


def _local_homes(root: Path) -> list[str]:
    remote = configuration.remote_mounts(root)
    accounts = configuration.lines(configuration.read(root, root / "etc/passwd"))
    homes = {fields[5] for line in accounts if len(fields := line.split(":")) > 5}
    return sorted(home for home in homes if not f"{home}/".startswith(remote))


def _unit_files(root: Path, directories: list[Path]) -> dict[str, list[Path]]:
    """Return each unit's file and then its drop-ins. A masked unit is left out."""
    main: dict[str, Path] = {}
    drop_in_directories: dict[str, list[Path]] = {}
    for directory in directories:
        for name in configuration.names_in(directory):
            unit = name.removesuffix(".d")
            if unit.rpartition(".")[2] not in _SUFFIXES:
                continue
            if name == unit:
                main.setdefault(unit, directory / name)
            else:
                drop_in_directories.setdefault(unit, []).append(directory / name)

    found = {}
    # Drop-ins count without a unit file too: a slice needs none, and `service.d` is for all.
    for unit in sorted({*main, *drop_in_directories}):
        paths = configuration.drop_ins(drop_in_directories.get(unit, []))
        if unit in main:
            if configuration.is_masked(root, main[unit]):
                continue
            target = configuration.follow(root, main[unit]).name
            # An alias is read under the unit's own name, where its drop-ins may reset a value.
            if target == unit or target not in main:
                paths.insert(0, main[unit])
        found[unit if "." in unit else f"{unit}.d"] = paths
    return found


def _in_force(root: Path, unit: str, paths: list[Path]) -> Iterator[Directive]:
    """Yield the last value of each directive, and all those of a command or a condition."""
    values: dict[str, list[str]] = {}
    for path in paths:
        for line in configuration.lines(configuration.read(root, path), continued=True):
            name, equals, value = line.partition("=")
            name, value = name.strip(), value.strip()
            if not equals:
                continue
            if not value:
                values.pop(name, None)
            elif name.startswith(("Exec", "Condition", "Assert")):
                values.setdefault(name, []).append(value)
            else:
                values[name] = [value]
    for name, listed in values.items():
        for value in listed:
            yield Directive(unit, name, value)
