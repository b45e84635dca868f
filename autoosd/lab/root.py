"""The Debian root that every run starts from, and the kernel source that matches it."""

import hashlib
import shlex
from dataclasses import dataclass
from pathlib import Path

from autoosd.host import files, process

_PACKAGES = (
    *("systemd-sysv", "udev", "dbus", "kmod", "qemu-guest-agent"),
    *("linux-image-amd64", "linux-source-6.1", "initramfs-tools", "zstd", "kexec-tools"),
    *("gcc", "libc6-dev", "make", "flex", "bison", "bc", "perl", "ccache", "libelf-dev", "lz4"),
    *(f"python3-{name}" for name in ("httpx", "kconfiglib", "psutil", "pydantic", "pyroute2")),
    *("python3-systemd", "python3-jinja2"),
)
# The default initramfs holds the drivers of every disk, and is slow to make and unpack here.
_SMALL_INITRAMFS = (
    'cd "$1" && mkdir -p etc/initramfs-tools/conf.d usr/share/initramfs-tools/modules.d'
    " && echo MODULES=list >etc/initramfs-tools/conf.d/lab"
    " && printf '%s\\n' virtio_pci virtio_blk ext4 >usr/share/initramfs-tools/modules.d/lab"
)


@dataclass(frozen=True)
class DebianRoot:
    folder: Path

    @classmethod
    def under(cls, lab_dir: Path) -> "DebianRoot":
        recipe = hashlib.sha256(repr((_PACKAGES, _SMALL_INITRAMFS)).encode()).hexdigest()[:8]
        return cls(lab_dir / "roots" / f"debian-12-{recipe}")

    @property
    def tree(self) -> Path:
        return self.folder / "tree"

    @property
    def source(self) -> Path:
        """Moved here last, so it also says that the root is whole."""
        return self.folder / "linux-source.tar.xz"

    def make(self) -> None:
        files.require_space(self.folder, 8192)
        files.remove_tree(self.folder)
        self.folder.mkdir(parents=True)
        mmdebstrap: process.Argv = [
            "mmdebstrap",
            "--mode=root",
            "--variant=apt",
            "--architectures=amd64",
            f"--include={','.join(_PACKAGES)}",
            "--dpkgopt=path-exclude=/usr/share/doc/*",
            f'--essential-hook=sh -c {shlex.quote(_SMALL_INITRAMFS)} sh "$1"',
            "bookworm",
            self.tree,
        ]
        # In a namespace of its own, so that an interruption leaves no mount behind.
        process.run(
            ["unshare", "--mount", *mmdebstrap],
            timeout=7200,
            hint="check that Debian's mirror can be reached, and debian-archive-keyring is there",
        )
        (self.tree / "usr/src/linux-source-6.1.tar.xz").replace(self.source)
