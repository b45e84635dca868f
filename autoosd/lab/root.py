"""The Debian root that every run starts from, and the kernel source that matches it."""

import hashlib
import shlex
import shutil
from dataclasses import dataclass
from pathlib import Path

from autoosd.host import files, process
from autoosd.host.arch import Arch, arch_named
from autoosd.lab.distributions import Distribution

_LIBRARIES = (
    *(f"python3-{name}" for name in ("httpx", "kconfiglib", "psutil", "pydantic", "pyroute2")),
    *(f"python3-{name}" for name in ("systemd", "jinja2", "cryptography", "rich", "tenacity")),
    "python3-prometheus-client",
)
_SYSTEM = ("systemd-sysv", "udev", "dbus", "kmod", "qemu-guest-agent")
_NATIVE = (
    *_SYSTEM,
    *("linux-image-amd64", "linux-source-6.1", "initramfs-tools", "zstd", "kexec-tools"),
    *("gcc", "libc6-dev", "make", "flex", "bison", "bc", "perl", "ccache", "libelf-dev", "lz4"),
    *_LIBRARIES,
)
_FOREIGN = (
    *("base-files", "base-passwd", "bash", "dash", "coreutils", "findutils", "grep", "sed"),
    *("libc-bin", "mount", "util-linux", "linux-source-6.12", *_SYSTEM, *_LIBRARIES),
    *("gzip", "perl"),  # for /proc/config.gz, and for UnixBench
)
_UEFI = (
    *_SYSTEM,
    *("linux-source-6.12", "grub-efi-amd64-bin", "grub2-common", "fdisk", "e2fsprogs"),
    *("dosfstools", "zstd", "kexec-tools", "libpam-systemd", "login", "gcc", "libc6-dev"),
    *_LIBRARIES,
)
# The default initramfs holds the drivers of every disk, and is slow to make and unpack here.
_SMALL_INITRAMFS = (
    'cd "$1" && mkdir -p etc/initramfs-tools/conf.d usr/share/initramfs-tools/modules.d'
    " && echo MODULES=list >etc/initramfs-tools/conf.d/lab"
    " && printf '%s\\n' virtio_pci virtio_blk ext4 >usr/share/initramfs-tools/modules.d/lab"
)
# No package's script can run on the host. These would have made what systemd needs for a first
# boot, in which it does the rest.
_FROM_SCRIPTS = {
    "etc/passwd": "usr/share/base-passwd/passwd.master",
    "etc/group": "usr/share/base-passwd/group.master",
    "etc/nsswitch.conf": "usr/share/libc-bin/nsswitch.conf",
}
_SHELL = "[Service]\nExecStart=\nExecStart=-/sbin/agetty -n -l /bin/bash --noclear - linux\n"


@dataclass(frozen=True)
class Recipe:
    """What mmdebstrap is given to make one root."""

    name: str
    release: str
    architecture: str  # as Debian names it
    packages: tuple[str, ...]
    options: tuple[str, ...]  # of mmdebstrap


_HOOK = f'--essential-hook=sh -c {shlex.quote(_SMALL_INITRAMFS)} sh "$1"'
_EXTRACT = ("--variant=extract",)
_RECIPES = {
    "x86": Recipe("debian-12", "bookworm", "amd64", _NATIVE, ("--variant=apt", _HOOK)),
    "arm64": Recipe("debian-13-arm64", "trixie", "arm64", (*_FOREIGN, "kexec-tools"), _EXTRACT),
    "riscv": Recipe("debian-13-riscv64", "trixie", "riscv64", _FOREIGN, _EXTRACT),
}
# Each file costs the installer time, and it runs under emulation.
_FEW_FILES = tuple(f"--dpkgopt=path-exclude=/usr/share/{name}/*" for name in ("locale", "man"))


@dataclass(frozen=True)
class DebianRoot:
    """A root file system that is made once by its recipe, and cached in the lab's folder."""

    lab_dir: Path
    arch: Arch
    recipe: Recipe

    @classmethod
    def under(cls, lab_dir: Path, arch: Arch) -> "DebianRoot":
        """Return the lab's usual root for an architecture, which may not be made yet."""
        return cls(lab_dir, arch, _RECIPES[arch.kbuild])

    @classmethod
    def shaped_like(cls, lab_dir: Path, distribution: Distribution) -> "DebianRoot":
        """Return the Debian 13 root, booted by UEFI, that stands in for a distribution."""
        name, packages = f"debian-13-{distribution.name}", (*_UEFI, *distribution.packages)
        recipe = Recipe(name, "trixie", "amd64", packages, ("--variant=apt", *_FEW_FILES))
        return cls(lab_dir, arch_named("x86_64"), recipe)

    @property
    def folder(self) -> Path:
        """Its place in the cache, which changes with the list of packages."""
        digest = hashlib.sha256(repr((self.recipe.packages, _SMALL_INITRAMFS)).encode())
        return self.lab_dir / "roots" / f"{self.recipe.name}-{digest.hexdigest()[:8]}"

    @property
    def is_foreign(self) -> bool:
        """Whether its programs cannot run on the x86-64 host, so its packages are only unpacked."""
        return self.arch.kbuild != "x86"

    @property
    def tree(self) -> Path:
        """The folder that becomes the guest's /."""
        return self.folder / "tree"

    @property
    def source(self) -> Path:
        """The kernel's tarball. It is moved here last, so it also shows that the root is whole."""
        return self.folder / "linux-source.tar.xz"

    def make(self) -> None:
        """Download and install the root from Debian's mirror, replacing any that is there."""
        files.require_space(self.folder, 8192)
        files.remove_tree(self.folder)
        self.folder.mkdir(parents=True)
        mmdebstrap: process.Argv = [
            "mmdebstrap",
            "--mode=root",
            *self.recipe.options,
            f"--architectures={self.recipe.architecture}",
            f"--include={','.join(self.recipe.packages)}",
            "--dpkgopt=path-exclude=/usr/share/doc/*",
            self.recipe.release,
            self.tree,
        ]
        # In a namespace of its own, so that an interruption leaves no mount behind.
        process.run(
            ["unshare", "--mount", *mmdebstrap],
            timeout=7200,
            hint="check that Debian's mirror can be reached, and debian-archive-keyring is there",
        )
        if self.is_foreign:
            self._configure()
        next(self.tree.glob("usr/src/linux-source-*.tar.xz")).replace(self.source)

    def _configure(self) -> None:
        for name, master in _FROM_SCRIPTS.items():
            shutil.copyfile(self.tree / master, self.tree / name)
        (self.tree / "etc/machine-id").touch()
        (self.tree / "var/log/journal").mkdir(parents=True, exist_ok=True)
        # `login` would need PAM to be set up.
        files.write_text(
            self.tree / "etc/systemd/system/serial-getty@.service.d/shell.conf", _SHELL
        )
