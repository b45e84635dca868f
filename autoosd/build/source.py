"""A kernel source: a tree or a tarball, which is only ever read."""

import os
import re
import shutil
from functools import cached_property
from pathlib import Path

from autoosd.errors import InputError
from autoosd.host import files, process
from autoosd.host.accounts import Account

_HINT = "name a kernel source tree or tarball; `autoosctl source --fetch` gets the running one's"

# Kbuild will not work out of a tree that has any of these.
_LEFTOVERS = (".config", "include/config", "arch/*/include/generated")


def suits_kbuild(path: Path) -> bool:
    return bool(re.fullmatch(r"[\w./+@~-]+", str(path)))


class Source:
    def __init__(self, origin: Path, cache_dir: Path, account: Account) -> None:
        self.origin, self._account = origin.resolve(), account
        self._cache_dir = cache_dir
        if not self.origin.exists():
            raise InputError(f"the kernel source {origin} does not exist", _HINT)
        if self.origin.is_dir():
            self._check_tree(self.origin)

    @cached_property
    def tree(self) -> Path:
        """The origin itself if Kbuild can use it, and else a clean copy in the cache."""
        origin = self.origin
        used = any(path for pattern in _LEFTOVERS for path in origin.glob(pattern))
        if (
            origin.is_dir()
            and suits_kbuild(origin)
            and not used
            and self._account.can_read(origin / "Makefile")
        ):
            return origin
        tree, stamp = self._cache_dir / "source", self._cache_dir / "source.stamp"
        with files.locked(self._cache_dir / "source.lock"):
            if files.read_attribute(stamp) != self.identity:
                stamp.unlink(missing_ok=True)
                self._populate(tree)
                files.write_text(stamp, self.identity)
        return tree

    @cached_property
    def identity(self) -> str:
        """Changes when the source does, so that a patched tree gets no stale build."""
        if not self.origin.is_dir():
            status = self.origin.stat()
            return f"{status.st_size}-{int(status.st_mtime)}"
        count = newest = 0
        for folder, subfolders, names in os.walk(self.origin):
            subfolders[:] = [name for name in subfolders if name != ".git"]
            names = [name for name in names if not name.startswith(".")]  # such as .config
            count += len(names)
            newest = max([newest, *(int(os.lstat(f"{folder}/{n}").st_mtime) for n in names)])
        return f"{self.origin}-{count}-{newest}"

    @cached_property
    def version(self) -> str:
        return self._check_tree(self.tree)

    def _populate(self, tree: Path) -> None:
        files.remove_tree(tree)
        # A tarball's files keep their old dates, so make would trust stale objects.
        files.remove_tree(self._cache_dir / "objects")
        files.require_space(tree, 2048)
        if self.origin.is_dir():
            self._copy_clean(tree)
            return
        tree.mkdir(parents=True)
        try:
            process.run(
                ["tar", "-xf", self.origin, "-C", tree, "--strip-components=1", "--no-same-owner"],
                timeout=7200,
            )
        except process.ProgramError:
            raise InputError(f"{self.origin} is not a whole tarball", _HINT) from None
        self._check_tree(tree)

    def _copy_clean(self, tree: Path) -> None:
        bulk = shutil.ignore_patterns(".git", "*.o", "*.ko")
        shutil.copytree(self.origin, tree, symlinks=True, ignore=bulk)
        self._account.give(tree)
        clean = self._account.command(["make", "-C", tree, "mrproper"], inside=tree)
        process.run(clean, env={"PATH": os.defpath}, timeout=3600)
        for folder in tree.glob(_LEFTOVERS[-1]):  # mrproper cleans only its own architecture
            files.remove_tree(folder)

    def _check_tree(self, tree: Path) -> str:
        makefile = files.read_attribute(tree / "Makefile") or ""
        numbers = re.findall(r"^(?:VERSION|PATCHLEVEL|SUBLEVEL) = (\d+)", makefile, re.MULTILINE)
        if len(numbers) != 3 or not (tree / "Kconfig").is_file():
            raise InputError(f"{self.origin} is not a kernel source", _HINT)
        return ".".join(numbers)
