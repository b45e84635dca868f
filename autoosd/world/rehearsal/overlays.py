"""Plans the overlays through which a sandbox sees this machine's files.

Every folder is an overlay, and none is a bind mount: a socket or a pipe that is reached through an
overlay is not the real one.
"""

import os
import re
import shutil
import stat
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path, PurePosixPath

from autoosd.machine import filetree
from autoosd.machine.filetree import File

# A tmpfs is mounted here, in a mount namespace of its own, so nothing is made on the real machine.
SCRATCH = Path("/dev/pts")
SHARED_MEMORY = "/dev/shm"
KERNEL_FOLDERS = ("/proc", "/sys", "/dev")
_LOCAL = {"ext2", "ext3", "ext4", "xfs", "btrfs", "f2fs", "zfs", "bcachefs", "ubifs", "jffs2"}
_LOCAL |= {"tmpfs", "ramfs", "squashfs", "erofs"}
_WITHOUT_SOCKETS = ("vfat", "exfat")  # overlayfs refuses these, and a read-only bind mount is safe


def is_under(path: str, folders: Iterable[str]) -> bool:
    """Whether a path is one of these folders, or lies below one."""
    return any(f"{path}/".startswith(folder.rstrip("/") + "/") for folder in folders)


def _mounts() -> dict[str, tuple[str, list[str]]]:
    """Return each visible mount point's file system, and its options, such as `ro`."""
    found = {}
    for line in Path("/proc/self/mountinfo").read_bytes().splitlines():
        fields = line.split(b" ")
        point = os.fsdecode(re.sub(rb"\\([0-7]{3})", lambda m: bytes([int(m[1], 8)]), fields[4]))
        if point == SHARED_MEMORY or not is_under(point, KERNEL_FOLDERS):
            kind = fields[fields.index(b"-") + 1].decode()
            found[point] = kind, fields[5].decode().split(",")
    return found


def _escaped(path: str | Path) -> str:
    return re.sub(r"[\s\\#]", lambda m: f"\\{ord(m[0]):03o}", str(path), flags=re.ASCII)


class Overlays:
    """The mounts of one sandbox. Making this prepares their folders, and writes their fstab."""

    def __init__(self, scratch: Path, places: Iterable[str]) -> None:
        """`scratch` leads to SCRATCH in the sandbox's namespace. Writes are likely in `places`."""
        self._scratch, self._mounts, self._fstab = scratch, _mounts(), list[str]()
        self.uppers: dict[str, Path] = {}  # each overlay's upper folder, by its mount point
        self.hidden: list[str] = []  # mount points that are shown as empty folders
        self.disguised: dict[str, File] = {}  # others' folders, as an ordinary user's copy has them
        for name in ("root", "shm", "empty", "lower", "upper", "work"):
            (scratch / name).mkdir()
        if os.geteuid() == 0:
            for point in sorted({"/", *self._mounts}):
                self._cover(point)
            self._add("none", "/dev", "none", "remount,bind,ro,nosuid")  # for `chmod 0 /dev/null`
        else:
            self._rebuild("/")
            if SHARED_MEMORY in self._mounts:
                self._cover(SHARED_MEMORY)
            for place in places:
                self._disguise_folders_above(place)
        (scratch / "fstab").write_bytes(os.fsencode("".join(self._fstab)))

    def _add(self, source: str | Path, target: str | Path, kind: str, options: str) -> None:
        self._fstab.append(f"{_escaped(source)} {_escaped(target)} {kind} {options} 0 0\n")

    def _mount_of(self, path: str) -> tuple[str, list[str]]:
        above = (str(folder) for folder in (path, *PurePosixPath(path).parents))
        return next((self._mounts[point] for point in above if point in self._mounts), ("", []))

    def _cover(self, path: str) -> None:
        """Mount something safe on a path in the copy, in place of what is really there."""
        if is_under(path, self.hidden):
            return
        target = SCRATCH / ("shm" if path == SHARED_MEMORY else f"root{path}")
        kind, options = self._mount_of(path)
        # In a user namespace, a bind mount may not drop any of the last three.
        flags = [flag for flag in options if flag in ("ro", "nosuid", "nodev", "noexec")]
        bind = ",".join(["bind", "ro", *flags])
        if path != "/" and kind in _WITHOUT_SOCKETS:
            self._add(path, target, "none", bind)
        elif path != "/" and path in self._mounts and kind not in _LOCAL:
            self.hidden.append(path)  # even a look may hang, or mount something
            if kind != "nsfs":  # those are files
                self._add(SCRATCH / "empty", target, "none", "bind,ro")
        elif os.path.isfile(path):  # noqa: PTH113
            self._add(path, target, "none", bind)
        elif os.path.isdir(path):  # noqa: PTH112
            self._overlay(path, target, flags)

    def _overlay(self, path: str, target: Path, flags: list[str]) -> None:
        number = str(len(self.uppers))
        (self._scratch / "lower" / number).symlink_to(path)  # a name needs no escaping that way
        (self._scratch / "work" / number).mkdir()
        self.uppers[path] = self._scratch / "upper" / number
        self._copy_folder(path, self.uppers[path])
        options = [f"{name}dir={SCRATCH}/{name}/{number}" for name in ("lower", "upper", "work")]
        # With these, renaming a folder or changing a file's mode copies no contents.
        options += ["userxattr"] if os.geteuid() else ["redirect_dir=on", "metacopy=on"]
        options += ["index=off", *flags]
        self._add("overlay", target, "overlay", ",".join(options))

    def _copy_folder(self, path: str, copy: Path) -> None:
        copy.mkdir()
        status = Path(path).stat()
        if os.geteuid() == 0:
            os.chown(copy, status.st_uid, status.st_gid)
        if os.geteuid() == 0 or (status.st_uid, status.st_gid) == (os.geteuid(), os.getegid()):
            shutil.copystat(path, copy)
            return
        # The user owns the copy, so its owner's bits say what the user may do in the real one.
        rights = sum(bit for bit in (os.R_OK, os.W_OK, os.X_OK) if os.access(path, bit))
        copy.chmod(rights << 6 | status.st_mode & 0o1077)
        self.disguised[path] = filetree.describe(str(copy), hashes=False)

    def _rebuild(self, folder: str) -> None:
        """Make a folder anew, entry by entry.

        In a user namespace, a folder with a mount point below it cannot be an overlay's lower one.
        """
        for name in os.listdir(folder) if os.access(folder, os.R_OK | os.X_OK) else ():  # noqa: PTH208
            path = f"{folder.rstrip('/')}/{name}"
            copy = self._scratch / f"root{path}"
            with suppress(FileNotFoundError, PermissionError):
                self._rebuild_entry(path, copy)

    def _rebuild_entry(self, path: str, copy: Path) -> None:
        foreign = path in self._mounts and self._mounts[path][0] not in (*_LOCAL, "nsfs")
        mode = stat.S_IFDIR if foreign else os.lstat(path).st_mode
        if stat.S_ISLNK(mode):
            copy.symlink_to(Path(path).readlink())
        elif stat.S_ISREG(mode):
            copy.touch()
            self._cover(path)
        elif not stat.S_ISDIR(mode):
            os.mknod(copy, stat.S_IFSOCK | 0o666)  # nobody listens there
        elif path in KERNEL_FOLDERS:
            copy.mkdir()
        elif not foreign and any(point.startswith(f"{path}/") for point in self._mounts):
            copy.mkdir()
            self._rebuild(path)
        else:
            copy.mkdir()
            self._cover(path)

    def _disguise_folders_above(self, place: str) -> None:
        """Copy the folders that lead to a place up, as overlayfs cannot do for another's."""
        top = max((point for point in self.uppers if is_under(place, [point])), key=len, default="")
        if not top:
            return
        path, upper = Path(top), self.uppers[top]
        for name in Path(place).relative_to(top).parts:
            path, above, upper = path / name, upper, upper / name
            if not os.path.isdir(path):  # noqa: PTH112
                return
            if not upper.exists():
                mode = above.stat().st_mode
                above.chmod(0o700)
                self._copy_folder(str(path), upper)
                above.chmod(mode)
