"""Into another kernel through kexec, and back to stock through firmware."""

import os
from contextlib import suppress
from pathlib import Path

from autoosd.errors import AutoosdError, KernelError
from autoosd.host import files, process, systemd
from autoosd.host.arch import this_arch
from autoosd.kexec.image import Kernel

# A kernel in trouble must reset, and not wait for a person.
RECOVERY_PARAMETERS = (
    "panic=10",
    "oops=panic",
    "softlockup_panic=1",
    "rd.shell=0",
    "rd.emergency=reboot",
)
_SYSCALLS = ("--kexec-file-syscall", "--kexec-syscall")
_LOADED = Path("/sys/kernel/kexec_loaded")
_DEBIAN_KEXEC_HOOK = Path("/etc/init.d/kexec-load")
_DEBIAN_KEXEC_VETO = Path("/no-kexec-reboot")


def preflight() -> None:
    if files.read_attribute(_LOADED) is None:
        raise AutoosdError("this kernel has no kexec", "boot one that has CONFIG_KEXEC")
    if files.read_attribute(Path("/proc/sys/kernel/kexec_load_disabled")) == "1":
        raise AutoosdError(
            "kexec is disabled", "remove kernel.kexec_load_disabled from sysctl.d, and reboot"
        )
    if not process.which("kexec"):
        raise AutoosdError("the kexec program is missing", "install kexec-tools")


def check_unsigned_allowed() -> None:
    lockdown = files.read_attribute(Path("/sys/kernel/security/lockdown"))
    if lockdown and "[none]" not in lockdown:
        raise AutoosdError(
            "lockdown lets only signed kernels load", "turn Secure Boot off to tune Kconfig symbols"
        )


def load(kernel: Kernel, cmdline: str) -> None:
    """Through whichever system call takes it: a kernel may lack one, and lockdown refuses one."""
    initrd = [f"--initrd={kernel.initrd}"] if kernel.initrd else []
    options = ["--no-checks", f"--command-line={cmdline}", *initrd]
    causes = []
    for syscall in _SYSCALLS if this_arch().prefers_kexec_file else _SYSCALLS[::-1]:
        try:
            process.run(["kexec", "--load", syscall, *options, kernel.image])
        except process.ProgramError as error:
            causes.append(error.cause)
        else:
            return
    raise KernelError("; ".join(dict.fromkeys(causes)), "see `dmesg`")


def unload() -> None:
    """A loaded image is a trap: systemd would jump into it, unguarded, at the next reboot."""
    for syscall in _SYSCALLS:
        if files.read_attribute(_LOADED) == "1":
            process.run(["kexec", "--unload", syscall], check=False)


def jump() -> None:
    systemd.systemctl("kexec")


def reboot_through_firmware() -> None:
    unload()
    force = []
    if _DEBIAN_KEXEC_HOOK.exists():
        # Debian's hook would turn this reboot into a kexec, with the present command line.
        with suppress(OSError):
            _DEBIAN_KEXEC_VETO.touch()
        if not _DEBIAN_KEXEC_VETO.exists():
            force = ["--force"]  # runs no unit's stop command, so no hook
    environment = {**os.environ, "SYSTEMCTL_SKIP_AUTO_KEXEC": "1"}
    process.run(["systemctl", "reboot", *force], env=environment)
