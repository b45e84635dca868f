"""Arming the watchdog by a recipe, and jumping under it."""

import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from autoosd.errors import AutoosdError
from autoosd.host import cmdline, files, kernel, process, systemd
from autoosd.host.arch import this_arch
from autoosd.kexec import home, jump
from autoosd.kexec.image import Kernel
from autoosd.settings import WatchdogSettings
from autoosd.watchdog import lease
from autoosd.watchdog.device import Device, devices, find_device
from autoosd.watchdog.lease import Lease
from autoosd.watchdog.recipe import CORE_HINT, Recipe, recipes, usable

_CORE = Path("/sys/module/watchdog")
_PATIENCE_SECONDS = 60


def current_lease() -> Lease | None:
    return lease.current(kernel.command_line())


def _core_stops_timer() -> bool:
    return files.read_attribute(_CORE / "parameters/stop_on_reboot") != "0"


def _core_is_stubborn() -> bool:
    """It would stop the timer at the jump, and is built in, so it cannot be told otherwise."""
    return _core_stops_timer() and not (_CORE / "initstate").exists()


def possible_recipes(settings: WatchdogSettings) -> list[Recipe]:
    """All that this machine could try, the likeliest first."""
    candidates = usable(devices(), settings.device)
    free = [d for d in candidates if not d.active or current_lease() or systemd.holds_watchdog()]
    if not free:
        raise AutoosdError(
            f"another program holds {candidates[0].node}", "stop the watchdog daemon"
        )
    found = [recipe for device in free for recipe in recipes(device, settings)]
    found = [recipe for recipe in found if not (recipe.leave_running and _core_is_stubborn())]
    if not found:
        raise AutoosdError("this kernel would stop the watchdog at the jump", CORE_HINT)
    return found


def _reload_core(device: Device, module: str) -> None:
    """`stop_on_reboot` can be set only when the core is loaded."""
    if files.read_attribute(device.sysfs / "nowayout") == "1":
        raise AutoosdError("the watchdog cannot be stopped to reload its core", CORE_HINT)
    # A timer that the firmware left running pins its driver. The magic close stops it.
    device.node.write_bytes(b"V")
    for arguments in (["-r", module, "watchdog"], ["watchdog", "stop_on_reboot=0"], [module]):
        process.run(["modprobe", *arguments], hint=CORE_HINT)
    if _core_stops_timer():
        raise AutoosdError("the watchdog core could not be reloaded", CORE_HINT)


def _arm(recipe: Recipe, terms: Lease) -> None:
    """From here on, only a reset ends the guard's work."""
    if not current_lease():
        if systemd.holds_watchdog():
            systemd.release_watchdog()
        if recipe.leave_running and _core_stops_timer():
            _reload_core(find_device(recipe.device), recipe.module)
    if recipe.lock:
        # The driver sets the chip's lock when the device is next opened.
        (find_device(recipe.device).sysfs / "nowayout").write_text("1")
    terms.write()
    systemd.systemctl("start", systemd.GUARD_UNIT)
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while held_since() is None:
        if time.monotonic() > deadline:
            raise AutoosdError(
                "the guard did not start the watchdog", f"see `journalctl -u {systemd.GUARD_UNIT}`"
            )
        time.sleep(0.5)


def guarded_jump(
    target: Kernel, stock_cmdline: str, parameters: Sequence[str], recipe: Recipe
) -> None:
    """The only way into another kernel. Raises KernelError if that does not load."""
    terms = Lease(recipe.device, recipe.timeout, 0)
    extra = [*parameters, *jump.RECOVERY_PARAMETERS, *recipe.boot_parameters()]
    line = cmdline.extend(stock_cmdline, [*extra, terms.boot_parameter], this_arch().cmdline_limit)
    jump.load(target, line)
    try:
        # One timeout for an orderly shutdown.
        _arm(recipe, replace(terms, deadline=kernel.uptime() + recipe.timeout))
        jump.jump()
    except (AutoosdError, OSError):
        home.unload()
        raise


def held_since() -> float | None:
    """The uptime at which the guard took the watchdog, if it has and the timer runs."""
    held, since = current_lease(), files.read_attribute(lease.HELD_SINCE)
    running = held and any(device.name == held.device and device.active for device in devices())
    return float(since) if since and running else None


def set_deadline(seconds: float) -> None:
    """Let this boot last that much longer, if it is a guarded one and has yet to prove itself."""
    if (held := current_lease()) and held.deadline != lease.FOR_GOOD:
        replace(held, deadline=kernel.uptime() + seconds).write()


def end_lease_after(pid: int) -> None:
    """Once that process has ended, unless the lease was renewed. Needs no file of autoosd's."""
    held = current_lease()
    if held and held.deadline != lease.FOR_GOOD and pid > 0:
        lapsed = lease.PATH.with_name("lapsed")
        replace(held, deadline=0).write(lapsed)
        script = 'tail --pid="$0" -f /dev/null; sleep 5; grep -qxF "$1" "$2" && mv "$3" "$2"'
        facts: process.Argv = [str(pid), lease.PATH.read_text().strip(), lease.PATH, lapsed]
        unit = [
            "--quiet",
            "--collect",
            "--description=End a kernel trial after the package manager",
        ]
        # systemd would expand a single dollar sign itself.
        process.run(
            ["systemd-run", *unit, "sh", "-c", script.replace("$", "$$"), *facts], check=False
        )
