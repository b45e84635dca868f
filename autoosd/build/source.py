"""A kernel source: a tree or a tarball, which is only ever read."""

import hashlib
import os
import re
import shutil
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

from autoosd.errors import InputError
from autoosd.host import files, process
from autoosd.host.accounts import Account
from autoosd.host.journal import show_status

_HINT = "name a kernel source tree or tarball; `autoosctl source --fetch` gets the running one's"

# Kbuild will not work out of a tree that has any of these.
_LEFTOVERS = (".config", "include/config", "arch/*/include/generated")


def suits_kbuild(path: Path) -> bool:
    """Return whether a path is free of spaces and other characters that break make's rules."""
    return bool(re.fullmatch(r"[\w./+@~-]+", str(path)))


def _files(tree: Path) -> Iterator[Path]:
    """Yield a tree's files in a fixed order, without hidden ones such as .git and .config."""
    for folder, subfolders, names in os.walk(tree):
        subfolders[:] = sorted(name for name in subfolders if name != ".git")
        yield from (Path(folder, name) for name in sorted(names) if not name.startswith("."))


def _hash(origin: Path) -> str:
    digest = hashlib.sha256()
    for path in filter(Path.is_file, _files(origin) if origin.is_dir() else [origin]):
        digest.update(bytes(path.relative_to(origin)))
        for block in files.blocks(path):
            digest.update(block)
    return digest.hexdigest()[:16]


class Source:
    """A kernel tree or tarball, which is unpacked or copied to the cache if Kbuild needs that."""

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
        """A cheap fingerprint from the files' dates, so that a patched tree gets no stale build."""
        if not self.origin.is_dir():
            status = self.origin.stat()
            return f"{status.st_size}-{int(status.st_mtime)}"
        times = [int(path.lstat().st_mtime) for path in _files(self.origin)]
        return f"{self.origin}-{len(times)}-{max(times)}"

    @cached_property
    def digest(self) -> str:
        """A hash of the contents, so that two copies of one source have the same."""
        stamp = self._cache_dir / "source.digest"
        identity, _, digest = (files.read_attribute(stamp) or "").rpartition(" ")
        if identity != self.identity:
            digest = _hash(self.tree if self.origin.is_dir() else self.origin)
            files.write_text(stamp, f"{self.identity} {digest}")
        return digest

    @cached_property
    def version(self) -> str:
        """The version in the top Makefile, such as 6.1.7."""
        return self._check_tree(self.tree)

    def _populate(self, tree: Path) -> None:
        show_status(f"unpacking {self.origin.name}")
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
