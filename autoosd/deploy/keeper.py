"""What happens to a promoted champion in each boot, from the jump to the shutdown."""

import secrets
from contextlib import AbstractContextManager
from dataclasses import dataclass

from autoosd import notices
from autoosd.deploy import record
from autoosd.deploy.record import Promotion
from autoosd.errors import KernelError
from autoosd.host.journal import Event, report
from autoosd.kexec.reboot import CHAMPION_PARAMETER, NONCE_PARAMETER
from autoosd.knobs.constraints import Constraints
from autoosd.machine import health_check
from autoosd.settings import Settings
from autoosd.trial.board import Board, Running
from autoosd.trial.store import Store


@dataclass
class Keeper:
    """Enters, checks and drops the promoted champion."""

    store: Store
    board: Board
    settings: Settings

    def _changing(self) -> AbstractContextManager[Promotion | None]:
        return record.changing(self.store.directory)

    def enter(self, stock_cmdline: str) -> None:
        """Jump into the promoted champion early in a boot on stock, or drop it if it is unfit.

        Whatever goes wrong here, the boot goes on with stock.
        """
        running, drill = self.board.booter.running(), self.store.drill.load()
        if not running.on_stock:
            return
        with self._changing() as promotion:
            if not promotion or promotion.dropped or self._drop_if_outdated(promotion, running):
                return
            drilled = bool(drill and drill.clears(running.machine))
            constraints = self._note_constraints(stock_cmdline, running.release)
            if why := promotion.reason_to_drop(drilled, self.settings, constraints):
                self._drop(promotion, why)
                return
            promotion.failures += 1
            promotion.nonce = None if promotion.live else secrets.token_hex(8)
            promotion.healthy_boot, promotion.unchecked, promotion.due_in = None, True, None
        report(Event.CHAMPION, f"entering the champion of trial {promotion.trial}")
        if promotion.live:
            self.board.values.expect_champion()
            return
        assert drill
        parameters = [
            *promotion.launch.parameters,
            f"{CHAMPION_PARAMETER}={promotion.trial}",
            f"{NONCE_PARAMETER}={promotion.nonce}",
        ]
        try:
            self.board.booter.jump(promotion.kernel, stock_cmdline, parameters, drill.recipe)
        except KernelError as error:
            with self._changing() as promotion:
                if promotion:
                    self._drop(promotion, f"it does not load: {error.cause}; {record.PROVE_AGAIN}")

    def enter_now(self, stock_cmdline: str) -> list[str]:
        """Set the champion's runtime values on the running stock kernel. Returns what went wrong.

        One that has nothing else is then running, as if this boot had entered it.
        """
        self.deactivate()
        if not (promotion := record.stored(self.store.directory).load()):
            return []
        with self.board.values.guard_values():
            if not promotion.live:
                failures = self._set_values_and_check(promotion)
                (self.board.values.restore_values if failures else self.board.values.keep_values)()
                return failures
            self.enter(stock_cmdline)
            promotion = record.stored(self.store.directory).load()
            if promotion and promotion.dropped:
                return [promotion.dropped]
            if self.confirm():
                self.board.values.start_champion_unit()
                return []
        promotion = record.stored(self.store.directory).load()
        return [promotion.health_failure if promotion else "it was rolled back"]

    def notice_update(self) -> None:
        """Drop the champion if the stock kernel that runs is another than it was proved on."""
        running = self.board.booter.running()
        with self._changing() as promotion:
            if promotion and not promotion.dropped and running.stock != promotion.stock:
                self._drop_if_outdated(promotion, running)

    def _drop_if_outdated(self, promotion: Promotion, running: Running) -> bool:
        if running.stock != promotion.stock:
            why = record.STOCK_UPDATED
        elif lacking := self.board.kernels.lacking(promotion.kernel, running.release):
            why = f"its kernel lacks {', '.join(lacking)}"
        else:
            return False
        # A kernel that lacked something from the start would be built and dropped for ever.
        promotion.outdated = running.stock != promotion.stock or bool(promotion.healthy_boot)
        if promotion.outdated and promotion.follows(self.settings):
            promotion.dropped, promotion.unchecked = why, False
            report(Event.CHAMPION_DROPPED, _dropped(promotion))  # the carry's end gets a notice
        else:
            self._drop(promotion, f"{why}; {record.PROVE_AGAIN}")
        return True

    def _note_constraints(self, stock_cmdline: str, stock_release: str) -> Constraints:
        constraints = self.board.facts.constraints(stock_cmdline, stock_release)
        self.store.note(constraints)
        return constraints

    def review(self, running_cmdline: str) -> None:
        """Drop the running champion if new software or a new setting has come to rule it out."""
        promotion = record.stored(self.store.directory).load()
        if not promotion or promotion.dropped:
            return
        constraints = self._note_constraints(
            promotion.stock_cmdline(running_cmdline), promotion.tuning.measured_on
        )
        if why := promotion.objection(self.settings, constraints):
            with self._changing() as latest:
                if latest and latest.trial == promotion.trial:
                    self._drop(latest, f"{why.cause}; it runs until the next reboot; {why.hint}")

    def _drop(self, promotion: Promotion, why: str) -> None:
        promotion.dropped, promotion.unchecked = why, False
        notices.post(self.store.directory, "attention", _dropped(promotion))
        report(Event.CHAMPION_DROPPED, _dropped(promotion))

    def confirm(self) -> bool:
        """Set the champion's runtime values, check its health, and return whether it may stay.

        If it may not, the machine returns to stock.
        """
        running, promotion = self.board.booter.running(), record.stored(self.store.directory).load()
        if promotion and promotion.healthy_boot == running.boot_id:
            return True
        failures = ["this boot was not entered from stock"]
        if promotion and promotion.nonce == running.nonce and not promotion.healthy_boot:
            failures = self._set_values_and_check(promotion)
        with self._changing() as latest:
            if latest and promotion and latest.trial == promotion.trial:
                latest.health_failure, latest.unchecked = "; ".join(failures[:3]), False
                latest.healthy_boot = None if failures else running.boot_id
        if failures:
            report(Event.BOOT_LOST, f"the champion is not healthy: {failures[0]}")
            if running.on_stock:
                self.board.values.restore_values()
            else:
                self.board.booter.reboot_to_stock()
        else:
            self.board.values.keep_values()
            report(Event.CHAMPION, "the champion is running, and is healthy")
        return not failures

    def _set_values_and_check(self, promotion: Promotion) -> list[str]:
        seconds = health_check.longest_seconds(self.settings.health)
        self.board.booter.extend_deadline(seconds)
        try:
            inert = self.board.values.set_values(promotion.launch.values, 2 * seconds)
        except KernelError as error:
            return [error.cause]
        for change in inert:  # no failure: a disk may have been taken out
            report(Event.NOTICE, f"the champion's {change.setting} has no effect in this boot")
        return self.board.health.health_failures(promotion.needs)

    def deactivate(self) -> None:
        """Put stock's runtime values back, so that a campaign measures against those."""
        with self._changing() as promotion:
            if promotion:
                if promotion.healthy_boot == self.board.booter.running().boot_id:
                    promotion.failures = 0
                promotion.healthy_boot = None
        self.board.values.restore_values()

    def clear_failures(self, this_boot_too: bool) -> None:
        """Clear a healthy champion's earlier failures, and at a clean end this boot's too."""
        with self._changing() as promotion:
            if promotion and promotion.healthy_boot == self.board.booter.running().boot_id:
                promotion.failures = 0 if this_boot_too else 1


def _dropped(promotion: Promotion) -> str:
    return f"the champion of trial {promotion.trial} is dropped: {promotion.dropped}"
