"""Installs a packed root on a disk that boots through UEFI and GRUB.

It all happens in a guest, so the host mounts nothing and activates no volume, and the initramfs
is made for the guest's hardware.
"""

import shutil
from pathlib import Path

from autoosd.errors import AutoosdError
from autoosd.host import files, process
from autoosd.lab import qemu

_DISK_BYTES = 13 << 30
_SUCCESS = "lab: installed"
# A script that fails ends PID 1, and the panic then ends QEMU.
_CMDLINE = (
    "root=/dev/vdb ro console=ttyS0 quiet panic=-1 selinux=0"
    " init=/bin/sh -- /usr/local/lib/lab/install.sh"
)


def install(run_dir: Path) -> None:
    """Replace the disk and the kernel that `disk.pack` has left by a disk that boots by itself."""
    disk, kernel, log = run_dir / "disk", run_dir / "vmlinuz", run_dir / "install.log"
    medium = disk.replace(run_dir / "medium")
    with disk.open("wb") as file:
        file.truncate(_DISK_BYTES)
    argv = qemu.one_boot(kernel, _CMDLINE, disks=[disk, medium], console=log)
    process.run(argv, timeout=7200, hint=f"see {log}")
    if _SUCCESS not in (files.read_attribute(log) or "").splitlines():
        raise AutoosdError("the installer failed in the guest", f"see {log}")
    medium.unlink()
    kernel.unlink()
    shutil.copyfile(qemu.UEFI_VARIABLES, run_dir / qemu.UEFI_VARIABLES.name)
