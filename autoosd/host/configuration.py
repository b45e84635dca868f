"""Reads other programs' configuration below a root. What cannot be read counts as empty."""

import os
import stat
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

# Where systemd looks, the strongest first.
PREFIXES = ("etc", "run", "usr/local/lib", "usr/lib", "lib")
_REMOTE_FILESYSTEMS = ("autofs", "nfs", "cifs", "smb", "ceph", "afs", "lustre", "9p", "fuse")
_SIZE_LIMIT = 1 << 20
_LINK_LIMIT = 40  # as in the kernel
_NAME_LIMIT = 100


class Setting(NamedTuple):
    """A runtime value that configuration sets."""

    knob: str  # may be a glob
    value: str
    where: str


def follow(root: Path, path: Path) -> Path:
    """Return the file that a symbolic link leads to. An absolute link starts at `root`."""
    for _ in range(_LINK_LIMIT):
        try:
            target = path.readlink()
        except (OSError, ValueError):
            break
        path = root / str(target).lstrip("/") if target.is_absolute() else path.parent / target
    return path


def is_masked(root: Path, path: Path) -> bool:
    """Whether the path is a link to /dev/null."""
    return follow(root, path).parts[-2:] == ("dev", "null")


def read(root: Path, path: Path, limit: int = _SIZE_LIMIT) -> str:
    """Return the start of a regular file. A user's FIFO must not hold up the boot."""
    path = follow(root, path)
    try:
        if not stat.S_ISREG(path.stat().st_mode):
            return ""
        with os.fdopen(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
            return (file.read(limit) or b"").decode(errors="replace")
    except (OSError, ValueError):
        return ""


def names_in(directory: Path) -> list[str]:
    """Return the names in a directory, sorted."""
    try:
        return sorted(os.listdir(directory))  # noqa: PTH208 (a Path for each name is slow)
    except (OSError, ValueError):
        return []


def matching(root: Path, pattern: str) -> list[Path]:
    """Return the paths below `root` that match a glob, sorted."""
    try:
        return sorted(root.glob(pattern.lstrip("/")))
    except (OSError, ValueError):
        return []


def drop_ins(directories: Iterable[Path], suffix: str = ".conf") -> list[Path]:
    """Return these directories' files, sorted by name. Of two with one name, the first wins."""
    found: dict[str, Path] = {}
    for directory in directories:
        for name in names_in(directory):
            if name.endswith(suffix) and not name.startswith("."):
                found.setdefault(name, directory / name)
    return [found[name] for name in sorted(found)]


def remote_mounts(root: Path) -> tuple[str, ...]:
    """Return the mount points, each ending in a slash, below which a look-up can hang."""
    mounts = (line.split() for line in lines(read(root, root / "proc/mounts")))
    # The last mount on a point hides the others, such as the automounter that made it.
    types = {fields[1]: fields[2] for fields in mounts if len(fields) > 2}
    return tuple(
        f"{point}/"
        for point, filesystem in types.items()
        if point != "/" and filesystem.startswith(_REMOTE_FILESYSTEMS)
    )


def lines(text: str, continued: bool = False) -> list[str]:
    """Return the stripped lines that are not comments.

    If `continued`, a last backslash joins two.
    """
    stripped = (line.strip() for line in text.split("\n"))
    kept = "\n".join(line for line in stripped if not line.startswith(("#", ";")))
    if continued:
        kept = kept.replace("\\\n", " ")
    return [line for line in kept.split("\n") if line]


def plain(name: str) -> str:
    """Return a name from the machine, made safe for one line of a terminal or a notice."""
    printable = "".join(char if char.isprintable() else "?" for char in name[:_NAME_LIMIT])
    return printable + "..." if len(name) > _NAME_LIMIT else printable


def shown(root: Path, path: Path) -> str:
    """Return a path as the machine's own user knows it."""
    return plain(f"/{path.relative_to(root)}")
