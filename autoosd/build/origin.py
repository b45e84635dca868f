"""Finding the running kernel's source, and fetching it with the distribution's own tools."""

import platform
import re
import shutil
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from autoosd.errors import AutoosdError
from autoosd.host import files, kernel, process
from autoosd.host.journal import show_status

_SOURCE_HINT = "name the vendor's tree or tarball in build.source"
_TIMEOUT_SECONDS = 7200
_SPACE_MIB = 3072
# How Fedora's kernel.spec applies a patch. It passes over one of fewer than ten lines.
_APPLIED = re.compile(r"^Apply(?:Optional)?Patch +([\w%{}.+-]+)[ \t]*$", re.MULTILINE)


def _series(release: str) -> str:
    return ".".join(release.split(".")[:2])


def _deb_field(field: str, *packages: str) -> str | None:
    """Return a dpkg field of the first of these packages that is installed."""
    if not process.which("dpkg-query"):
        return None
    for package in packages:
        query = ["dpkg-query", "--show", f"--showformat=${{db:Status-Status}} {field}", package]
        status, _, value = process.run(query, check=False).partition(" ")
        if status == "installed":
            return value
    return None


def _debian_version(release: str) -> str | None:
    return _deb_field("${Version}", f"linux-image-{release}", f"linux-image-{release}-unsigned")


def find(release: str, cache_dir: Path, installed: Path = Path("/usr/src")) -> Path | None:
    """Return the source that was fetched for this release, else Debian's of that revision."""
    if fetched := next((cache_dir / "fetched" / release).glob("linux*"), None):
        return fetched
    package = f"linux-source-{_series(release)}"
    tarball = min(installed.glob(f"{package}.tar.*"), default=None)
    # Two revisions of one version differ by Debian's patches, which no Makefile shows.
    versions = _deb_field("${Version}", package), _debian_version(release)
    if tarball and all(versions) and versions[0] != versions[1]:
        raise AutoosdError(
            f"{package} is {versions[0]}, and the running kernel is {versions[1]}",
            "run `autoosctl source --fetch`, or reboot into the newer kernel",
        )
    return tarball


def _run(folder: Path, *argv: str | Path, hint: str = _SOURCE_HINT) -> None:
    if not process.which(str(argv[0])):
        raise AutoosdError(f"{argv[0]} is not installed", f"install it, or {_SOURCE_HINT}")
    show_status(f"fetching the kernel source: {argv[0]} {argv[1]}")
    try:
        process.run(["env", "-C", folder, *argv], timeout=_TIMEOUT_SECONDS)
    except process.ProgramError as error:
        raise AutoosdError(error.cause.replace("env", str(argv[0]), 1), hint) from None


def _only(folder: Path, pattern: str) -> Path:
    found = list(folder.glob(pattern))
    if len(found) != 1:
        raise AutoosdError(
            f"the source package has {len(found)} files like {pattern}", _SOURCE_HINT
        )
    return found[0]


def _from_debian(release: str, folder: Path) -> Path | None:
    if not (version := _debian_version(release)):
        return None
    if "-rt-" in release:
        raise AutoosdError("linux-source lacks this kernel's real-time patches", _SOURCE_HINT)
    hint = f"run `apt update`; if that version has left the archive, upgrade, or {_SOURCE_HINT}"
    _run(folder, "apt-get", "download", f"linux-source-{_series(release)}={version}", hint=hint)
    _run(folder, "dpkg-deb", "--extract", _only(folder, "*.deb"), ".")
    return _only(folder, "usr/src/linux-source-*.tar.*")


def _from_ubuntu(release: str, folder: Path) -> Path | None:
    # The signed image's source package holds no kernel. The modules' is the real one.
    source = _deb_field("${source:Package}=${source:Version}", f"linux-modules-{release}")
    if not source:
        return None
    hint = (
        "install dpkg-dev, turn deb-src on in apt's sources, and run `apt update`; the archive"
        " lists only the first and the latest kernel, so for another install ubuntu-dev-tools"
    )
    try:
        _run(folder, "apt-get", "source", "--only-source", source, hint=hint)
    except AutoosdError:
        if not process.which("pull-lp-source"):
            raise
        _run(folder, "pull-lp-source", *source.split("=", 1))  # Launchpad keeps every version
    tree = _only(folder, "*/Kconfig").parent
    for script in tree.glob("scripts/**/*.sh"):  # a source package's diff carries no modes
        script.chmod(0o755)
    return tree


def _from_fedora(release: str, folder: Path) -> Path | None:
    # Each variant, such as kernel-rt or a UKI, has packages of its own. All have modules.
    modules = kernel.MODULES_DIR / release / "kernel"
    query: process.Argv = ["rpm", "--query", "--queryformat=%{SOURCERPM}\\n", "--file", modules]
    name = process.run(query, check=False).partition("\n")[0] if process.which("rpm") else ""
    if not re.fullmatch(r"\w[\w.+~^-]*\.src\.rpm", name):
        return None
    build = name.removesuffix(".src.rpm")
    if process.which("koji"):  # the mirrors keep only the first and the latest
        _run(folder, "koji", "download-build", "--arch=src", build)
    else:
        hint = "if that version has left the mirrors, install koji, and try again"
        _run(folder, "dnf", "download", "--source", build, hint=hint)
    _run(folder, "sh", "-c", 'rpm2cpio "$1" | cpio -i --no-absolute-filenames', "sh", name)
    _run(folder, "tar", "--no-same-owner", "-xf", _only(folder, "linux-*.tar.*"))
    tree = _only(folder, "*/Kconfig").parent
    with suppress(FileNotFoundError):  # the patched Makefile includes it
        shutil.copy(folder / "Makefile.rhelver", tree)
    for applied in _APPLIED.findall(_only(folder, "*.spec").read_text(errors="replace")):
        patch = _only(folder, re.sub(r"%\{\w+\}", "*", applied))
        if patch.read_bytes().count(b"\n") > 9:
            _run(tree, "patch", "--batch", "--silent", "-p1", "--input", patch)
    return tree


def _fetcher() -> Callable[[str, Path], Path | None]:
    """Return the function that fetches this distribution's kernel source."""
    with suppress(OSError):
        system = platform.freedesktop_os_release()
        if "ubuntu" in f"{system.get('ID')} {system.get('ID_LIKE')}".split():
            return _from_ubuntu
    return lambda release, folder: _from_debian(release, folder) or _from_fedora(release, folder)


def fetch(release: str, cache_dir: Path) -> Path:
    """Fetch the source of a release, and return its path. It replaces any earlier one."""
    scratch, fetched = cache_dir / "fetching", cache_dir / "fetched"
    with files.locked(cache_dir / "fetch.lock"):
        files.remove_tree(scratch)
        files.require_space(scratch, _SPACE_MIB)
        (scratch / release).mkdir(parents=True)
        try:
            if not (source := _fetcher()(release, scratch)):
                raise AutoosdError(f"no package is known to hold Linux {release}", _SOURCE_HINT)
            name = source.name if source.is_file() else "linux"
            source.replace(scratch / release / name)
            files.remove_tree(fetched)
            fetched.mkdir()
            (scratch / release).replace(fetched / release)
        finally:
            files.remove_tree(scratch)
    return fetched / release / name
