"""Watchdog chips that are known to keep running across a kexec, and what each needs for it.

Arming a watchdog is not enough: the outgoing kernel stops it on its way out, and the incoming
one stops or feeds it when the driver probes. Each chip has its own way around that.
"""

from dataclasses import dataclass
from pathlib import Path

from autoosd.errors import AutoosdError
from autoosd.host.files import read_attribute

SYSFS = Path("/sys/class/watchdog")
_CARD_RESET = 0x20  # WDIOF_CARDRESET


@dataclass(frozen=True)
class Chip:
    driver: str
    identity: str
    # `nowayout` sets a lock in the chip that only a reset clears. A chip without such a lock
    # needs a watchdog core that leaves it alone at shutdown.
    locks: bool

    def boot_parameters(self, timeout: int) -> list[str]:
        # The probe reloads the timer to `heartbeat`, whose default is too short for a boot.
        parameters = [f"{self.driver}.heartbeat={timeout}"]
        if self.locks:
            return [*parameters, f"{self.driver}.nowayout=1"]
        # Without `open_timeout`, the core feeds a running timer for ever.
        return [*parameters, "watchdog.stop_on_reboot=0", f"watchdog.open_timeout={timeout}"]


CHIPS = (
    Chip("i6300esb", "i6300ESB timer", locks=True),
    Chip("iTCO_wdt", "iTCO_wdt", locks=False),
)


@dataclass(frozen=True)
class Device:
    chip: Chip
    sysfs: Path

    @property
    def node(self) -> Path:
        return Path("/dev", self.sysfs.name)

    @property
    def active(self) -> bool:
        return read_attribute(self.sysfs / "state") == "active"

    @property
    def timeout(self) -> int:
        return int(read_attribute(self.sysfs / "timeout") or 0)

    @property
    def caused_last_reset(self) -> bool:
        return bool(int(read_attribute(self.sysfs / "bootstatus") or 0) & _CARD_RESET)


def find_device(driver: str | None = None, sysfs: Path = SYSFS) -> Device:
    """The device of that driver, or else the first with a known chip."""
    present = {read_attribute(path / "identity"): path for path in sorted(sysfs.glob("watchdog*"))}
    for chip in CHIPS:
        if chip.identity in present and driver in (None, chip.driver):
            return Device(chip, present[chip.identity])
    known = " or ".join(chip.driver for chip in CHIPS)
    if not present:
        raise AutoosdError("there is no watchdog", f"load the driver of one ({known})")
    if None in present:
        raise AutoosdError(
            "the watchdog cannot be identified", "boot a kernel that has CONFIG_WATCHDOG_SYSFS"
        )
    raise AutoosdError(
        f"this watchdog is not known to survive a kexec: {', '.join(map(str, present))}",
        f"autoosd jumps only under {known}",
    )
