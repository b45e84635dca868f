"""Joins the search to the trials: one campaign, from wherever it was left to the next reboot."""

import time
from collections.abc import Callable
from dataclasses import dataclass

from autoosd.agent.advisor import Advisor, Replay
from autoosd.build.builder import Builder
from autoosd.host import cmdline
from autoosd.host.journal import Event, report
from autoosd.kconfig.config import Config
from autoosd.promotion import record as promotions
from autoosd.search.champion import champion, surviving
from autoosd.search.proposal import propose
from autoosd.settings import Settings
from autoosd.trial import machine
from autoosd.trial.board import Board
from autoosd.trial.drilling import Drilling, refusal
from autoosd.trial.interrupt import leave
from autoosd.trial.machine import Running, Step
from autoosd.trial.records import Campaign, Trial
from autoosd.trial.steps import Steps
from autoosd.trial.store import Store

WAIT_SECONDS = 30
_REBOOTS = (Step.JUMP, Step.DRILL, Step.GO_HOME)
_IN_SERVICE = (Step.PROPOSE, Step.BUILD, Step.WAIT, Step.REFUSE, Step.EXIT)


@dataclass
class Driver:
    store: Store
    board: Board
    settings: Settings
    # Made on demand: most boots only measure, and need none of these.
    builder: Callable[[], Builder]
    advisor: Callable[[], Advisor]
    stock_config: Callable[[], Config]
    _waiting_for: str = ""

    def run(self) -> None:
        """Return when the machine is shutting down, or the campaign is no longer active."""
        self._notice_reset_at_home()
        while self._step():
            pass

    def _notice_reset_at_home(self) -> None:
        """A build that overheats the board would otherwise start again at every boot."""
        campaign = self.store.campaign()
        assert campaign
        if campaign.working_in not in (None, self.board.running().boot_id):
            report(Event.NOTICE, "the machine was reset while it ran the stock kernel")
            campaign.working_in = None
            machine.count_reset(campaign, self.settings.campaign)
            self.store.save(campaign)

    def _step(self) -> bool:
        campaign = self.store.campaign()
        assert campaign
        trials, drill = self.store.trials(campaign), self.store.drill.load()
        running = self.board.running()
        facts = (campaign, trials, running, self.settings.campaign, drill)
        step = machine.decide(*facts)
        if step in _REBOOTS and machine.is_trusted(trials, running, drill):
            step = self._mind_manners(step, running)
        self._mark(campaign, running, step)
        if step is Step.GO_HOME:
            report(Event.GOING_HOME, "rebooting into the stock kernel")
            self.board.go_home()
            return False
        if step is Step.EXIT:
            self._exit(campaign, trials)
            return False
        if step is Step.DRILL:
            return not Drilling(self.store, self.board, campaign).jump()
        if step is Step.REFUSE:
            assert drill
            raise refusal(drill)
        if step is Step.WATCH_DRILL:
            Drilling(self.store, self.board, campaign).watch()
        elif step is Step.WAIT:
            self.board.claim(WAIT_SECONDS)
            self.board.sleep(WAIT_SECONDS)
        elif step is Step.FINISH:
            campaign.status, campaign.note = "finished", machine.reason_to_finish(*facts) or ""
            self.store.save(campaign)
        elif step is Step.PROPOSE:
            self._propose(campaign, trials)
        elif step is Step.START:
            self._start(campaign, trials)
        else:
            return self._advance_trial(step, campaign, trials)
        return True

    def _mind_manners(self, step: Step, running: Running) -> Step:
        obstacle = self.board.obstacle()
        if not obstacle and running.at_home and not self.store.drained:
            self.store.mark_drained(True)
            self.board.drain()
            obstacle = self.board.obstacle()  # draining takes time
        if not obstacle:
            return step
        if obstacle.why != self._waiting_for:
            self._waiting_for = obstacle.why
            report(Event.WAITING, f"no jump for now: {obstacle.why}")
        return machine.yield_to(obstacle, running, self.settings.manners.linger_seconds)

    def _mark(self, campaign: Campaign, running: Running, step: Step) -> None:
        """Put the node back into service for long work, and note whether a reset would be news."""
        if running.at_home and self.store.drained and step in _IN_SERVICE:
            self.board.restore()
            self.store.mark_drained(False)
        # Waiting does nothing that could cause a reset, and may last for days.
        working = running.boot_id if step in (Step.PROPOSE, Step.BUILD) else None
        if campaign.working_in != working:
            campaign.working_in = working
            self.store.save(campaign)

    def _advance_trial(self, step: Step, campaign: Campaign, trials: list[Trial]) -> bool:
        trial = machine.current_trial(trials)
        assert trial
        steps = Steps(self.store, self.board, self.builder, self.settings, campaign, trial)
        if step is Step.JUMP:
            return not steps.jump()
        {
            Step.BUILD: steps.build,
            Step.ARRIVE: steps.arrive,
            Step.CHECK: steps.check,
            Step.MEASURE: steps.measure,
            Step.JUDGE: steps.judge,
            Step.CANCEL_JUMP: steps.cancel_jump,
            Step.RECORD_RESET: steps.record_reset,
        }[step]()
        return True

    def _propose(self, campaign: Campaign, trials: list[Trial]) -> None:
        """Queue one round: boot parameters first, because they need no build."""
        started = time.monotonic()
        advisor = Replay(campaign.given) if campaign.purpose == "reprove" else self.advisor()
        report(Event.PROPOSING, f"asking the {advisor.name} what to try", advisor=advisor.name)
        room = self.settings.campaign.trials - len(trials)
        best = champion(trials)
        base = (best.config if best else None) or campaign.baseline
        tried = [change for trial in trials for change in trial.changes]
        proposal = propose(
            advisor,
            self.store.config(base) if base else self.stock_config(),
            self.builder() if campaign.baseline else None,
            objective=campaign.objective,
            seed=self.settings.campaign.seed + campaign.rounds,
            pins=self.settings.build.keep,
            in_use=campaign.keep,
            stock_parameters=cmdline.parameters(campaign.cmdline),
            tried={c.setting for c in [*tried, *(other.change for other in campaign.refused)]},
        )
        groups = [proposal.parameters, proposal.symbols]
        if campaign.purpose == "reprove":
            groups = [[*proposal.parameters, *proposal.symbols]]
        queued = [
            Trial(campaign=campaign.id, advisor=advisor.name, changes=changes)
            for changes in groups
            if changes
        ][:room]
        for trial in queued:
            trial.spend("propose", (time.monotonic() - started) / len(queued))
            if campaign.baseline and trial.changes[-1].kind == "kconfig":
                trial.config = self.store.save_config(proposal.config)
                self.builder().submit(self.store.config(campaign.baseline))
                self.builder().submit(proposal.config)
        campaign.advisor = advisor.name
        campaign.refused += proposal.refused
        campaign.rounds += 1
        campaign.barren_rounds = 0 if queued else campaign.barren_rounds + 1
        self.store.save(campaign, *queued)

    def _start(self, campaign: Campaign, trials: list[Trial]) -> None:
        """Put the trial's changes on top of the champion's."""
        trial, best = machine.current_trial(trials), champion(trials)
        assert trial
        self._tidy(trials, keep_baseline=True)
        if best:
            trial.config = trial.config or best.config
            config = self.store.config(trial.config) if trial.config else {}
            trial.changes = [*surviving(best.changes, trial.changes, config), *trial.changes]
        trial.baseline = campaign.baseline if trial.config else None
        trial.phase = "building"
        self.store.save(trial)

    def _tidy(self, trials: list[Trial], keep_baseline: bool) -> None:
        best = champion(trials)
        keep = [best.kernels["candidate"]] if best else []
        if (promotion := promotions.stored(self.store.directory).load()) and not promotion.dropped:
            keep.append(promotion.kernel)
        if keep_baseline:
            keep += [trial.kernels["baseline"] for trial in trials if "baseline" in trial.kernels]
        self.board.remove_kernels_but(keep)

    def _promote(self, campaign: Campaign, best: Trial) -> None:
        assert best.against_stock
        document = promotions.stored(self.store.directory)
        with promotions.lock(self.store.directory):
            old = document.load()
            rival = old and not old.dropped and old.stock == campaign.stock_identity
            if not (old and rival) or (best.against_stock.low or 0) > old.ratio:
                document.save(promotions.of_trial(campaign, best, self.board.prepare()))
                report(Event.CHAMPION, f"trial {best.id} is promoted, from the next boot on")

    def _exit(self, campaign: Campaign, trials: list[Trial]) -> None:
        best = champion(trials)
        if best and campaign.status == "finished" and self.settings.champion.automatic:
            self._promote(campaign, best)
        if campaign.ended and campaign.purpose != "drill":
            self._tidy(trials, keep_baseline=False)
        result = f"trial {best.id} is champion, {best.against_stock}" if best else "no champion"
        leave(self.store, campaign, campaign.status, campaign.note)
        report(
            Event.CAMPAIGN_ENDED,
            f"campaign {campaign.id} {campaign.status}: {campaign.note}; {result}",
            status=campaign.status,
        )
