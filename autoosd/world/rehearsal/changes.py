"""Finds the files that differ in a copy, from its upper folders. No other file is looked at."""

import os
import posixpath
import stat
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from autoosd.errors import InputError
from autoosd.machine import filetree
from autoosd.machine.filetree import File
from autoosd.world.rehearsal.overlays import Overlays, is_under

# A folder with one of these does not show the real folder of its name.
_REPLACING = {"trusted.overlay.opaque", "trusted.overlay.redirect", "user.overlay.opaque"}
_CLOCK_TICK_NS = 50_000_000  # files' times are coarser than the clock


@dataclass(frozen=True)
class Change:
    """A file before and after a command. None means that it is not there."""

    path: str
    old: File | None
    new: File | None
    rewritten: bool = False  # its contents differ
    keeps_contents: bool = False  # all that it held is still at its start


def _describe(path: str, hashes: bool = False) -> File | None:
    with suppress(FileNotFoundError, NotADirectoryError):
        return filetree.describe(path, hashes)
    return None


def _names(folder: str) -> list[str]:
    return os.listdir(folder)  # noqa: PTH208


def _starts_with(path: str, other: str) -> bool:
    """Whether a file starts with all that another holds."""
    flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
    with (
        suppress(OSError),
        os.fdopen(os.open(path, flags), "rb") as file,
        os.fdopen(os.open(other, flags), "rb") as start,
    ):
        blocks = iter(lambda: start.read(1 << 20), b"")
        return all(file.read(len(block)) == block for block in blocks)
    return False


def _metadata(file: File | None) -> tuple[object, ...] | None:
    return (file.type, file.mode, file.uid, file.gid, file.size, file.target) if file else None


class Changes:
    """Follows the files of one copy, from command to command."""

    def __init__(self, root: Path, overlays: Overlays) -> None:
        self._root, self._overlays = str(root), overlays
        self._last: dict[str, Change] = {}  # from the real machine, after the last command
        self._stamps: dict[str, tuple[int, ...]] = {}  # of the upper files that `_last` describes
        self.unknown: dict[str, str] = {}  # entries that the last call could not tell

    def since_last_call(self) -> list[Change]:
        """Return the files that have changed since the last call, or since the copy was made."""
        self.unknown, now = {}, {}
        for point, upper in self._overlays.uppers.items():
            for change in self._walk(point, str(upper)):
                now[change.path] = change
        last, self._last = self._last, now
        found = [change for path, change in now.items() if path not in last]
        for path, before in last.items():
            after = now.get(path)
            new = after.new if after else before.old
            rewritten = bool(before.new and new and before.new.hash != new.hash)
            if rewritten or _metadata(before.new) != _metadata(new):
                found.append(Change(path, before.new, new, rewritten))
        return [c for c in found if c.rewritten or _metadata(c.old) != _metadata(c.new)]

    def _walk(self, top: str, top_upper: str) -> Iterator[Change]:
        """Yield each path of an overlay that may differ from the real one."""
        # Each has its upper path, whether each side has its folder, and whether that was replaced.
        pending, seen = [(top, top_upper, True, True, False)], 0
        while pending:
            path, upper, in_real, in_copy, replaced = pending.pop()
            if (seen := seen + 1) > filetree.MOST_FILES:
                raise InputError(
                    f"the command changes more than {filetree.MOST_FILES} files", "split it"
                )
            if path != top and (path in self._overlays.uppers or path in self._overlays.hidden):
                continue
            if path in self._overlays.disguised and not any(
                os.access(upper, way) for way in (os.R_OK, os.W_OK)
            ):
                continue  # such as /root
            try:
                change = self._compare(path, upper, in_real, in_copy)
                yield change
                was, stays = (bool(f and f.type == "dir") for f in (change.old, change.new))
                replaced = replaced or was != stays or (was and self._is_replacing(upper))
                if replaced:
                    names = {
                        *(_names(path) if was else ()),
                        *(_names(self._root + path) if stays else ()),
                    }
                else:
                    names = set(_names(upper) if stays else ())
            except OSError as error:
                why = f"it cannot be read: {error.strerror}"
                self.unknown |= {f"file:{path}": why, f"file:{path.rstrip('/')}/*": why}
                continue
            pending += [
                (posixpath.join(path, name), f"{upper}/{name}", was, stays, replaced)
                for name in names
            ]

    @staticmethod
    def _is_replacing(upper: str) -> bool:
        return not _REPLACING.isdisjoint(os.listxattr(upper, follow_symlinks=False))

    def _compare(self, path: str, upper: str, in_real: bool, in_copy: bool) -> Change:
        status = os.lstat(upper) if os.path.lexists(upper) else None
        written = bool(in_copy and status and stat.S_ISREG(status.st_mode))
        if written and status:
            stamp = (status.st_ino, status.st_ctime_ns, status.st_size)
            if self._stamps.pop(path, None) == stamp and path in self._last:
                self._stamps[path] = stamp
                return self._last[path]
            if time.time_ns() - status.st_ctime_ns > _CLOCK_TICK_NS:
                self._stamps[path] = stamp
        else:
            self._stamps.pop(path, None)
        has_data = bool(written and status and (status.st_blocks or not status.st_size))
        old = _describe(path) if in_real else None
        new = _describe(self._root + path, hashes=has_data) if in_copy else None
        if path in self._overlays.disguised and _metadata(new) == _metadata(
            self._overlays.disguised[path]
        ):
            return Change(path, old, old)
        if not (old and new and old.size is not None and new.size is not None):
            return Change(
                path, old, new, keeps_contents=bool(old and new and old.type == new.type == "dir")
            )
        if written and not has_data and self._has_only_metadata(upper):
            return Change(path, old, new, keeps_contents=True)
        keeps = new.size >= old.size and _starts_with(self._root + path, path)
        return Change(path, old, new, not keeps or new.size != old.size, keeps)

    @staticmethod
    def _has_only_metadata(upper: str) -> bool:
        marks = os.listxattr(upper, follow_symlinks=False)
        return "trusted.overlay.metacopy" in marks and _REPLACING.isdisjoint(marks)

    def why_unreliable(self, change: Change) -> str | None:
        """Return why the real machine may not make this change as the copy did, or None."""
        if os.geteuid() == 0:
            return None
        if change.old and (change.old.uid, change.old.gid) != (os.geteuid(), os.getegid()):
            return "only root's rehearsal shows who may change another's file"
        for folder in self._overlays.disguised:
            if is_under(change.path, [folder]) and Path(folder).stat().st_mode & stat.S_ISGID:
                return f"only root's rehearsal shows the group that {folder} passes on"
        return None
