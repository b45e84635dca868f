"""Joins the search to the trials: one campaign, from wherever it was left to the next reboot."""

import time
from collections.abc import Callable
from dataclasses import dataclass

from autoosd.agent.advisor import Advisor
from autoosd.build.builder import Builder
from autoosd.host import cmdline
from autoosd.host.journal import Event, report
from autoosd.kconfig.config import Config
from autoosd.search.champion import champion, surviving
from autoosd.search.proposal import propose
from autoosd.settings import Settings
from autoosd.trial import machine
from autoosd.trial.board import Board
from autoosd.trial.interrupt import leave
from autoosd.trial.machine import Step
from autoosd.trial.records import Campaign, Trial
from autoosd.trial.steps import Steps
from autoosd.trial.store import Store


@dataclass
class Driver:
    store: Store
    board: Board
    settings: Settings
    # Made on demand: most boots only measure, and need none of these.
    builder: Callable[[], Builder]
    advisor: Callable[[], Advisor]
    stock_config: Callable[[], Config]

    def run(self) -> None:
        """Return when the machine is shutting down, or the campaign is no longer active."""
        while self._step():
            pass

    def _step(self) -> bool:
        campaign = self.store.campaign()
        assert campaign
        trials = self.store.trials(campaign)
        facts = (campaign, trials, self.board.running(), self.settings.campaign)
        step = machine.decide(*facts)
        if step is Step.GO_HOME:
            report(Event.GOING_HOME, "rebooting into the stock kernel")
            self.board.go_home()
            return False
        if step is Step.EXIT:
            self._exit(campaign, trials)
            return False
        if step is Step.FINISH:
            campaign.status, campaign.note = "finished", machine.reason_to_finish(*facts) or ""
            self.store.save(campaign)
        elif step is Step.PROPOSE:
            self._propose(campaign, trials)
        elif step is Step.START:
            self._start(campaign, trials)
        else:
            return self._advance_trial(step, campaign, trials)
        return True

    def _advance_trial(self, step: Step, campaign: Campaign, trials: list[Trial]) -> bool:
        trial = machine.current_trial(trials)
        assert trial
        steps = Steps(self.store, self.board, self.builder, self.settings.bench, campaign, trial)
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
        started, advisor = time.monotonic(), self.advisor()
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
            stock_parameters=cmdline.parameters(campaign.cmdline),
            tried={c.setting for c in [*tried, *(refusal.change for refusal in campaign.refused)]},
        )
        queued = [
            Trial(campaign=campaign.id, advisor=advisor.name, changes=changes)
            for changes in (proposal.parameters, proposal.symbols)
            if changes
        ][:room]
        for trial in queued:
            trial.spend("propose", (time.monotonic() - started) / len(queued))
            if campaign.baseline and trial.changes[0].kind == "kconfig":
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
        if keep_baseline:
            keep += [trial.kernels["baseline"] for trial in trials if "baseline" in trial.kernels]
        self.board.remove_kernels_but(keep)

    def _exit(self, campaign: Campaign, trials: list[Trial]) -> None:
        if campaign.ended:
            self._tidy(trials, keep_baseline=False)
        best = champion(trials)
        result = f"trial {best.id} is champion, {best.against_stock}" if best else "no champion"
        leave(self.store, campaign, campaign.status, campaign.note)
        report(
            Event.CAMPAIGN_ENDED,
            f"campaign {campaign.id} {campaign.status}: {campaign.note}; {result}",
            status=campaign.status,
        )
