"""Installs and removes the systemd units, where no distribution package has."""

import re
from pathlib import Path

from autoosd.errors import AutoosdError
from autoosd.host import files, systemd
from autoosd.host.data import PACKAGE_DIR

PACKAGED_PYTHON = "/usr/bin/python3"


def install_units(root: Path, python: str) -> list[Path]:
    """Write the units under `root`, and enable those that wait for a campaign. Starts nothing."""
    if not re.fullmatch(r"/[\w./+@-]+", python):
        raise AutoosdError(f"a unit cannot name {python}", "install autoosd under a plain path")
    # A wheel carries the units inside the package. A checkout has them at its top.
    source = next(p for p in (PACKAGE_DIR / "units", PACKAGE_DIR.parent / "systemd") if p.is_dir())
    written = []
    for unit in sorted(source.glob("*.service")):
        written.append(root / "etc/systemd/system" / unit.name)
        files.write_text(written[-1], unit.read_text().replace(PACKAGED_PYTHON, python))
    systemd.systemctl(f"--root={root}", "enable", *systemd.ENABLED_UNITS)
    if root == Path("/") and systemd.is_init():
        systemd.systemctl("daemon-reload")
    return written


def remove_units(root: Path) -> list[Path]:
    """Stops nothing: a guard that runs must go on until the reboot."""
    units = sorted((root / "etc/systemd/system").glob("autoosd*.service"))
    enabled = [unit.name for unit in units if unit.name in systemd.ENABLED_UNITS]
    if enabled:
        systemd.systemctl(f"--root={root}", "disable", *enabled)
    for unit in units:
        unit.unlink()
    if root == Path("/") and systemd.is_init():
        systemd.systemctl("daemon-reload")
    return units
