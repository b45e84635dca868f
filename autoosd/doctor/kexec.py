"""Checks of whether this machine can kexec into its stock kernel, and into a built one."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from autoosd.build.kconfig import config as configs
from autoosd.build.kernels import initramfs_tool
from autoosd.doctor import signing
from autoosd.errors import AutoosdError
from autoosd.host import installation, process
from autoosd.kexec import image, jump
from autoosd.settings import Settings


def stock_has(settings: Settings, symbol: str) -> bool | None:
    """Whether the stock config sets a symbol. None without a config, which another check tells."""
    with suppress(AutoosdError):
        return configs.read(image.stock_config(settings.stock)).get(f"CONFIG_{symbol}") == "y"
    return None


@dataclass
class KexecChecks:
    """The checks for entering kernels. Each returns what it found, or raises what is wrong."""

    settings: Settings
    root: Path

    def unlocking(self) -> str:
        """Check that no boot would wait for the passphrase of an encrypted volume."""
        volumes = ", ".join(installation.passphrase_volumes(self.root))
        if volumes and not self.settings.stock.unlocks_itself:
            raise AutoosdError(
                f"each boot would wait for the passphrase of {volumes}",
                "if Clevis or the like answers for you, set stock.unlocks_itself = true",
            )
        return "no boot waits for a passphrase"

    def stock(self) -> str:
        """Check that the stock kernel's image, initramfs and config are found and usable."""
        stock = image.stock_kernel(self.settings.stock, root=self.root)
        config = configs.read(image.stock_config(self.settings.stock, self.root))
        # Ubuntu lets only root read its images, and anyone may run doctor.
        with suppress(PermissionError):
            jump.check_files(stock)
        parts = [stock.image, stock.initrd or "no initramfs", *stock.more_initrds]
        return f"{', '.join(dict.fromkeys(parts))}, {len(config)} symbols"

    def kexec(self) -> str:
        """Check that the kernel and the firmware allow a kexec."""
        return jump.preflight(stock_has(self.settings, "KEXEC_FILE") is not False, self.root)

    def lockdown(self) -> str:
        """Check that a built kernel may be loaded: unsigned, or signed with an enrolled key."""
        enforcer = installation.signature_enforcer(self.root)
        if not enforcer and stock_has(self.settings, "KEXEC_SIG_FORCE"):
            enforcer = "this kernel"
        has_stub = stock_has(self.settings, "EFI_STUB") is not False
        return signing.check(self.settings.signing, enforcer, has_stub, self.root)

    def selinux(self) -> str:
        """Check that a built kernel's files can be labelled, if SELinux is on."""
        if not installation.has_selinux(self.root):
            return "it is off"
        if not process.which("restorecon"):
            raise AutoosdError("built kernels could not be labelled", "install policycoreutils")
        return "built kernels get their labels"

    def initramfs(self) -> str:
        """Check that an initramfs can be made, if the stock kernel boots with one."""
        with suppress(AutoosdError):
            if not image.stock_kernel(self.settings.stock, root=self.root).initrd:
                return "the stock kernel boots without one"
        if tool := initramfs_tool():
            return tool
        raise AutoosdError("nothing can make an initramfs", "install initramfs-tools or dracut")
