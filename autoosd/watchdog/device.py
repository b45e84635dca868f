"""Watchdog devices, as sysfs shows them. Nothing here opens one."""

from dataclasses import dataclass
from pathlib import Path

from autoosd.errors import AutoosdError
from autoosd.host.files import read_attribute
from autoosd.watchdog import drivers
from autoosd.watchdog.drivers import IPMI, plain_name

SYSFS = Path("/sys")
_WDIOF_CARDRESET = 0x20
_WDIOF_ALARMONLY = 0x400


@dataclass(frozen=True)
class Device:
    """A watchdog whose driver has registered it."""

    name: str
    sysfs: Path  # under class/watchdog, or class/misc for IPMI

    @property
    def node(self) -> Path:
        """Its character device."""
        return Path("/dev", self.sysfs.name)

    @property
    def is_hardware(self) -> bool:
        """Whether it is anything but softdog, which dies with the kernel."""
        return self.name != "Software_Watchdog"

    @property
    def is_ipmi(self) -> bool:
        """Whether it is the IPMI driver's, which bypasses the watchdog core."""
        return self.sysfs.parent.name == "misc"

    @property
    def bus_devices(self) -> list[Path]:
        """The devices that its driver is bound to. Some drivers have none."""
        if (self.sysfs / "device/driver").exists():
            return [(self.sysfs / "device").resolve()]
        # Drivers that give their watchdog no parent mostly have its identity for a name.
        found = self.sysfs.parents[2].glob("bus/*/drivers/*")
        named = (driver for driver in found if plain_name(driver.name) == self.name)
        links = (link for driver in named for link in driver.iterdir())
        return sorted(link.resolve() for link in links if (link / "driver").is_symlink())

    @property
    def module(self) -> str | None:
        """The module name of its driver, if the table or sysfs tells."""
        if known := drivers.with_identity(self.name):
            return known.module
        for device in self.bus_devices:
            # A built-in platform driver has no link to its module, and is mostly named after it.
            for link in (device / "driver/module", device / "driver"):
                if link.exists():
                    return plain_name(link.resolve().name).replace("-", "_")
        return None

    @property
    def active(self) -> bool:
        """Whether a program has started the timer. The IPMI driver does not tell."""
        return read_attribute(self.sysfs / "state") == "active"

    @property
    def nowayout(self) -> bool:
        """Whether the magic close has lost its power to stop the timer."""
        if self.is_ipmi:
            parameter = self.sysfs.parents[2] / "module" / IPMI / "parameters/nowayout"
            return read_attribute(parameter) == "Y"
        return read_attribute(self.sysfs / "nowayout") == "1"

    @property
    def shortest_timeout(self) -> int:
        """The driver's minimum in seconds, or 0 if it states none."""
        return self._number("min_timeout")

    @property
    def longest_timeout(self) -> int | None:
        """The driver's maximum in seconds, if it states one."""
        return self._number("max_timeout") or None

    @property
    def alarm_only(self) -> bool:
        """Whether its timeout only raises an alarm (WDIOF_ALARMONLY)."""
        return bool(self._number("options") & _WDIOF_ALARMONLY)

    @property
    def caused_last_reset(self) -> bool:
        """Whether the chip reports that it reset the machine. Not every chip remembers."""
        return bool(self._number("bootstatus") & _WDIOF_CARDRESET)

    def set_nowayout(self) -> None:
        """Keep the core from ever stopping the timer. That lasts until the driver is unbound."""
        (self.sysfs / "nowayout").write_text("1")

    def held_error(self) -> AutoosdError:
        """Return the error to raise when another program has the device open."""
        return AutoosdError(f"another program holds {self.node}", "stop the watchdog daemon")

    def _number(self, attribute: str) -> int:
        return int(read_attribute(self.sysfs / attribute) or "0", 0)


def devices(sysfs: Path = SYSFS) -> list[Device]:
    """Return the registered watchdogs, including softdog and the IPMI driver's."""
    found = [
        Device(plain_name(read_attribute(path / "identity") or ""), path)
        for path in sorted(sysfs.glob("class/watchdog/watchdog*"))
    ]
    # The IPMI driver bypasses the watchdog core. It has /dev/watchdog, unless watchdog0 has.
    misc = sysfs / "class/misc/watchdog"
    has_watchdog0 = any(device.sysfs.name == "watchdog0" for device in found)
    if (sysfs / "module" / IPMI).exists() and misc.exists() and not has_watchdog0:
        found.append(Device("IPMI", misc))
    return found


def lookup(name: str, sysfs: Path = SYSFS) -> Device | None:
    """Return the device with this name. One that had yet to be loaded is named by its module."""
    present = devices(sysfs)
    named = (device for device in present if device.name == name)
    return next(named, None) or next((d for d in present if d.module == name), None)


def find_device(name: str, sysfs: Path = SYSFS) -> Device:
    """Return the device that `lookup` finds, or raise an error."""
    if device := lookup(name, sysfs):
        return device
    raise AutoosdError(f"the watchdog {name} is not there", "see `dmesg` for its driver's messages")


def is_loaded_module(name: str, sysfs: Path = SYSFS) -> bool:
    """Whether code was loaded as a module. Built-in code has a folder too, but no `initstate`."""
    return (sysfs / "module" / name / "initstate").exists()


def has_bmc(sysfs: Path = SYSFS) -> bool:
    """Whether the IPMI driver has found a baseboard management controller."""
    return any(sysfs.glob("bus/platform/devices/ipmi_bmc.*"))
