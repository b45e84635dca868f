"""Finds the commands that a machine runs as root with nobody present, and the scripts they call.

Nothing is run, so a command whose words are computed is seen only in part.
"""

import re
from collections import deque
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from autoosd.host import configuration, tuned, units

MOST_SCRIPTS = 2000
_STARTED = (
    *("etc/rc.local", "etc/rc.d/rc.local"),
    *("etc/crontab", "etc/anacrontab", "etc/cron.*/[!.]*"),
    *("var/spool/cron/root", "var/spool/cron/crontabs/root"),
    *("etc/network/interfaces", "etc/network/interfaces.d/*", "etc/network/if-*up.d/*"),
    *("etc/NetworkManager/dispatcher.d/*", "etc/networkd-dispatcher/*.d/*"),
)
_LOCAL_PROGRAMS = ("usr/local/sbin", "usr/local/bin")
# The distribution's scripts in /usr have functions for many values that they never set.
_LOCAL_FILE = re.compile(r"(?<![\w./])/(?:etc|usr/local|opt|root|home|srv)/[\w./@+-]+")
_KERNEL_PATH = r"/(?:proc|sys)/[^\s\"'`;|&<>)]{1,300}"
_NAMED_PATH = re.compile(rf"(?<![\w./]){_KERNEL_PATH}")
_ASSIGNED_PATH = re.compile(rf"\b(\w+)(?:=| in (?:\$\(ls |`ls )?)[\"']?({_KERNEL_PATH})")
_VARIABLE = re.compile(r"\$\{(\w+)\}|\$(\w+)")


class Script(NamedTuple):
    """Commands, and where they are.

    Comments are gone. A variable has become its paths in /proc and /sys, or else a `*`.
    """

    where: str
    lines: list[str]

    def kernel_paths(self) -> Iterator[str]:
        """Yield the paths in /proc and /sys that the commands name."""
        for line in self.lines:
            yield from _NAMED_PATH.findall(line)


def unattended(root: Path) -> Iterator[Script]:
    """Yield what units, rc.local, cron, the network's hooks and tuned run."""
    commands = [
        _parse(configuration.plain(unit), value)
        for unit, name, value in units.system_directives(root)
        if name.startswith("Exec") and not units.is_own(unit)
    ]
    started = [path for glob in _STARTED for path in configuration.matching(root, glob)]
    return _with_called(root, commands, [*started, *tuned.scripts(root)])


def local_programs(root: Path) -> Iterator[Script]:
    """Yield the scripts in /usr/local, which somebody may start by hand."""
    paths = _local_programs(root).values()
    return _with_called(root, [], (path for path in paths if _is_script(root, path)))


def _with_called(root: Path, commands: list[Script], paths: Iterable[Path]) -> Iterator[Script]:
    """Yield the commands, the files, and the local scripts that any of them names."""
    remote, programs = configuration.remote_mounts(root), _local_programs(root)
    pending: deque[Script | Path] = deque([*commands, *paths])
    seen = {item for item in pending if isinstance(item, Path)}
    while pending:
        script = pending.popleft()
        if isinstance(script, Path):
            script = _parse(configuration.shown(root, script), configuration.read(root, script))
        yield script
        for line in script.lines:
            named = (name for name in _LOCAL_FILE.findall(line) if not name.startswith(remote))
            called = [root / name.lstrip("/") for name in named]
            called += [
                programs[word] for word in re.findall(r"[\w./+-]+", line) if word in programs
            ]
            is_loaded = "sysctl" in line  # as by `sysctl -p FILE`
            for path in called:
                is_new = path not in seen and len(seen) < MOST_SCRIPTS
                if is_new and (is_loaded or _is_script(root, path)):
                    seen.add(path)
                    pending.append(path)


def _local_programs(root: Path) -> dict[str, Path]:
    remote = configuration.remote_mounts(root)
    return {
        name: root / directory / name
        for directory in _LOCAL_PROGRAMS
        if not f"/{directory}/".startswith(remote)
        for name in configuration.names_in(root / directory)
    }


def _is_script(root: Path, path: Path) -> bool:
    return path.suffix in (".sh", ".py") or configuration.read(root, path, limit=2) == "#!"


def _parse(where: str, text: str) -> Script:
    # Each branch of an `if` may give a variable another path, so the last two are kept.
    paths: dict[str, list[str]] = {}
    lines: list[str] = []
    for line in configuration.lines(text, continued=True):
        for name, path in _ASSIGNED_PATH.findall(line):
            paths[name] = [*paths.get(name, [])[-1:], _VARIABLE.sub("*", path)]
        lines += dict.fromkeys(_substitute(line, paths, choice) for choice in (0, -1))
    return Script(where, lines)


def _substitute(line: str, paths: dict[str, list[str]], choice: int) -> str:
    return _VARIABLE.sub(lambda match: paths.get(match[1] or match[2], ["*"])[choice], line)
