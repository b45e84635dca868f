"""Drives one campaign, from wherever it was left to the next reboot."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from autoosd.host.journal import Event, report
from autoosd.knobs.kinds import resets_link
from autoosd.machine.reboot_policy import Blocker
from autoosd.monitor import metrics
from autoosd.settings import Settings
from autoosd.trial import state_machine
from autoosd.trial.board import Board, Running
from autoosd.trial.drilling import Drilling, refusal
from autoosd.trial.interrupt import restore
from autoosd.trial.records import Campaign, Trial
from autoosd.trial.state_machine import Step
from autoosd.trial.steps import Steps
from autoosd.trial.store import Store

if TYPE_CHECKING:
    from autoosd.campaign.searching import BoardSearch

WAIT_SECONDS = 30
_MODEL_WAIT_SECONDS = 300
_REBOOTS = (Step.JUMP, Step.DRILL, Step.REBOOT_TO_STOCK)
_IN_SERVICE = (Step.SEARCH, Step.BUILD, Step.TAKE_TURN, Step.WAIT, Step.REFUSE, Step.EXIT)


@dataclass
class Driver:
    """Asks the state machine for each step, and has it carried out."""

    store: Store
    board: Board
    settings: Settings
    # Only a boot on stock searches, and the others are spared the import of all that it takes.
    make_search: Callable[[], "BoardSearch"]
    _waiting_for: str = ""

    @cached_property
    def _search(self) -> "BoardSearch":
        return self.make_search()

    def run(self) -> None:
        """Take steps until the machine is shutting down, or the campaign is no longer active."""
        self._notice_reset_on_stock()
        while self._step():
            metrics.publish(self.store.directory, self.settings)

    def _notice_reset_on_stock(self) -> None:
        """Count a reset during a build, which may overheat the board again at every boot."""
        campaign = self.store.campaign()
        assert campaign
        if campaign.working_in not in (None, self.board.booter.running().boot_id):
            report(Event.NOTICE, "the machine was reset while it ran the stock kernel")
            campaign.working_in = None
            state_machine.count_reset(campaign, self.settings.campaign)
            self.store.save(campaign)

    def _step(self) -> bool:
        """Take one step, and return whether another follows in this boot."""
        campaign = self.store.campaign()
        assert campaign
        trial, drill = self.store.latest_trial(campaign), self.store.drill.load()
        running = self.board.booter.running()
        step = state_machine.decide(campaign, trial, running, drill)
        if step in _REBOOTS and state_machine.is_trusted(trial, running, drill):
            step = self._follow_reboot_policy(step, running)
        elif step is Step.TAKE_TURN and (blocker := self._turn_blocker(trial)):
            self._say_waiting(f"waiting to start a trial: {blocker.why}")
            step = Step.WAIT
        self._mark(campaign, running, step)
        if step is Step.REBOOT_TO_STOCK:
            report(Event.REBOOTING_TO_STOCK, "rebooting into the stock kernel")
            self.board.booter.reboot_to_stock()
            return False
        if step is Step.EXIT:
            from autoosd.campaign.closing import close  # see make_search

            close(self.store, self.board, self.settings, campaign)
            return False
        if step is Step.DRILL:
            return not Drilling(self.store, self.board, campaign).jump()
        if step is Step.REFUSE:
            assert drill
            raise refusal(drill)
        if step is Step.WATCH_DRILL:
            Drilling(self.store, self.board, campaign).watch()
        elif step is Step.WAIT:
            self.board.booter.extend_deadline(WAIT_SECONDS)
            self.board.booter.sleep(WAIT_SECONDS)
        elif step is Step.FINISH:
            campaign.status = "finished"
            campaign.note = state_machine.reason_to_finish(campaign, running, drill) or ""
            self.store.save(campaign)
        elif step is Step.SEARCH:
            if not self._search.step(campaign):
                self._say_waiting(campaign.note)
                self.board.booter.sleep(_MODEL_WAIT_SECONDS)
        else:
            assert trial
            return self._advance_trial(step, campaign, trial)
        return True

    def _turn_blocker(self, trial: Trial | None) -> Blocker | None:
        """A turn that may take a link down, and end in a reboot, waits as a reboot does."""
        return self.board.policy.blocker(reboots=bool(trial and resets_link(trial.changes)))

    def _follow_reboot_policy(self, step: Step, running: Running) -> Step:
        blocker = self.board.policy.blocker()
        if not blocker and running.on_stock and not self.store.drained:
            self.store.mark_drained(True)
            self.board.policy.drain()
            blocker = self.board.policy.blocker()  # draining takes time
        if not blocker:
            return step
        self._say_waiting(f"waiting to reboot: {blocker.why}")
        return state_machine.yield_to(blocker, running, self.settings.manners.linger_seconds)

    def _say_waiting(self, why: str) -> None:
        if why != self._waiting_for:
            self._waiting_for = why
            report(Event.WAITING, why)

    def _mark(self, campaign: Campaign, running: Running, step: Step) -> None:
        """Put the node back into service for long work, and note the boot in which it is done."""
        if running.on_stock and step in _IN_SERVICE:
            restore(self.store, self.board)
        # Waiting does nothing that could cause a reset, and may last for days.
        working = running.boot_id if step in (Step.SEARCH, Step.BUILD) else None
        if campaign.working_in != working:
            campaign.working_in = working
            self.store.save(campaign)

    def _advance_trial(self, step: Step, campaign: Campaign, trial: Trial) -> bool:
        steps = Steps(
            self.store, self.board, lambda: self._search.builder(), self.settings, campaign, trial
        )
        if step is Step.JUMP:
            return not steps.jump()
        if step is Step.TAKE_TURN:
            return steps.take_turn()
        if step is Step.CANCEL_JUMP:
            return steps.cancel_jump()
        actions = {
            Step.BUILD: steps.build,
            Step.ARRIVE: steps.arrive,
            Step.CHECK: steps.check,
            Step.MEASURE: steps.measure,
            Step.JUDGE: steps.judge,
            Step.RECORD_RESET: steps.record_reset,
        }
        actions[step]()
        return True
