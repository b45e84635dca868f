"""The search on a lone board: it has one slot, and its history is in the store."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache

from autoosd.agent.advisor import Advisor
from autoosd.agent.llm.question import Unavailable
from autoosd.build import baseline
from autoosd.build.builder import Builder
from autoosd.build.kconfig import config as configs
from autoosd.build.kconfig.config import Config
from autoosd.campaign import closing
from autoosd.change import BUILD, RUNTIME
from autoosd.deploy import whole
from autoosd.deploy.champions import Champions
from autoosd.doctor.build import choose_builder
from autoosd.experiment import Experiment, Result
from autoosd.host.journal import Event, report
from autoosd.kexec import image
from autoosd.knobs import lessons
from autoosd.knobs.lessons import Lesson
from autoosd.machine.forecast import STAYED, Forecaster
from autoosd.machine.survey import Survey
from autoosd.search import pgo, proposal
from autoosd.search.history import AskSuspects, Budget, Finish, History, Learn, Propose, Start
from autoosd.search.next import next_experiments
from autoosd.search.searcher import Configs, Searcher, Target, Update
from autoosd.settings import Settings
from autoosd.trial import this_machine
from autoosd.trial.board import Board
from autoosd.trial.records import Campaign, Trial, hours_of
from autoosd.trial.store import Store


@dataclass
class BoardSearch:
    """Gives the search this machine's facts, and stores what it decides."""

    store: Store
    board: Board
    settings: Settings
    # Made on demand, since many steps need none of these.
    builder: Callable[[], Builder]
    advisor: Callable[[], Advisor]
    stock_config: Callable[[], Config]

    @classmethod
    def here(cls, store: Store, settings: Settings) -> "BoardSearch":
        """Return the search of the machine that autoosd runs on."""
        return cls(
            store,
            this_machine.board(settings),
            settings,
            builder=cache(lambda: choose_builder(settings)),
            advisor=cache(lambda: proposal.choose_advisor(settings.llm, store.directory)),
            stock_config=lambda: configs.read(image.stock_config(settings.stock)),
        )

    def step(self, campaign: Campaign) -> bool:
        """Take the search's next step. Returns False, with a note, if the model is unavailable."""
        started, campaign.note = time.monotonic(), ""
        trials = self.store.all_trials_of(campaign)
        searcher = self.searcher(campaign, trials)
        try:
            update = self._take(campaign, trials, searcher)
        except Unavailable as error:
            campaign.note, campaign.working_in = f"waiting: {error}", None
            self.store.save(campaign)
            return False
        changed = [self._as_trial(campaign, result, searcher) for result in update.results]
        for trial in changed:
            trial.spend("propose", (time.monotonic() - started) / len(changed))
        if update.lessons:
            with lessons.changing(self.store.directory) as book:
                for lesson in update.lessons:
                    book.add(lesson)
        campaign.search = update.state
        self.store.save(campaign, *changed)
        return True

    def searcher(self, campaign: Campaign, trials: list[Trial]) -> Searcher:
        """Look at the machine, and return what takes the next step."""
        setup, facts = campaign.setup, self.board.facts
        self.store.note(constraints := facts.constraints(setup.cmdline, setup.stock.release))
        known = lessons.load(self.store.directory).for_kernel(setup.stock.release)
        surprises = [(lesson.changes, lesson.lost) for lesson in known if lesson.lost]
        ignored = self.settings.health.ignore
        target = Target(
            objective=setup.objective,
            stages=setup.stages,
            stock_config={} if setup.stages == [RUNTIME] else self.stock_config(),
            baseline=campaign.baseline,
            release=setup.stock.release,
            keep=setup.keep,
            lost_defences=setup.lost_defences,
            constraints=constraints,
            forecaster=Forecaster(
                facts.context(), setup.drivers, surprises, ignored, constraints.administered
            ),
            runtime=facts.runtime_values(),
            domains=facts.domains(),
            survey=campaign.survey or Survey(),
            lessons=known,
            failure_logs=lambda number: self.failure_log(next(t for t in trials if t.id == number)),
        )
        allowed = {trial.id for trial in Champions(self.store, self.settings).allowed(trials)}
        barred = {trial.id for trial in trials} - allowed
        stored = Configs(self.builder, self.store.save_config, self.store.config)
        history = History(trials, campaign.search, hours_of(trials), barred)
        return Searcher(self.settings, target, stored, history, report)

    def failure_log(self, trial: Trial) -> list[str]:
        """Return what the trial's last boot has logged, if it failed."""
        evidence = self.store.evidence(trial.id, len(trial.boots)).load()
        return evidence.system_log if evidence else []

    def _take(self, campaign: Campaign, trials: list[Trial], searcher: Searcher) -> Update:
        request, budget = campaign.request, Budget.of(self.settings)
        if campaign.setup.can_train and campaign.baseline and budget.builds >= pgo.LEAST_BUILDS:
            budget = replace(budget, pgo=self.settings.campaign.pgo)
        if request.purpose != "tune":
            budget = replace(budget, trims=0, rounds=0 if request.completes else 1)
        if request.purpose == "carry":  # nobody has asked for the builds and boots of a bisection
            budget = replace(budget, probes=False)
        (step,) = next_experiments(searcher.history, budget, slots=1)
        if isinstance(step, Propose):
            if request.purpose == "tune":
                return self._surveyed(campaign, searcher).propose(step, self.advisor())
            is_sample = request.purpose == "sample"
            return searcher.take_given(
                request.given, "sample" if is_sample else "gain", request.whole
            )
        if isinstance(step, Start):
            closing.remove_unneeded_kernels(
                self.store, self.board, self.settings, trials, goes_on=True
            )
            return searcher.start(step)
        if isinstance(step, AskSuspects):
            failed = next(trial for trial in trials if trial is step.failed)
            return searcher.ask_suspects(step, self.advisor(), self.failure_log(failed))
        if isinstance(step, Learn):
            ended, update = next(t for t in trials if t is step.result), searcher.learn(step)
            self._note_completion(ended)
            return replace(update, lessons=[*_surprises(ended, searcher), *update.lessons])
        assert isinstance(step, Finish)
        # Whatever the budget, since a champion that is not whole cannot be promoted.
        if best := self._to_complete(campaign, trials):
            return self._complete(campaign, best, searcher)
        campaign.status, campaign.note = "finished", step.reason
        if request.completes:
            campaign.note = f"it was to complete trial {request.completes}"
        return Update(campaign.search)

    def _surveyed(self, campaign: Campaign, searcher: Searcher) -> Searcher:
        """Take stock's profile, once the machine may run its benchmark."""
        if not (campaign.survey and campaign.survey.profile):
            may_run = not self.board.policy.blocker(reboots=False)
            campaign.survey = self.board.bench.survey(profiled=may_run)
        return replace(searcher, target=replace(searcher.target, survey=campaign.survey))

    def _as_trial(self, campaign: Campaign, result: Result, searcher: Searcher) -> Trial:
        experiment = result.experiment.but(campaign=campaign.id)
        trial = Trial(experiment=experiment, observation=result.observation)
        if queued := searcher.history.by_id.get(result.id):
            assert isinstance(queued, Trial)
            trial.seconds = queued.seconds
        for other in searcher.history.results if experiment.point_of else ():
            if isinstance(other, Trial) and other.experiment.point_of == experiment.point_of:
                trial.reference = trial.reference or other.reference
        builds_ahead = trial.phase == "queued" and not experiment.whole
        if builds_ahead and experiment.config and campaign.baseline:
            # A builder can start on these while earlier trials run.
            for digest in (campaign.baseline, experiment.config):
                self.builder().submit(self.store.config(digest), campaign.setup.wanted_modules)
        if trial.phase == "building" and not trial.live:
            effects = list(trial.changes)
            if experiment.config and experiment.baseline:
                old, new = map(self.store.config, (experiment.baseline, experiment.config))
                effects += configs.difference(old, new)
                self._note_what_it_lacks(campaign, trial, searcher.target.stock_config, new)
            trial.forecast = searcher.target.forecaster.forecast(effects)
        return trial

    def _note_what_it_lacks(
        self, campaign: Campaign, trial: Trial, stock: Config, config: Config
    ) -> None:
        if trial.experiment.whole:
            has_all = "modules" in whole.required(self.settings)
        else:
            # A campaign of format 1 built all the modules of a config that had few left.
            has_all = campaign.setup.wanted_modules is None and not whole.lost_modules(
                stock, config
            )
        trial.lacks = [] if has_all or "m" not in stock.values() else ["modules"]
        if stock.get(baseline.BTF) == "y" and config.get(baseline.BTF) != "y":
            trial.lacks.append("btf")
        trial.not_built = whole.not_built(stock, config)

    def _to_complete(self, campaign: Campaign, trials: list[Trial]) -> Trial | None:
        if any(trial.experiment.purpose == "complete" for trial in trials):
            return None
        if campaign.request.completes:
            return self.store.trial(campaign.request.completes)
        if campaign.request.purpose == "try" and not self.settings.champion.automatic:
            return None  # hours of building would be no part of an experiment
        best = Champions(self.store, self.settings).champion()
        is_new = best and best.experiment.campaign == campaign.id
        return best if best and is_new and whole.missing(best.lacks, self.settings) else None

    def _complete(self, campaign: Campaign, best: Trial, searcher: Searcher) -> Update:
        """Make the champion's changes again, on all of stock's config. The gate may refuse some."""
        report(Event.PROPOSING, f"completing trial {best.id}, so that it can be promoted")
        best.incomplete, base = "", None
        self.store.save(best)
        if BUILD in campaign.setup.stages and best.experiment.config:
            btf = whole.with_btf(self.settings)
            config = baseline.from_stock(self.stock_config(), self.builder(), btf)
            base = self.store.save_config(config)
        experiment = Experiment(
            wave=searcher.history.wave + 1,
            purpose="complete",
            advisor=best.experiment.advisor,
            own=best.changes,
            whole=True,
            rival=best.id,
        )
        on_whole = replace(searcher, target=replace(searcher.target, baseline=base))
        return on_whole.start(Start(experiment))

    def _note_completion(self, trial: Trial) -> None:
        """Mark a champion whose completion has failed, so that the next best replaces it."""
        seen = trial.observation
        in_vain = seen.refunded or (trial.outcome in ("measured", "failed") and not seen.proved)
        is_completion = trial.experiment.purpose == "complete"
        if is_completion and in_vain and (rival := self.store.trial(trial.experiment.rival or 0)):
            rival.incomplete = seen.cause or f"it scored {seen.against_stock}"
            self.store.save(rival)


def _surprises(trial: Trial, searcher: Searcher) -> list[Lesson]:
    """Return a lesson about what went against the forecast. A failure gets one from its culprit."""
    if not (trial.forecast and (surprises := trial.forecast.surprises)):
        return []
    detail = f"against the forecast, these went: {', '.join(surprises)}"
    lost = [entry for entry in surprises if not entry.startswith(STAYED)][: lessons.MOST_LOST]
    return [searcher.lesson(trial, "surprise", trial.own, detail).but(lost=lost)]
