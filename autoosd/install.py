"""Installs and removes the systemd units and the build user, where no package has."""

import re
from pathlib import Path

from autoosd.errors import AutoosdError
from autoosd.host import files, process, systemd
from autoosd.host.data import PACKAGE_DIR

PACKAGED_PYTHON = "/usr/bin/python3"
_USERS = "etc/sysusers.d/autoosd.conf"
# For Debian's kernel packages, and for kernel-install. Each is named to run after all others.
_KERNEL_HOOKS = ("etc/kernel/postinst.d/zzz-autoosd", "etc/kernel/install.d/99-zz-autoosd.install")


def _is_packaged(root: Path) -> bool:
    return any(
        (root / top / "systemd/system" / systemd.DAEMON_UNIT).exists() for top in ("usr/lib", "lib")
    )


def install_units(root: Path, python: str) -> list[Path]:
    """Write the units under `root`, and enable those that wait for a campaign. Starts nothing."""
    if not re.fullmatch(r"/[\w./+@-]+", python):
        raise AutoosdError(f"a unit cannot name {python}", "install autoosd under a plain path")
    # A wheel carries the units inside the package. A checkout has them at its top.
    source = next(p for p in (PACKAGE_DIR / "units", PACKAGE_DIR.parent / "systemd") if p.is_dir())
    written = []
    if not _is_packaged(root):  # copies would hide the package's units from its upgrades
        for unit in sorted(source.glob("*.service")):
            written.append(root / "etc/systemd/system" / unit.name)
            files.write_text(written[-1], unit.read_text().replace(PACKAGED_PYTHON, python))
        files.write_text(root / _USERS, (source / "autoosd.sysusers").read_text())
        for hook in _KERNEL_HOOKS:
            with files.replacing(root / hook) as scratch:
                scratch.write_text((source / "autoosd.kernel-hook").read_text())
                scratch.chmod(0o755)
        if process.which("systemd-sysusers"):  # without it, doctor names the missing user
            process.run(["systemd-sysusers", f"--root={root}", Path(_USERS).name])
    systemd.systemctl(f"--root={root}", "enable", *systemd.ENABLED_UNITS)
    if root == Path("/") and systemd.is_init():
        systemd.systemctl("daemon-reload")
    return written


def remove_units(root: Path) -> list[Path]:
    """Disable and delete what `install_units` wrote, and return the units' paths.

    It stops nothing: a guard that runs must go on until the reboot.
    """
    units = sorted((root / "etc/systemd/system").glob("autoosd*.service"))
    units = [unit for unit in units if not unit.is_symlink()]  # a mask is the administrator's
    enabled = [unit.name for unit in units if unit.name in systemd.ENABLED_UNITS]
    if enabled:
        systemd.systemctl(f"--root={root}", "disable", *enabled)
    hooks = () if _is_packaged(root) else _KERNEL_HOOKS
    for path in (*units, root / _USERS, *(root / hook for hook in hooks)):
        path.unlink(missing_ok=True)
    if root == Path("/") and systemd.is_init():
        systemd.systemctl("daemon-reload")
    return units
