"""Builds the stock kernel's DKMS packages for a built kernel."""

import re
import shutil
from collections.abc import Collection
from pathlib import Path

from autoosd.errors import KernelError
from autoosd.host import dkms, files, process
from autoosd.host.dkms import Package

_TIMEOUT_SECONDS = 4 * 3600


def wanted(stock_release: str, forgo: Collection[str], root: Path) -> list[Package]:
    """Return the stock kernel's packages, less those that `build.forgo` does without."""
    forgone = {name.replace("-", "_") for name in forgo}
    return [
        package
        for package in dkms.installed(stock_release, root)
        if not (package.modules <= forgone or package.name.replace("-", "_") in forgone)
    ]


def build(package: Package, release: str, headers: Path, scratch: Path, target: Path) -> None:
    """Build a package, and copy its modules to `target`. Raises KernelError with its name.

    DKMS gets a tree of its own, and installs nothing: its hooks for that may write to /boot.
    """
    place, log = scratch / package.name / package.version, scratch.with_suffix(".log")
    files.remove_tree(scratch)
    place.mkdir(parents=True)
    (place / "source").symlink_to(package.source)
    which = ("-m", package.name, "-v", package.version, "-k", release)
    where: process.Argv = ("--dkmstree", scratch, "--kernelsourcedir", headers)
    try:
        process.run(
            ["dkms", "build", *which, *where],
            timeout=_TIMEOUT_SECONDS,
            # A package's Makefile obeys many variables, and must see no secret.
            env={"PATH": process.SYSTEM_PATH, "LC_ALL": "C", "HOME": str(scratch)},
            low_priority=True,
        )
        if not (made := sorted(place.glob(f"{release}/*/module/*.ko*"))):
            raise process.ProgramError("it has made no module", "")
        target.mkdir(parents=True, exist_ok=True)
        for module in made:
            shutil.copyfile(module, target / module.name)
    except process.ProgramError as error:
        text = files.read_attribute(place / "build/make.log") or ""
        process.check_disk_full(text, "a DKMS build")
        files.write_text(log, f"{text}\n{error.cause}\n")
        first = re.search(r"^.*\berror\b.*$", text, re.IGNORECASE | re.MULTILINE)
        raise KernelError(
            f"the DKMS module {package} does not build: {first[0] if first else error.cause}",
            f"see {log}, or name it in build.forgo",
        ) from None
    finally:
        files.remove_tree(scratch)
