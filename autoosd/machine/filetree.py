"""The files under watched folders. No link is followed, so none can make a loop."""

import errno
import hashlib
import os
import stat
import time
from collections.abc import Sequence
from pathlib import PurePosixPath
from typing import Literal

from autoosd.errors import InputError
from autoosd.schema import Model

FileType = Literal["file", "dir", "link", "other"]
MOST_FILES = 1_000_000
_LARGEST_HASHED = 64 << 20
_COARSEST_TIME = 2  # seconds, on FAT
_TYPES: dict[int, FileType] = {stat.S_IFREG: "file", stat.S_IFDIR: "dir", stat.S_IFLNK: "link"}


class File(Model):
    """What a snapshot records of one file, directory or link."""

    type: FileType
    mode: int
    uid: int
    gid: int
    size: int | None = None
    hash: str | None = None
    target: str | None = None
    inode: str | None = None  # only where it has several names
    acl: bool = False  # its mode does not tell who may do what


Cache = dict[str, tuple[tuple[int, int], File]]  # by path, with its inode number and ctime


def digest(data: bytes) -> str:
    """Return the short hash by which snapshots compare contents."""
    return hashlib.sha256(data).hexdigest()[:16]


def _hash(path: str) -> str | None:
    try:
        # It may have become a link or a pipe since it was looked at.
        with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:  # noqa: PTH123
            data = file.read(_LARGEST_HASHED + 1) or b""
    except OSError:
        return None
    return digest(data) if len(data) <= _LARGEST_HASHED else None


def _has_acl(path: str) -> bool:
    try:
        return any("_acl" in name for name in os.listxattr(path, follow_symlinks=False))
    except OSError:
        return False


def describe(path: str, hashes: bool) -> File:
    """Describe one file, without following a link."""
    status = os.lstat(path)
    kind = _TYPES.get(stat.S_IFMT(status.st_mode), "other")
    plain = kind == "file"
    return File.trusted(
        type=kind,
        mode=stat.S_IMODE(status.st_mode),
        uid=status.st_uid,
        gid=status.st_gid,
        size=status.st_size if plain else None,
        hash=_hash(path) if plain and hashes and status.st_size <= _LARGEST_HASHED else None,
        target=os.readlink(path) if kind == "link" else None,  # noqa: PTH115
        inode=f"{status.st_dev}:{status.st_ino}" if kind != "dir" and status.st_nlink > 1 else None,
        acl=_has_acl(path),
    )


def _cached(path: str, hashes: bool, cache: Cache) -> File:
    status = os.lstat(path)
    stamp = status.st_ino, status.st_ctime_ns
    if path in cache and cache[path][0] == stamp:
        return cache[path][1]
    file = describe(path, hashes)
    if time.time() - status.st_ctime > _COARSEST_TIME:  # or it may change within the same tick
        cache[path] = stamp, file
    return file


def read(
    folders: Sequence[str], hashes: bool, unknown: dict[str, str], cache: Cache | None = None
) -> dict[str, File]:
    """Describe everything under these folders, and the folders above them, by path.

    What cannot be read goes into `unknown`. What has vanished meanwhile is simply gone.
    """
    found: dict[str, File] = {}

    def note(path: str) -> bool:
        try:
            found[path] = describe(path, hashes) if cache is None else _cached(path, hashes, cache)
        except OSError as error:
            if error.errno not in (errno.ENOENT, errno.ENOTDIR, errno.EINVAL):
                unknown[f"file:{path}"] = unknown[f"file:{path}/*"] = f"{error.strerror}"
            return False
        return found[path].type == "dir"

    pending = [folder for folder in folders if note(folder)]
    while pending:
        prefix = pending.pop().rstrip("/") + "/"
        try:
            names = os.listdir(prefix)  # noqa: PTH208
        except OSError as error:
            if error.errno not in (errno.ENOENT, errno.ENOTDIR):
                unknown[f"file:{prefix}*"] = f"{error.strerror}"
            continue
        if len(found) + len(names) > MOST_FILES:
            raise InputError(f"there are more than {MOST_FILES} files", "watch smaller folders")
        paths = (prefix + name for name in names)
        pending += [path for path in paths if path not in found and note(path)]
    for above in {str(parent) for folder in folders for parent in PurePosixPath(folder).parents}:
        note(above)
    return found
