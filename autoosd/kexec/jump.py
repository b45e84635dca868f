"""Into another kernel through kexec."""

import errno
from pathlib import Path

from autoosd.errors import AutoosdError, KernelError
from autoosd.host import files, installation, process, systemd
from autoosd.host.arch import this_arch
from autoosd.kexec import formats, syscalls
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
_UNTRUSTED = (errno.EPERM, errno.ENOKEY, errno.EKEYREJECTED)


def preflight(has_file_load: bool, root: Path = installation.ROOT) -> str:
    """Says through what a kernel would be loaded."""
    if files.read_attribute(root / LOADED.relative_to("/")) is None:
        raise AutoosdError("this kernel has no kexec", "`autoosctl bootstrap` builds one that has")
    for name, forbidding in (("kexec_load_disabled", "1"), ("kexec_load_limit_reboot", "0")):
        if files.read_attribute(root / "proc/sys/kernel" / name) == forbidding:
            raise AutoosdError("kexec is disabled", f"take kernel.{name} out of sysctl.d; reboot")
    if installation.parks_no_processors(root):
        raise AutoosdError(
            "this firmware cannot stop processors for a kexec, as on a Raspberry Pi 3 or 4",
            "boot through firmware that has PSCI",
        )
    if (enforcer := installation.signature_enforcer(root)) and not has_file_load:
        raise AutoosdError(
            f"{enforcer} allows only kexec_file_load, which this kernel lacks",
            "boot one that has CONFIG_KEXEC_FILE",
        )
    if process.which("kexec"):
        return "through kexec-tools"
    if not has_file_load:
        raise AutoosdError("without kexec_file_load, it needs a program", "install kexec-tools")
    return "through kexec_file_load"


def load(kernel: Kernel, cmdline: str) -> None:
    """In whichever way takes it: a kernel may lack a system call, and lockdown refuses one."""
    if not kernel.is_intact():
        raise KernelError(f"{kernel.image} or its initramfs is corrupt", "check the disk")
    arch, causes = this_arch(), []
    initrd = [f"--initrd={kernel.initrd}"] if kernel.initrd else []
    options = ["--no-checks", f"--command-line={cmdline}", *initrd]
    by_program = SYSCALLS if arch.prefers_kexec_file else SYSCALLS[::-1]
    with formats.loadable(Path(kernel.image), arch) as forms:
        for syscall in by_program if process.which("kexec") else ():
            try:
                process.run(["kexec", "--load", syscall, *options, forms[0]])
                return
            except process.ProgramError as error:
                causes.append(error.cause)
        for form in forms:
            try:
                syscalls.load(form, kernel.initrd, cmdline)
                return
            except OSError as error:
                if error.errno in _UNTRUSTED and (enforcer := installation.signature_enforcer()):
                    causes.insert(0, f"{enforcer} is on, and this kernel trusts no signature on it")
                causes.append(f"kexec_file_load: {error.strerror}")
    raise KernelError("; ".join(dict.fromkeys(causes)), "see `dmesg`")


def jump() -> None:
    # The target, and not `systemctl kexec`, which early in a boot would wait for logind.
    systemd.systemctl("start", "--no-block", "--job-mode=replace-irreversibly", "kexec.target")
