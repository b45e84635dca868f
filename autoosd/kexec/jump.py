"""Into another kernel through kexec."""

from pathlib import Path

from autoosd.errors import AutoosdError, KernelError
from autoosd.host import files, process, systemd
from autoosd.host.arch import this_arch
from autoosd.kexec.home import LOADED, SYSCALLS
from autoosd.kexec.image import Kernel

# A kernel in trouble must reset, and not wait for a person.
RECOVERY_PARAMETERS = (
    "panic=10",
    "oops=panic",
    "softlockup_panic=1",
    "rd.shell=0",
    "rd.emergency=reboot",
)


def preflight() -> None:
    if files.read_attribute(LOADED) is None:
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
    if not kernel.is_intact():
        raise KernelError(f"{kernel.image} or its initramfs is corrupt", "check the disk")
    initrd = [f"--initrd={kernel.initrd}"] if kernel.initrd else []
    options = ["--no-checks", f"--command-line={cmdline}", *initrd]
    causes = []
    for syscall in SYSCALLS if this_arch().prefers_kexec_file else SYSCALLS[::-1]:
        try:
            process.run(["kexec", "--load", syscall, *options, kernel.image])
        except process.ProgramError as error:
            causes.append(error.cause)
        else:
            return
    raise KernelError("; ".join(dict.fromkeys(causes)), "see `dmesg`")


def jump() -> None:
    # The target, and not `systemctl kexec`, which early in a boot would wait for logind.
    systemd.systemctl("start", "--no-block", "--job-mode=replace-irreversibly", "kexec.target")
