"""The drill: a machine proves its way home, by jumping only into its stock kernel.

Under a good recipe a healthy boot lives, and a boot in which nobody feeds the timer is reset,
whether or not the driver has probed. This is the record and its rules; `trial.drilling` jumps.
"""

import math
from typing import Literal

from autoosd.schema import Model
from autoosd.watchdog.lease import UNFED_TIMEOUTS
from autoosd.watchdog.recipe import CORE_HINT, Recipe

Stage = Literal["healthy", "after-probe", "before-probe", "passed", "failed"]
_NEXT: dict[Stage, Stage] = {
    "healthy": "after-probe",
    "after-probe": "before-probe",
    "before-probe": "passed",
}
_TRIES = 3  # of a stage that ends in a way that a power cut would explain
_CHECK_FIRMWARE = "allow the watchdog to reset the machine in the firmware's set-up, or add another"


class Attempt(Model):
    nonce: str
    origin: str  # the boot ID that the jump started from
    boot_id: str | None = None
    lived: float = 0  # the last uptime that reached the disk
    probed: bool = False


class Drill(Model):
    version: Literal[1] = 1
    machine: str  # what it holds for: the stock kernel, the hardware and the settings
    recipes: list[Recipe]  # not yet ruled out; the first is being drilled, or has passed
    could_leave_running: bool = True
    stage: Stage = "healthy"
    attempt: Attempt | None = None
    tries: int = 0
    healthy_boot: str | None = None
    # In seconds of uptime, by stage: until the guard fed the timer, or until the reset.
    seconds: dict[str, float] = {}
    failures: list[str] = []
    remedy: str = ""

    @property
    def recipe(self) -> Recipe:
        return self.recipes[0]

    @property
    def ended(self) -> bool:
        return self.stage in ("passed", "failed")

    def clears(self, machine: str) -> bool:
        return self.stage == "passed" and self.machine == machine

    def note_healthy(self, fed_at: float | None, daemon_at: float) -> None:
        assert self.attempt
        if fed_at is None:
            self.rule_out("the guard found no watchdog after the jump", _CHECK_FIRMWARE)
        elif daemon_at > self.recipe.timeout:  # the first lease lasts for two timeouts
            self.give_up(f"a healthy boot takes {daemon_at:.0f} s", _raise_timeout(daemon_at))
        else:
            self.healthy_boot = self.attempt.boot_id
            self._advance(fed_at)

    def note_alive(self, uptime: float, probed: bool) -> None:
        """Nobody feeds the timer, and the machine is still running."""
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
            remedy = _CHECK_FIRMWARE if self.could_leave_running else CORE_HINT
            self.rule_out(f"no reset within {uptime:.0f} s, {moment}", remedy)

    def note_reset(self) -> None:
        assert self.attempt
        lived, needed = self.attempt.lived, self.seconds.get("healthy", 0)
        if self.stage == "healthy" or not lived:
            self.retry(
                "the machine was reset before the daemon started",
                "raise watchdog.timeout_seconds, and check that the stock kernel survives a kexec",
            )
        elif lived < 2 * needed:
            cause = f"the timer ran out after {lived:.0f} s, and a boot needs {needed:.0f}"
            self.retry(cause, _raise_timeout(self.recipe.timeout * 2 * needed / lived))
        elif lived < self.recipe.timeout / 2:
            self.retry(
                f"the machine was reset after only {lived:.0f} s of {self.recipe.timeout}",
                "if the chip cannot count further, lower watchdog.timeout_seconds",
            )
        elif self.stage == "after-probe" and not self.attempt.probed:
            self.retry("the driver did not probe", "have the driver loaded at boot")
        else:
            self._advance(lived)

    def _advance(self, seconds: float) -> None:
        self.seconds[self.stage] = round(seconds, 1)
        self.stage, self.attempt, self.tries = _NEXT[self.stage], None, 0

    def retry(self, cause: str, remedy: str) -> None:
        self.attempt = self.healthy_boot = None
        self.tries += 1
        if self.tries >= _TRIES:
            self.rule_out(cause, remedy)

    def rule_out(self, cause: str, remedy: str) -> None:
        self.failures.append(f"{self.recipes.pop(0)}: {cause}")
        self.stage, self.remedy = "healthy" if self.recipes else "failed", remedy
        self.attempt = self.healthy_boot = None
        self.tries, self.seconds = 0, {}

    def give_up(self, cause: str, remedy: str) -> None:
        """No other recipe would do better."""
        del self.recipes[1:]
        self.rule_out(cause, remedy)


def _raise_timeout(least: float) -> str:
    return f"raise watchdog.timeout_seconds to {math.ceil(least * 1.25)} or more"
