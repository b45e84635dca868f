"""The drill: a machine proves that its watchdog resets it, whatever kernel it jumps into.

First the timer must reset the machine with no kexec at all. Then, in jumps into the stock kernel, a
healthy boot must live, and a boot in which nobody feeds the timer must be reset, whether or not the
driver has probed. This is the record and its rules; `trial.drilling` reboots and jumps.
"""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal

from autoosd.host.document import Document
from autoosd.schema import Model
from autoosd.watchdog.deadline import UNFED_TIMEOUTS
from autoosd.watchdog.recipe import ANOTHER_WATCHDOG, BOOTS_IN_A_TIMEOUT, CORE_HINT, Recipe

Stage = Literal["reset", "healthy", "after-probe", "before-probe", "passed", "failed"]
# What each stage tests, in their order.
PURPOSES: dict[Stage, str] = {
    "reset": "the watchdog must reset the machine, before any jump",
    "healthy": "a healthy boot must not be reset",
    "after-probe": "the watchdog must reset a boot that hangs after its driver has loaded",
    "before-probe": "the watchdog must reset a boot that hangs before its driver loads",
}
_NEXT: dict[Stage, Stage] = {
    "healthy": "after-probe",
    "after-probe": "before-probe",
    "before-probe": "passed",
}
_TRIES = 3  # of a stage that ends in a way that a power cut would explain
_MARGIN = 1.25  # on a timeout that is worked out from one boot
_CHECK_FIRMWARE = "allow the watchdog to reset the machine in the firmware's set-up, or add another"
_SEE_JOURNAL = "see `journalctl -t autoosd`"


class Attempt(Model):
    """One reboot or jump of the drill, and what has been seen of it."""

    nonce: str
    origin: str  # the boot ID that the jump started from
    boot_id: str | None = None
    lived: float = 0  # the last uptime that reached the disk; in the reset test, the time waited
    probed: bool = False
    # Of the reset test:
    armed: bool = False
    error: str = ""


class Drill(Model):
    """The stored progress of a drill. Its `note_` methods judge what an attempt has shown."""

    version: Literal[2] = 2
    machine: str  # what it holds for: the stock kernel, the hardware and the settings
    recipes: list[Recipe]  # not yet ruled out; the first is being drilled, or has passed
    could_leave_running: bool = True
    stage: Stage = "reset"
    reset_by: list[str] = []  # the timers that have passed the reset test; see `_timer`
    attempt: Attempt | None = None
    tries: int = 0
    healthy_boot: str | None = None
    # In seconds of uptime, by stage: until the guard fed the timer, or until the reset.
    seconds: dict[str, float] = {}
    failures: list[str] = []
    remedy: str = ""

    @property
    def recipe(self) -> Recipe:
        """The recipe that is being drilled, or has passed."""
        return self.recipes[0]

    @property
    def ended(self) -> bool:
        """Whether a recipe has passed, or all have failed."""
        return self.stage in ("passed", "failed")

    def clears(self, machine: str) -> bool:
        """Whether the drill has passed, with this same stock kernel, hardware and settings."""
        return self.stage == "passed" and self.machine == machine

    def note_reset_test(self) -> None:
        """Judge the reset test, once the machine is back from the reboot that was to run it."""
        assert self.attempt
        attempt, recipe = self.attempt, self.recipe
        if attempt.error:
            self._rule_out_all(lambda r: _timer(r) == _timer(recipe), attempt.error, _SEE_JOURNAL)
        elif attempt.lived:
            cause = f"the armed timer did not reset the machine within {attempt.lived:.0f} s"
            # An unbind may be what stopped it. If it fails with its driver, nothing will help.
            self._rule_out_all(
                lambda r: r.device == recipe.device and (r.unbind or not recipe.unbind),
                cause,
                _CHECK_FIRMWARE,
            )
        elif attempt.armed:
            self.reset_by.append(_timer(recipe))
            self.stage, self.attempt, self.tries = "healthy", None, 0
        else:
            self.retry("the reset test did not run", _SEE_JOURNAL)

    def note_healthy(self, fed_at: float | None, daemon_at: float) -> None:
        """Judge the healthy boot by the uptimes at which the guard fed and the daemon ran."""
        assert self.attempt
        if fed_at is None:
            self.rule_out("the guard found no watchdog after the jump", _CHECK_FIRMWARE)
        elif daemon_at > self.recipe.lease_seconds:  # a boot's first deadline is twice this
            self.give_up(f"a healthy boot takes {daemon_at:.0f} s", _raise_timeout(daemon_at))
        else:
            # The next stages also need the daemon to see the boot before it is reset.
            self._lengthen(max(BOOTS_IN_A_TIMEOUT * fed_at, 2 * daemon_at))
            self.healthy_boot = self.attempt.boot_id
            self._advance(fed_at)

    def note_alive(self, uptime: float, probed: bool) -> None:
        """Record that an unfed boot still runs, and rule the recipe out if it fails its stage."""
        assert self.attempt
        self.attempt.lived = uptime
        self.attempt.probed |= probed
        if probed and self.stage == "before-probe":
            self.rule_out(
                "the driver could not be kept from probing",
                "boot a kernel that has it as a module, or that has CONFIG_KALLSYMS_ALL",
            )
        elif uptime > (UNFED_TIMEOUTS - 1) * self.recipe.timeout:
            moment = self.stage.replace("-", " the ")
            # The reset test has cleared the firmware. An unbind has got past the core.
            untried = not (self.could_leave_running or self.recipe.unbind)
            remedy = CORE_HINT if untried else ANOTHER_WATCHDOG
            self.rule_out(f"no reset within {uptime:.0f} s, {moment}", remedy)

    def note_reset(self) -> None:
        """Judge a reset after a jump: the stage passes only if it did not come too early."""
        assert self.attempt
        recipe, lived, needed = self.recipe, self.attempt.lived, self.seconds.get("healthy", 0)
        timeout = recipe.probe_timeout if self.stage == "after-probe" else recipe.timeout
        if recipe.is_short and self.stage == "before-probe":
            # Nothing can feed the timer, so the reset may well come before the daemon.
            self._advance(lived)
        elif self.stage == "healthy" or not lived:
            self._retry_longer(
                2 * recipe.timeout,
                "the machine was reset before the daemon started",
                "raise watchdog.timeout_seconds, and check that the stock kernel survives a kexec",
            )
        elif lived < 2 * needed:
            least = recipe.timeout * 2 * needed / lived
            cause = f"the timer ran out after {lived:.0f} s, and a boot needs {needed:.0f}"
            self._retry_longer(least * _MARGIN, cause, _raise_timeout(least))
        elif lived < timeout / 2:
            self.retry(
                f"the machine was reset after only {lived:.0f} s of {timeout}",
                "if the chip cannot count further, set watchdog.longest_seconds",
            )
        elif self.stage == "after-probe" and not self.attempt.probed:
            self.retry("the driver did not probe", "see `dmesg` for the driver's messages")
        else:
            self._advance(lived)

    def _advance(self, seconds: float) -> None:
        self.seconds[self.stage] = round(seconds, 1)
        self.stage, self.attempt, self.tries = _NEXT[self.stage], None, 0

    def _lengthen(self, seconds: float) -> None:
        """Raise the timeout to this, as far as the setting and the chip allow."""
        self.recipes[0] = self.recipe.lengthened(seconds, self.recipe.timeout_limit)

    def _retry_longer(self, seconds: float, cause: str, remedy: str) -> None:
        self._lengthen(seconds)
        recipe = self.recipe
        if recipe.longest and recipe.longest <= recipe.timeout:
            remedy = f"{recipe.device} counts only {recipe.longest} s, so {ANOTHER_WATCHDOG}"
        self.retry(cause, remedy)

    def retry(self, cause: str, remedy: str) -> None:
        """Have the stage repeated, or rule the recipe out if it has had all its tries."""
        self.attempt = self.healthy_boot = None
        self.tries += 1
        if self.tries >= _TRIES:
            self.rule_out(cause, remedy)

    def rule_out(self, cause: str, remedy: str) -> None:
        """Drop the present recipe, and go on to the next, if there is one."""
        self._rule_out_all(lambda recipe: False, cause, remedy)

    def give_up(self, cause: str, remedy: str) -> None:
        """Fail the drill, for a cause that no other recipe would cure."""
        self._rule_out_all(lambda recipe: True, cause, remedy)

    def _rule_out_all(self, alike: Callable[[Recipe], bool], cause: str, remedy: str) -> None:
        """Drop the present recipe, and those that would fail alike."""
        self.failures.append(f"{self.recipe}: {cause}")
        self.recipes = [recipe for recipe in self.recipes[1:] if not alike(recipe)]
        if not self.recipes:
            self.stage = "failed"
        else:
            self.stage = "healthy" if _timer(self.recipe) in self.reset_by else "reset"
        self.attempt = self.healthy_boot = None
        self.tries, self.seconds, self.remedy = 0, {}, remedy


def _timer(recipe: Recipe) -> str:
    """Name what a reset test is about: a device, with or without its driver."""
    return f"{recipe.device} {'unbound' if recipe.unbind else 'bound'}"


def _raise_timeout(least: float) -> str:
    return f"raise watchdog.timeout_seconds to {math.ceil(least * _MARGIN)} or more"


def _from_version_1(drill: dict[str, Any]) -> None:
    """Migrate a drill whose recipes had one timeout for everything."""
    recipes = drill.get("recipes")
    for recipe in recipes if isinstance(recipes, list) else ():
        if isinstance(recipe, dict):
            recipe["probe_timeout"] = recipe["lease_seconds"] = recipe.get("timeout")


def stored(state_dir: Path) -> Document[Drill]:
    """Return the file that holds the last drill."""
    return Document(state_dir / "drill.json", Drill, migrations=[_from_version_1])
