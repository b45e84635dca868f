"""The packages that DKMS has installed for a kernel, read from its tree."""

from dataclasses import dataclass
from pathlib import Path

from autoosd.host.kernel import module_name

TREE = "var/lib/dkms"


@dataclass(frozen=True)
class Package:
    """One version of a DKMS package, with the names of the modules that it makes."""

    name: str
    version: str
    source: Path
    modules: frozenset[str]

    def __str__(self) -> str:
        return f"{self.name}/{self.version}"


def installed(release: str, root: Path = Path("/")) -> list[Package]:
    """Return the packages that are installed for the kernel of this release."""
    found = []
    # Each is a link to VERSION/RELEASE/ARCH, which has the modules as they were built.
    for link in sorted((root / TREE).glob("*/kernel-*")):
        parts = link.readlink().parts if link.is_symlink() else ()
        if len(parts) == 3 and parts[1] == release and link.exists():
            modules = frozenset(map(module_name, link.glob("module/*.ko*")))
            source = (link.parent / parts[0] / "source").resolve()
            found.append(Package(link.parent.name, parts[0], source, modules))
    return found


def modules(release: str, root: Path = Path("/")) -> set[str]:
    """Return the names of the modules that DKMS has installed for the kernel of this release."""
    return {name for package in installed(release, root) for name in package.modules}
