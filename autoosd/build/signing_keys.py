"""Keeps the random parts of an image, so that the same image can be built again."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from autoosd.build.kbuild import Kbuild
from autoosd.host import files

# Each follows what it is made from. Without its .cmd file, Kbuild would make it anew.
_FILES = (
    "certs/x509.genkey",
    "certs/signing_key.pem",
    "certs/.signing_key.pem.cmd",
    "scripts/basic/randstruct.seed",
    "scripts/basic/.randstruct.seed.cmd",
    "include/generated/randstruct_hash.h",
)


def _copy(kbuild: Kbuild, origin: Path, target: Path) -> None:
    names = [name for name in _FILES if (origin / name).exists()]
    # A copy of the same bytes would still have Kbuild link the kernel again.
    if any(files.read_attribute(origin / n) != files.read_attribute(target / n) for n in names):
        kbuild.copy(names, origin, target)


@contextmanager
def kept(kbuild: Kbuild, objects: Path, store: Path) -> Iterator[None]:
    """Give a build the module signing key and RANDSTRUCT seed in `store`, and save its own there.

    All configs share `objects`, where one with another hash or key type replaces the key.
    """
    _copy(kbuild, store, objects)
    yield
    _copy(kbuild, objects, store)
