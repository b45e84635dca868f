"""Checks of the watchdog, and of the last drill."""

from dataclasses import dataclass

from autoosd.settings import Settings
from autoosd.trial.drilling import refusal
from autoosd.trial.this_machine import machine_identity, running
from autoosd.watchdog import arming
from autoosd.watchdog.drill import Drill


@dataclass
class WatchdogChecks:
    """The checks for guarding a jump. Each returns what it found, or raises what is wrong."""

    settings: Settings
    last_drill: Drill | None

    def watchdog(self) -> str:
        """Check that some recipe could keep a watchdog running across a kexec."""
        recipes = arming.possible_recipes(self.settings)
        drivers = " or ".join(dict.fromkeys(recipe.module for recipe in recipes))
        return f"{drivers} may be able to reset a kernel that hangs; the drill tests that"

    def drill(self) -> str:
        """Check that this machine has not failed the drill. One still to be run is no failure."""
        drill = self.last_drill
        outdated = drill and running().on_stock and drill.machine != machine_identity(self.settings)
        if not drill or not drill.ended or outdated:
            return "not run yet; the first campaign starts with it, or run `autoosctl drill`"
        if drill.stage == "failed":
            raise refusal(drill)
        return f"passed by {drill.recipe}"
