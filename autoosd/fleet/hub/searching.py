"""The search for a class of boards. It asks the model and the builders, so it holds no lock."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, replace

from autoosd.agent.advisor import Advisor
from autoosd.build import baseline
from autoosd.build.kconfig import config as configs
from autoosd.build.kconfig import live
from autoosd.deploy.carrying import carry
from autoosd.fleet.hub import classes
from autoosd.fleet.hub.campaigns import Campaign, Trial
from autoosd.fleet.hub.database import Hub
from autoosd.fleet.hub.jobs import Queue
from autoosd.fleet.protocol.wire import Profile
from autoosd.knobs.constraints import Constraints
from autoosd.machine.forecast import Forecaster
from autoosd.machine.survey import Survey
from autoosd.search.history import Budget, BuildAhead, Finish, Learn, Propose, Start, Step
from autoosd.search.next import next_experiments
from autoosd.search.searcher import Configs, Searcher, Target, Update
from autoosd.settings import Settings

log = logging.getLogger(__name__)


def next_steps(hub: Hub, settings: Settings, record: Campaign, slots: int) -> list[Step]:
    """Return what the search wants now."""
    # A board on which an experiment fails bisects it by itself, so that no other board gets it.
    budget = replace(Budget.of(settings), probes=False, same_suite=True)
    if record.given:
        budget = replace(budget, trims=0, rounds=1)
    return next_experiments(record.history(hub), budget, slots)


@dataclass
class ClassSearch:
    """Gives the search a class's facts, and puts what it decides into the campaign's record."""

    hub: Hub
    settings: Settings
    board_class: str
    profile: Profile
    advisor: Callable[[], Advisor]
    queue: Queue  # which may have no builder
    can_build: bool
    record: Campaign

    def run(self, slots: int) -> str | None:
        """Take steps until boards or builders are waited for. Returns why it has ended, if it has.

        The record is whole after each step, also when the next raises an error.
        """
        self._follow_builds()
        target = self._target()
        while steps := next_steps(self.hub, self.settings, self.record, slots):
            if isinstance(steps[0], Finish):
                return steps[0].reason
            # All or none, so that a wave is never started in part.
            for update in [self._take(step, target) for step in steps]:
                self._store(update)
            self._follow_builds()
        return None

    def _target(self) -> Target:
        profile, symbols = self.profile, {}
        stock = configs.parse(profile.config, "the profile")
        if self.can_build:
            base = baseline.from_stock(stock, self.queue, self.settings.build.btf)
            self.record.baseline = self.queue.build(base, self.record.modules).key
            symbols = self.queue.symbols(base, profile.in_use)
        values = dict.fromkeys(profile.administered, "the boards' configuration")
        constraints = Constraints.of(profile.features, values, profile.cmdline)
        return Target(
            objective=profile.objective,
            stages=profile.kinds,
            stock_config=stock,
            baseline=self.record.baseline if self.can_build else None,
            keep=live.reasons(profile.in_use, symbols),
            constraints=constraints.but(topology=profile.topology),
            forecaster=Forecaster(profile.context, symbols, administered=profile.administered),
            runtime=profile.runtime,
            domains=profile.domains,
            survey=self._survey(),
            suite=profile.suite,
        )

    def _survey(self) -> Survey:
        """A board's own survey is of a few seconds of any work, so a trial's replaces it."""
        profiles = (trial.observation.profile for trial in self.record.trials)
        return self.profile.survey.with_profile(next(filter(None, profiles), None))

    def _take(self, step: Step, target: Target) -> Update:
        queue, record = self.queue, self.record
        with self.hub.transaction() as db:
            known = classes.lessons(db, self.board_class).lessons
        searcher = Searcher(
            self.settings,
            replace(target, lessons=known),
            Configs(
                lambda: queue,
                lambda c: queue.build(c, record.modules, spare=True).key,
                queue.config,
            ),
            record.history(self.hub),
            lambda event, text: log.info("%s", text),
        )
        if isinstance(step, Propose) and record.given:
            left = carry(record.given, searcher.advice_context())
            update = searcher.take_given(left.changes, "gain", whole=False)
            refused = [*left.refused, *update.state.refused]
            return replace(update, state=update.state.but(refused=refused))
        if isinstance(step, Propose):
            return searcher.propose(step, self.advisor())
        if isinstance(step, Start):
            return searcher.start(step)
        if isinstance(step, BuildAhead):
            return searcher.build_ahead(step)
        assert isinstance(step, Learn)
        return searcher.learn(step)

    def _store(self, update: Update) -> None:
        record = self.record
        if update.lessons:
            with self.hub.alone() as db:
                classes.teach(db, self.board_class, [x.but(trial=None) for x in update.lessons])
        record.search = update.state
        for result in update.results:
            number = result.id or len(record.trials) + 1
            trial = Trial(
                experiment=result.experiment.but(id=number), observation=result.observation
            )
            record.trials[number - 1 : number] = [trial]

    def _follow_builds(self) -> None:
        for trial in self.record.trials:
            config = trial.experiment.config
            if config and trial.experiment.wave and not (trial.built or trial.outcome):
                base, own = self.queue.needed(self.record.baseline), self.queue.needed(config)
                trial.built = base.state == own.state == "done"
                if failed := next((job for job in (own, base) if job.state == "failed"), None):
                    trial.end("failed", failed.answer)
