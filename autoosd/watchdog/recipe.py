"""Ways to keep a watchdog running across a kexec. The drill finds one that works.

Arming a watchdog is not enough: the outgoing kernel stops it on its way out, and the incoming
one stops or feeds it when the driver probes. What prevents that differs from chip to chip.
"""

import re
from collections.abc import Sequence
from pathlib import Path

from autoosd.errors import AutoosdError
from autoosd.host import files, process
from autoosd.schema import Model
from autoosd.settings import WatchdogSettings
from autoosd.watchdog.device import Device, plain_name

CORE_HINT = "add watchdog.stop_on_reboot=0 to the stock command line, and reboot"
# Each pair is `lock` and `leave_running`. Knowing a chip only spares the drill some tries.
_MEANS = ((False, True), (True, False), (True, True))
_KNOWN_MEANS = {"i6300ESB_timer": _MEANS[1:], "iTCO_wdt": _MEANS[:1]}
_CUTS_POWER = re.compile(r"DA90\d\d", re.IGNORECASE)
_LOAD_ONE = "load the driver of a hardware watchdog, or give the virtual machine one"


class Recipe(Model):
    device: str
    module: str
    timeout: int
    timeout_parameter: str = "heartbeat"
    lock: bool = False  # nowayout, which some chips turn into a lock that only a reset clears
    leave_running: bool = False  # the watchdog core does not stop the timer at shutdown

    def __str__(self) -> str:
        means = ["nowayout"] * self.lock + ["stop_on_reboot=0"] * self.leave_running
        return f"{self.module} with {' and '.join(means)}"

    def boot_parameters(self) -> list[str]:
        # A probe reloads the timer to the driver's default, which is too short for a boot.
        parameters = [f"{self.module}.{self.timeout_parameter}={self.timeout}"]
        if self.lock:
            parameters.append(f"{self.module}.nowayout=1")
        if self.leave_running:
            parameters.append("watchdog.stop_on_reboot=0")
        # The core would feed a running timer for ever, and so would PID 1 in emergency mode.
        return [*parameters, f"watchdog.open_timeout={self.timeout}", "systemd.watchdog_sec=off"]


def usable(present: Sequence[Device], wanted: str | None) -> list[Device]:
    """The devices that are worth a drill."""
    hardware = [device for device in present if device.is_hardware]
    if not present:
        raise AutoosdError("there is no watchdog", _LOAD_ONE)
    if not hardware:
        raise AutoosdError("the only watchdog is softdog, which dies with the kernel", _LOAD_ONE)
    if not all(device.name for device in hardware):
        raise AutoosdError(
            "the watchdog cannot be identified", "boot a kernel that has CONFIG_WATCHDOG_SYSFS"
        )
    names = ", ".join(device.name for device in hardware)
    if wanted:
        chosen = [device for device in hardware if device.name == plain_name(wanted)]
        problem = AutoosdError(f"there is no watchdog {wanted}", f"set watchdog.device to {names}")
    else:
        chosen = [device for device in hardware if not _CUTS_POWER.match(device.name)]
        problem = AutoosdError(
            f"{names} may switch the board off instead of resetting it",
            "name it in watchdog.device, and run `autoosctl drill` while someone is near",
        )
    if not chosen:
        raise problem
    if not (known := [device for device in chosen if device.module]):
        raise AutoosdError(f"sysfs does not say which driver runs {names}", _LOAD_ONE)
    # Firmware often blocks the chipset's own timer, and then provides another.
    return sorted(known, key=lambda device: device.name == "iTCO_wdt")


def recipes(device: Device, settings: WatchdogSettings) -> list[Recipe]:
    assert device.module
    declared = process.run(["modinfo", "--field=parmtype", device.module], check=False).split()
    named_timeout = any(line.startswith("timeout:") for line in declared)
    return [
        Recipe(
            device=device.name,
            module=device.module,
            timeout=min(settings.timeout_seconds, device.longest_timeout or 1 << 30),
            timeout_parameter="timeout" if named_timeout else "heartbeat",
            lock=lock,
            leave_running=leave_running,
        )
        for lock, leave_running in _KNOWN_MEANS.get(device.name, _MEANS)
    ]


def without_driver(module: str, kallsyms: Path = Path("/proc/kallsyms")) -> list[str]:
    """Boot parameters that keep a driver from probing, be it a module or built in."""
    initcall = re.compile(rf"__initcall__kmod_{re.escape(module)}__\d+_\d+_(\w+)\ds?$", re.M)
    # Only CONFIG_KALLSYMS_ALL lists initcalls. Without it, these are the usual names.
    functions = initcall.findall(files.read_attribute(kallsyms) or "")
    functions = functions or [f"{module}_driver_init", f"{module}_init"]
    return [f"module_blacklist={module}", f"initcall_blacklist={','.join(functions)}"]
