"""Arming the watchdog so that it survives the jump, and checking that it is armed."""

import time
from dataclasses import replace
from pathlib import Path

from autoosd.errors import AutoosdError
from autoosd.host import files, kernel, process, systemd
from autoosd.watchdog import lease
from autoosd.watchdog.chips import Device, find_device
from autoosd.watchdog.lease import Lease

_CORE = Path("/sys/module/watchdog")
_CORE_HINT = "add watchdog.stop_on_reboot=0 to the stock command line, and reboot"
_GUARD_START_SECONDS = 60


def current_lease() -> Lease | None:
    return lease.current(kernel.command_line())


def _core_stops_timer() -> bool:
    return files.read_attribute(_CORE / "parameters/stop_on_reboot") != "0"


def preflight() -> Device:
    """The device that would be armed, if it can be."""
    held = current_lease()
    device = find_device(held.driver if held else None)
    if device.active and not held:
        raise AutoosdError(
            f"another program holds {device.node}",
            "unset RuntimeWatchdogSec in /etc/systemd/system.conf, or stop the watchdog daemon",
        )
    if not device.chip.locks and _core_stops_timer() and not (_CORE / "initstate").exists():
        raise AutoosdError("this kernel would stop the watchdog at the jump", _CORE_HINT)
    return device


def terms(timeout: int) -> Lease:
    """A lease that lasts long enough for an orderly shutdown."""
    return Lease(preflight().chip.driver, timeout, kernel.uptime() + timeout)


def boot_parameters(terms: Lease) -> list[str]:
    return [*find_device(terms.driver).chip.boot_parameters(terms.timeout), terms.boot_parameter]


def _reload_core(device: Device) -> None:
    """`stop_on_reboot` can be set only when the core is loaded."""
    # A timer that the firmware left running pins its driver. The magic close stops it.
    device.node.write_bytes(b"V")
    driver = device.chip.driver
    for arguments in (["-r", driver, "watchdog"], ["watchdog", "stop_on_reboot=0"], [driver]):
        process.run(["modprobe", *arguments], hint=_CORE_HINT)
    if _core_stops_timer():
        raise AutoosdError("the watchdog core could not be reloaded", _CORE_HINT)


def arm(terms: Lease) -> None:
    """From here on, only a reset ends the guard's work."""
    device = find_device(terms.driver)
    if device.chip.locks:
        # The driver sets the chip's lock when the device is next opened.
        (device.sysfs / "nowayout").write_text("1")
    elif _core_stops_timer():
        _reload_core(device)
    terms.write()
    systemd.systemctl("start", systemd.GUARD_UNIT)
    deadline = time.monotonic() + _GUARD_START_SECONDS
    while not is_armed():
        if time.monotonic() > deadline:
            raise AutoosdError(
                "the guard did not start the watchdog", f"see `journalctl -u {systemd.GUARD_UNIT}`"
            )
        time.sleep(0.5)


def is_armed() -> bool:
    held = current_lease()
    try:
        device = find_device(held.driver) if held else None
    except AutoosdError:
        return False
    return bool(held and device and device.active and device.timeout == held.timeout)


def set_deadline(seconds: float) -> None:
    """Let this boot last that much longer, if it is a guarded one."""
    if held := current_lease():
        replace(held, deadline=kernel.uptime() + seconds).write()
