"""A training profile: the counts of the objects in which a workload ran, as one zip file.

A builder gets it from a board, so it is checked whole before any of it reaches the compiler.
"""

import hashlib
import heapq
import io
import os
import re
import zipfile
import zlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from autoosd.build.builder import Toolchain
from autoosd.build.gcov import Gcda, Malformed
from autoosd.errors import InputError, KernelError
from autoosd.host import files
from autoosd.schema import Model, SchemaError, parse_json

SIZE_LIMIT = 4 << 20
_UNPACKED_LIMIT, _MOST_OBJECTS, _CACHED_PROFILES = 64 << 20, 1000, 32
# GCC calls code hot from 1/10,000 of the largest count. Cooler objects are not compiled again.
_WARM_FRACTION = 20_000
_VERSION, _MANIFEST = 1, "manifest.json"
_OBJECT = re.compile(r"(?:\w[\w.-]{0,99}/){1,12}\w[\w.-]{0,99}\.o", re.ASCII)
_HINT = "train again, by starting a new trial"


class _Manifest(Model):
    version: int
    toolchain: Toolchain


@dataclass(frozen=True)
class TrainingProfile:
    """The counts by object, and the toolchain of the kernel that took them."""

    toolchain: Toolchain
    objects: Mapping[str, Gcda]

    @classmethod
    def of(cls, toolchain: Toolchain, counts: Iterable[tuple[str, Gcda]]) -> "TrainingProfile":
        """Keep the objects that ran often, of all that a kernel has counted."""
        named = ((name, gcda) for name, gcda in counts if _OBJECT.fullmatch(name) and gcda.largest)
        if not (hottest := heapq.nlargest(_MOST_OBJECTS, named, key=lambda pair: pair[1].largest)):
            raise KernelError("the training kernel has counted nothing", "set campaign.pgo = false")
        least = hottest[0][1].largest // _WARM_FRACTION
        return cls(toolchain, {name: gcda for name, gcda in hottest if gcda.largest > least})

    @property
    def largest(self) -> int:
        """The largest count in the whole kernel."""
        return max(gcda.largest for gcda in self.objects.values())

    def pack(self) -> bytes:
        """Return the zip file."""
        manifest = _Manifest(version=_VERSION, toolchain=self.toolchain).dump_json()
        members = {name: gcda.header + gcda.records for name, gcda in self.objects.items()}
        with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
            for name, data in {_MANIFEST: manifest.encode(), **members}.items():
                archive.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_DEFLATED)
        return buffer.getvalue()

    @classmethod
    def unpack(cls, data: bytes, toolchain: Toolchain) -> "TrainingProfile":
        """Read a zip file. Raises InputError unless it is whole, and was taken with `toolchain`."""
        if len(data) > SIZE_LIMIT:
            raise InputError(f"the training profile is over {SIZE_LIMIT >> 20} MiB", _HINT)
        try:
            with zipfile.ZipFile(io.BytesIO(data)) as archive:
                _check_members(archive.infolist())
                _check_manifest(parse_json(archive.read(_MANIFEST)), toolchain)
                names = (name for name in archive.namelist() if name != _MANIFEST)
                return cls(toolchain, {name: Gcda.parse(archive.read(name)) for name in names})
        except (Malformed, SchemaError) as why:
            raise InputError(f"the training profile is damaged: {why}", _HINT) from None
        # zipfile's errors for bad offsets, names and flags have no common class.
        except (zipfile.BadZipFile, zlib.error, EOFError, KeyError, ValueError, RuntimeError):
            raise InputError("the training profile is cut short or damaged", _HINT) from None


def _check_members(members: list[zipfile.ZipInfo]) -> None:
    if len(members) > _MOST_OBJECTS + 1 or sum(m.file_size for m in members) > _UNPACKED_LIMIT:
        limits = f"{_MOST_OBJECTS} objects or {_UNPACKED_LIMIT >> 20} MiB"
        raise InputError(f"the training profile unpacks to over {limits}", _HINT)
    objects = [member.filename for member in members if member.filename != _MANIFEST]
    if not objects or not all(map(_OBJECT.fullmatch, objects)):
        raise Malformed("it has no object, or one with an unsafe name")
    if any(member.compress_type != zipfile.ZIP_DEFLATED for member in members):
        raise Malformed("it is compressed in another way")


def _check_manifest(manifest: object, toolchain: Toolchain) -> None:
    if isinstance(manifest, dict) and manifest.get("version", _VERSION) != _VERSION:
        raise InputError("the training profile is from a newer autoosd", "upgrade autoosd here")
    theirs, ours = _Manifest.load(manifest).toolchain.dump(), toolchain.dump()
    if other := [part for part in ("arch", "compiler", "source") if theirs[part] != ours[part]]:
        raise InputError(f"the training profile is for another {' and '.join(other)}", _HINT)


@dataclass(frozen=True)
class Profiles:
    """The training profiles in a cache, by their digest."""

    cache_dir: Path

    def _path(self, digest: str) -> Path:
        return self.cache_dir / "profiles" / f"{digest}.zip"

    def add(self, data: bytes) -> str:
        """Keep a packed profile, and return its digest."""
        path = self._path(digest := hashlib.sha256(data).hexdigest()[:16])
        with files.replacing(path) as scratch:
            scratch.write_bytes(data)
        for old in sorted(path.parent.glob("*.zip"), key=os.path.getmtime)[:-_CACHED_PROFILES]:
            old.unlink()
        return digest

    def read(self, digest: str) -> bytes:
        """Return a packed profile."""
        try:
            return self._path(digest).read_bytes()
        except FileNotFoundError:
            # Not the machine's fault: only the trial that needs it has to end.
            raise KernelError(f"the training profile {digest} is not in the cache", _HINT) from None
