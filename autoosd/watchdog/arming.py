"""Arming the watchdog by a recipe, and jumping under it."""

import re
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from autoosd.errors import AutoosdError
from autoosd.host import cmdline, files, kernel, process, systemd
from autoosd.host.arch import this_arch
from autoosd.kexec import image, jump, reboot
from autoosd.kexec.image import Kernel
from autoosd.settings import Settings
from autoosd.watchdog import binding, choice, deadline, feeder
from autoosd.watchdog.chips import usable_chips
from autoosd.watchdog.deadline import Deadline
from autoosd.watchdog.device import SYSFS, Device, find_device, is_loaded_module, lookup
from autoosd.watchdog.drivers import IPMI
from autoosd.watchdog.recipe import CORE_HINT, Recipe

_CORE = SYSFS / "module/watchdog"
_PATIENCE_SECONDS = 60


def current_deadline() -> Deadline | None:
    """Return the deadline of this boot, or None if it is not a guarded one."""
    return deadline.current(kernel.command_line())


def _core_stops_timer() -> bool:
    return files.read_attribute(_CORE / "parameters/stop_on_reboot") != "0"


def _core_is_built_in() -> bool:
    return _CORE.exists() and not is_loaded_module("watchdog")


def _can_be_taken() -> bool:
    """Whether the program that feeds a running timer will let the guard have it."""
    return bool(
        current_deadline()
        or systemd.holds_watchdog()
        or systemd.is_active(systemd.RUNTIME_GUARD_UNIT)
    )


def possible_recipes(settings: Settings) -> list[Recipe]:
    """Return the recipes that this machine could try, the likeliest first, or raise why not."""
    chips = usable_chips(settings.watchdog.device)
    held = [chip.device for chip in chips if chip.device and chip.device.active]
    if held and not _can_be_taken():
        # The IPMI driver would have to take /dev/watchdog from that program.
        chips = [chip for chip in chips if chip.device not in held and chip.module != IPMI]
        if not chips:
            raise held[0].held_error()
    stock = image.stock_kernel(settings.stock, needed=False)
    facts = choice.Facts(
        version=tuple(map(int, re.findall(r"\d+", kernel.release())[:2])),
        boot_seconds=systemd.early_boot_seconds(),
        can_leave_running=not (_core_stops_timer() and _core_is_built_in()),
        feeder_lacks=feeder.lacks(stock, settings.build.cache_dir),
        ipmi_action=files.read_attribute(SYSFS / "module" / IPMI / "parameters/action"),
    )
    return choice.recipes(chips, facts, settings.watchdog)


def take_device(recipe: Recipe) -> Device:
    """Make the device ready for the guard on stock: load its driver, and have it released."""
    if systemd.touches_watchdog():
        systemd.release_watchdog()
    systemd.systemctl("stop", systemd.RUNTIME_GUARD_UNIT, check=False)
    return binding.ensure_loaded(recipe.device, recipe.module)


def _reload_core(device: Device, module: str) -> None:
    """Reload the watchdog core with `stop_on_reboot=0`, which can be set only at its loading."""
    if device.nowayout:
        raise AutoosdError("the watchdog cannot be stopped to reload its core", CORE_HINT)
    # A timer that the firmware left running pins its driver. The magic close stops it.
    device.node.write_bytes(b"V")
    for arguments in (["-r", module, "watchdog"], ["watchdog", "stop_on_reboot=0"], [module]):
        process.run(["modprobe", *arguments], hint=CORE_HINT)
    if _core_stops_timer():
        raise AutoosdError("the watchdog core could not be reloaded", CORE_HINT)


def _arm(recipe: Recipe) -> None:
    """Start the guard. From here on, only a reset ends its work."""
    if not current_deadline():
        device = take_device(recipe)
        if recipe.leave_running and _core_stops_timer():
            _reload_core(device, recipe.module)
    if recipe.lock:
        # The driver sets the chip's lock when the device is next opened.
        find_device(recipe.device).set_nowayout()
    if recipe.unbind:
        files.write_text(deadline.UNBIND, "")
    Deadline(recipe.device, recipe.chip_timeout, kernel.uptime() + recipe.lease_seconds).write()
    systemd.systemctl("start", systemd.GUARD_UNIT)
    give_up_at = time.monotonic() + _PATIENCE_SECONDS
    while held_since() is None:
        if time.monotonic() > give_up_at:
            raise AutoosdError(
                "the guard did not start the watchdog", f"see `journalctl -u {systemd.GUARD_UNIT}`"
            )
        time.sleep(0.5)


def boot_parameters(recipe: Recipe, unfed: bool) -> list[str]:
    """Return what tells the next kernel, and the guard in it, to follow the recipe."""
    seconds = deadline.UNFED_TIMEOUTS * recipe.timeout if unfed else 2 * recipe.lease_seconds
    words = [
        *recipe.boot_parameters(),
        *Deadline(recipe.device, recipe.chip_timeout, seconds).boot_parameters(),
        f"{deadline.MODULE_PARAMETER}={recipe.module}",
    ]
    return [*words, feeder.BOOT_PARAMETER] if recipe.feeder else words


def guarded_jump(
    target: Kernel, stock_cmdline: str, parameters: Sequence[str], recipe: Recipe, cache_dir: Path
) -> None:
    """Load a kernel, arm the watchdog, and start the kexec.

    This is the only way into another kernel. Raises KernelError if the kernel does not load.
    """
    unfed = deadline.UNFED_PARAMETER in parameters
    extra = [*parameters, *jump.RECOVERY_PARAMETERS, *boot_parameters(recipe, unfed)]
    line = cmdline.extend(stock_cmdline, extra, this_arch().cmdline_limit)
    if recipe.feeder:
        device = binding.ensure_loaded(recipe.device, recipe.module)
        with feeder.added_to(target, stock_cmdline, recipe, device, cache_dir) as with_feeder:
            jump.load(with_feeder, line)
    else:
        jump.load(target, line)
    try:
        _arm(recipe)
        jump.jump()
    except (AutoosdError, OSError):
        cancel()
        raise


def reboot_by_watchdog() -> None:
    """Start a reboot in which reset_test.py runs, once the services have stopped."""
    systemd.systemctl("start", systemd.RESET_TEST_UNIT)
    reboot.reboot_through_firmware()


def cancel() -> None:
    """Undo the preparations for a jump or a reset test that has not begun."""
    reboot.unload()
    deadline.UNBIND.unlink(missing_ok=True)
    systemd.systemctl("stop", systemd.RESET_TEST_UNIT, check=False)


def held_since() -> float | None:
    """Return the uptime at which the guard took the watchdog, if it has and the timer runs."""
    held, since = current_deadline(), files.read_attribute(deadline.HELD_SINCE)
    device = held and lookup(held.device)
    return float(since) if since and device and (device.active or device.is_ipmi) else None


def set_deadline(seconds: float, released: bool = False) -> None:
    """Move the deadline to that many seconds from now, unless there is none or it was lifted.

    With `released`, the guard reports its reboot as planned, and not as a fault.
    """
    if (held := current_deadline()) and held.uptime != deadline.NEVER:
        if released:
            files.write_text(deadline.RELEASED, "")
        else:
            deadline.RELEASED.unlink(missing_ok=True)
        replace(held, uptime=kernel.uptime() + seconds).write()


def expire_deadline_after(pid: int) -> None:
    """Make the deadline expire once that process has ended, unless it was moved meanwhile.

    The transient unit that does so needs no file of autoosd's.
    """
    held = current_deadline()
    if held and held.uptime != deadline.NEVER and pid > 0:
        lapsed = deadline.PATH.with_name("lapsed")
        replace(held, uptime=0).write(lapsed)
        script = 'tail --pid="$0" -f /dev/null; sleep 5; grep -qxF "$1" "$2" && mv "$3" "$2"'
        facts: process.Argv = [str(pid), deadline.PATH.read_text().strip(), deadline.PATH, lapsed]
        unit = [
            "--quiet",
            "--collect",
            "--description=End a kernel trial after the package manager",
        ]
        # systemd would expand a single dollar sign itself.
        process.run(
            ["systemd-run", *unit, "sh", "-c", script.replace("$", "$$"), *facts], check=False
        )
