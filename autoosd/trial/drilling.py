"""The steps of the drill. As in a trial, each commits before the side effect that follows."""

import secrets
from dataclasses import dataclass

from autoosd.errors import AutoosdError, KernelError
from autoosd.host.journal import Event, report
from autoosd.kexec.reboot import NONCE_PARAMETER
from autoosd.trial.board import Board
from autoosd.trial.records import Campaign
from autoosd.trial.store import Store
from autoosd.watchdog.deadline import UNFED_PARAMETER
from autoosd.watchdog.drill import PURPOSES, Attempt, Drill


@dataclass
class Drilling:
    """Takes the drill one step further."""

    store: Store
    board: Board
    campaign: Campaign

    def jump(self) -> bool:
        """Begin the next stage. Returns whether the machine is on its way."""
        running, drill = self.board.booter.running(), self.store.drill.load()
        if not drill or (running.on_stock and drill.machine != running.machine):
            drill = Drill(machine=running.machine, recipes=self.board.watchdog.recipes())
            drill.could_leave_running = any(recipe.leave_running for recipe in drill.recipes)
        drill.attempt = Attempt(nonce=secrets.token_hex(8), origin=running.boot_id)
        self.store.drill.save(drill)
        report(Event.DRILL, f"drill of {drill.recipe}: {PURPOSES[drill.stage]}", stage=drill.stage)
        if drill.stage == "reset":
            self.board.watchdog.test_reset()
            return True
        parameters = [f"autoosd.drill={drill.stage}", f"{NONCE_PARAMETER}={drill.attempt.nonce}"]
        if drill.stage != "healthy":
            parameters.append(UNFED_PARAMETER)
        if drill.stage == "before-probe":
            parameters += self.board.watchdog.without_driver(drill.recipe)
        try:
            self.board.booter.jump(
                self.campaign.setup.stock, self.campaign.setup.cmdline, parameters, drill.recipe
            )
        except KernelError as error:
            drill.give_up(f"the stock kernel does not load: {error.cause}", error.hint)
            self.store.drill.save(drill)
            return False
        return True

    def watch(self) -> None:
        """Note what has become of the stage that is under way."""
        running, drill = self.board.booter.running(), self.store.drill.load()
        assert drill
        assert drill.attempt
        attempt, ruled_out = drill.attempt, len(drill.failures)
        if running.boot_id == attempt.origin:
            self.board.booter.cancel_jump()
            drill.retry("the jump did not happen", "see `journalctl -u autoosd`")
        elif drill.stage == "reset":
            drill.note_reset_test()
        elif running.nonce != attempt.nonce or attempt.boot_id not in (None, running.boot_id):
            if attempt.boot_id and self.board.logs.missed_deadline(attempt.boot_id):
                drill.retry(
                    "the daemon died, and the guard rebooted", "see `journalctl -u autoosd`"
                )
            else:
                drill.note_reset()
        else:
            attempt.boot_id = running.boot_id
            if drill.stage == "healthy":
                drill.note_healthy(self.board.watchdog.fed_since(), running.uptime)
            else:
                drill.note_alive(running.uptime, self.board.watchdog.has_watchdog(drill.recipe))
        self.store.drill.save(drill)
        for failure in drill.failures[ruled_out:]:
            report(Event.NOTICE, f"drill of {failure}")
        if drill.stage == "passed":
            report(Event.DRILL, f"the drill has passed: {drill.recipe}", stage=drill.stage)
        elif drill.attempt:
            self.board.booter.sleep(drill.recipe.timeout / 30)


def refusal(drill: Drill) -> AutoosdError:
    """Return the error that a failed drill ends its campaign with."""
    failures = "; ".join(drill.failures[-3:])
    return AutoosdError(f"the drill failed: {failures}", f"{drill.remedy}, then drill again")
