"""Watchdog devices, as sysfs shows them. Nothing here opens one."""

import re
from dataclasses import dataclass
from pathlib import Path

from autoosd.errors import AutoosdError
from autoosd.host.files import read_attribute

SYSFS = Path("/sys/class/watchdog")
_CARD_RESET = 0x20  # WDIOF_CARDRESET
# These drivers do not link their watchdog to a device, so sysfs cannot name their module.
_MODULES = {"i6300ESB_timer": "i6300esb"}


def plain_name(identity: str) -> str:
    """An identity as it can stand on the kernel command line."""
    return re.sub(r"[^\w.-]", "_", identity, flags=re.ASCII)


@dataclass(frozen=True)
class Device:
    name: str
    sysfs: Path

    @property
    def node(self) -> Path:
        return Path("/dev", self.sysfs.name)

    @property
    def is_hardware(self) -> bool:
        return self.name != "Software_Watchdog"

    @property
    def module(self) -> str | None:
        driver = self.sysfs / "device/driver"
        # A built-in platform driver has no link to its module, and is mostly named after it.
        for link in (driver / "module", driver):
            if link.exists():
                return plain_name(link.resolve().name).replace("-", "_")
        return _MODULES.get(self.name)

    @property
    def active(self) -> bool:
        return read_attribute(self.sysfs / "state") == "active"

    @property
    def longest_timeout(self) -> int | None:
        return int(read_attribute(self.sysfs / "max_timeout") or 0) or None

    @property
    def caused_last_reset(self) -> bool:
        return bool(int(read_attribute(self.sysfs / "bootstatus") or 0) & _CARD_RESET)


def devices(sysfs: Path = SYSFS) -> list[Device]:
    return [
        Device(plain_name(read_attribute(path / "identity") or ""), path)
        for path in sorted(sysfs.glob("watchdog*"))
    ]


def find_device(name: str, sysfs: Path = SYSFS) -> Device:
    for device in devices(sysfs):
        if device.name == name:
            return device
    raise AutoosdError(f"the watchdog {name} is not there", "load its driver")
