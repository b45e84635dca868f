"""Chooses the recipes that are worth a drill, from the drivers' table and this machine."""

from collections.abc import Sequence
from dataclasses import dataclass

from autoosd.errors import AutoosdError
from autoosd.host import process
from autoosd.settings import Means, WatchdogSettings
from autoosd.watchdog.chips import Chip
from autoosd.watchdog.drivers import IPMI
from autoosd.watchdog.recipe import ANOTHER_WATCHDOG, BOOTS_IN_A_TIMEOUT, CORE_HINT, Recipe

_LEAST_TIMEOUT = 30


@dataclass(frozen=True)
class Facts:
    """What the choice of recipes depends on, besides the chips and the settings."""

    version: tuple[int, ...]  # of the running kernel
    boot_seconds: float  # from the kernel's start until the guard would run; 0 if unknown
    can_leave_running: bool  # the core has stop_on_reboot=0, or can be reloaded with it
    feeder_lacks: str | None  # what an early feeder lacks here
    ipmi_action: str | None = None  # of a driver that is loaded already


def recipes(chips: Sequence[Chip], facts: Facts, settings: WatchdogSettings) -> list[Recipe]:
    """Return the recipes for these chips, the likeliest first, or raise why there is none."""
    found, refusals = [], []
    for chip in chips:
        try:
            found += _for_chip(chip, facts, settings)
        except AutoosdError as refusal:
            refusals.append(refusal)
    if not found:
        raise refusals[0]
    return found


def _for_chip(chip: Chip, facts: Facts, settings: WatchdogSettings) -> list[Recipe]:
    if chip.module == IPMI and facts.ipmi_action not in (None, "reset", "power_cycle"):
        raise AutoosdError(
            f"the IPMI watchdog's action is {facts.ipmi_action}",
            "give ipmi_watchdog the option action=reset",
        )
    base = _base(chip, facts, settings)
    if settings.means:
        return [_with(base, settings.means)]
    ways = _known_ways(chip, facts) if chip.driver else _unknown_ways(chip, facts)
    found = [_with(base, means) for means in ways]
    return _for_short_counter(found, chip, facts) if base.is_short else found


def _base(chip: Chip, facts: Facts, settings: WatchdogSettings) -> Recipe:
    driver, limit = chip.driver, settings.timeout_seconds
    least = Recipe(
        device=chip.name,
        module=chip.module,
        timeout=max(_LEAST_TIMEOUT, driver.shortest if driver else 0),
        probe_timeout=_LEAST_TIMEOUT,
        longest=min(filter(None, (chip.longest, settings.longest_seconds)), default=None),
        lease_seconds=limit,
        timeout_parameter=driver.timeout_parameter if driver else _timeout_parameter(chip.module),
        parameters=list(driver.parameters) if driver else [],
        clocked=chip.has_property("clocks"),
    )
    return least.lengthened(BOOTS_IN_A_TIMEOUT * (facts.boot_seconds or limit), limit)


def _timeout_parameter(module: str) -> str:
    declared = process.run(["modinfo", "--field=parmtype", module], check=False).split()
    return "timeout" if any(line.startswith("timeout:") for line in declared) else "heartbeat"


def _with(base: Recipe, means: Sequence[Means]) -> Recipe:
    return base.but(
        lock="nowayout" in means,
        leave_running="stop_on_reboot=0" in means,
        unbind="unbind" in means,
        late="late hand-over" in means,
        feeder="early feeder" in means,
    )


def _known_ways(chip: Chip, facts: Facts) -> list[list[Means]]:
    assert chip.driver
    ways = _means_to_keep_running(chip, facts)
    if chip.driver.at_probe == "stopped":
        ways = [] if chip.built_in else [[*means, "late hand-over"] for means in ways]
    if chip.driver.lock:
        ways.insert(0, ["nowayout"])  # nothing can stop the timer then
    if not ways:
        raise AutoosdError(
            f"{chip.module} stops its timer when it probes, and is built into this kernel",
            "boot a kernel that has it as a module",
        )
    return ways


def _means_to_keep_running(chip: Chip, facts: Facts) -> list[list[Means]]:
    """Return the means by which the timer outlives the old kernel."""
    driver = chip.driver
    assert driver
    stopped_by = set(driver.stopped_by)
    needs = driver.notifier_needs
    if facts.version < driver.notifier_since or (needs and not chip.has_property(needs)):
        stopped_by.discard("notifier")
    if not stopped_by & {"notifier", "shutdown"}:
        # Without nowayout, some of these stop at any close of the device.
        return [[]] if chip.module == IPMI else [["nowayout"]]
    ways: list[list[Means]] = []
    if driver.bus_device and "removal" not in stopped_by:
        ways.append(["unbind"])
    if facts.can_leave_running and "shutdown" not in stopped_by:
        ways.append(["stop_on_reboot=0"])
    if not ways and "shutdown" in stopped_by:
        raise AutoosdError(f"{chip.module} stops its timer at every kexec", ANOTHER_WATCHDOG)
    if not ways:
        raise AutoosdError(f"this kernel would stop {chip.module}'s timer at the jump", CORE_HINT)
    return ways


def _unknown_ways(chip: Chip, facts: Facts) -> list[list[Means]]:
    ways: list[list[Means]] = []
    if chip.bus_device:
        ways += [["unbind"]] if chip.built_in else [["unbind"], ["unbind", "late hand-over"]]
    if facts.can_leave_running:
        return [*ways, ["stop_on_reboot=0"], ["nowayout"], ["nowayout", "stop_on_reboot=0"]]
    return [*ways, ["nowayout"]]


def _for_short_counter(found: list[Recipe], chip: Chip, facts: Facts) -> list[Recipe]:
    """Adapt recipes whose timeout is more than the chip can count."""
    longest = found[0].chip_timeout
    adapted = []
    if longest >= 2 * facts.boot_seconds:
        probe_timeout = min(found[0].probe_timeout, longest)
        adapted += [recipe.but(timeout=longest, probe_timeout=probe_timeout) for recipe in found]
    if not facts.feeder_lacks:
        # The feeder loads the driver and opens it at once, as a late hand-over would.
        adapted += [recipe.but(feeder=True, late=False) for recipe in found]
    elif chip.built_in and (not chip.driver or chip.driver.at_probe == "adopted"):
        adapted += found  # the core feeds the timer from the probe on
    if not adapted:
        raise AutoosdError(
            f"{chip.name} counts only {longest} s, a boot needs {facts.boot_seconds:.0f}, "
            f"and an early feeder needs {facts.feeder_lacks}",
            f"provide that, or boot a kernel that has {chip.module} built in",
        )
    return adapted
