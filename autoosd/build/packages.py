"""A kernel as .deb or rpm packages, made by the kernel's own targets."""

import os
import shutil
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from autoosd.errors import AutoosdError
from autoosd.host import files, process
from autoosd.host.accounts import Account

FLAVOUR = "tuned"  # not that of a trial's kernels, which autoosd deletes
# dpkg writes beside the objects' folder, where only root may. So the build is shown a cache of its
# own at the same path, with the real one's folders in it, and no object needs compiling again.
_OWN_CACHE = """\
cache=$1 own=$2; shift 2
for folder in "$own"/*/; do mount --rbind "$cache/$(basename "$folder")" "$folder" || exit; done
mount --rbind "$own" "$cache" && exec "$@"
"""


@dataclass(frozen=True)
class Format:
    """How Kbuild makes one kind of package."""

    arguments: tuple[str, ...]  # for make; {} is a folder that it may write to
    programs: dict[str, str]  # that it needs, each with its package
    # The kernel and its headers. Those for the C library would replace the distribution's.
    wanted: tuple[str, ...]


FORMATS = {
    "deb": Format(
        ("bindeb-pkg", "DEB_BUILD_PROFILES=pkg.linux-upstream.nokerneldbg"),
        {"dpkg-buildpackage": "dpkg-dev", "dh_gencontrol": "debhelper", "rsync": "rsync"},
        (f"linux-image-*-{FLAVOUR}-{'?' * 12}_*.deb", "linux-headers-*.deb"),
    ),
    "rpm": Format(
        ("binrpm-pkg", "RPMOPTS=--nodeps --define '_topdir {}/rpm' --define '_tmppath {}/rpm'"),
        {"rpmbuild": "rpm-build (on Debian, rpm)", "rsync": "rsync"},
        ("rpm/RPMS/*/kernel-[0-9]*.rpm", "rpm/RPMS/*/kernel-devel-*.rpm"),
    ),
}


def check_tools(format: str) -> None:
    """Raise an error that names the programs which this format needs, and which are missing."""
    needs = FORMATS[format].programs
    if missing := [program for program in needs if not process.which(program)]:
        packages = ", ".join(needs[program] for program in missing)
        raise AutoosdError(f"a {format} package needs {', '.join(missing)}", f"install {packages}")


def make(
    format: str,
    cache_dir: Path,
    used: Iterable[Path],
    account: Account,
    run_make: Callable[[list[str], process.Argv], None],
    out: Path,
) -> list[Path]:
    """Package the kernel that is built in `cache_dir`, and return the packages' paths in `out`.

    `used` has the folders that the build reads. `run_make` takes make's arguments, and a command
    to run it under.
    """
    own, wrapper = cache_dir / "packaging", []
    files.remove_tree(own)
    account.give(own)
    if not os.geteuid():
        for folder in used:
            if folder.is_relative_to(cache_dir):
                (own / folder.relative_to(cache_dir).parts[0]).mkdir(exist_ok=True)
        wrapper = ["unshare", "--mount", "sh", "-c", _OWN_CACHE, "sh", str(cache_dir), str(own)]
    place = own if wrapper else cache_dir
    arguments = [word.replace("{}", str(cache_dir)) for word in FORMATS[format].arguments]
    try:
        run_make([*arguments, "INSTALL_MOD_STRIP=1"], wrapper)
        made = [path for pattern in FORMATS[format].wanted for path in place.glob(pattern)]
        if not made:
            raise AutoosdError("the kernel's own target has made no package", "is it a whole tree?")
        for path in made:
            with files.replacing(out / path.name) as scratch:
                shutil.copyfile(path, scratch, follow_symlinks=False)
    finally:
        files.remove_tree(own)
        files.remove_tree(place / "rpm")
        for leftover in place.glob("linux-*_*"):
            leftover.unlink()
    return [out / path.name for path in made]
