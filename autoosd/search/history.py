"""All that the search decides from, and the steps that it can ask for."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from autoosd.bench import stages
from autoosd.change import Change
from autoosd.experiment import Experiment, Result, SearchState
from autoosd.search.champion import champion, ratio_of
from autoosd.settings import Settings

_MOST_EMPTY_ROUNDS = 2


@dataclass(frozen=True)
class Budget:
    """The limits of one campaign."""

    trials: int
    hours: float
    builds: int
    trims: int
    probes: bool  # whether a failure is bisected
    margin_percent: float
    same_suite: bool  # whether screenings and confirmations can be compared
    rounds: int | None = None  # of advice, if that is limited
    sweep_runs: int = 0  # for the sweeps of one experiment
    seed: int = 0
    pgo: bool = False  # whether it ends with a profile-guided build

    @classmethod
    def of(cls, settings: Settings) -> "Budget":
        """Return the budget of a campaign that tunes."""
        campaign = settings.campaign
        return cls(
            trials=campaign.trials,
            hours=campaign.hours,
            builds=campaign.builds,
            trims=campaign.trim_trials,
            probes=campaign.correct,
            margin_percent=settings.bench.margin_percent,
            same_suite=settings.suite == settings.screen_suite,
            sweep_runs=campaign.sweep_runs,
            seed=campaign.seed,
        )


@dataclass(frozen=True)
class History:
    """One campaign so far."""

    results: Sequence[Result]
    state: SearchState = field(default_factory=SearchState)
    hours: float = 0
    barred: Collection[int] = ()  # the results that the present policy does not allow

    @cached_property
    def by_id(self) -> dict[int, Result]:
        """The results by their number."""
        return {result.id: result for result in self.results}

    @property
    def waiting(self) -> list[Result]:
        """The experiments that have been proposed, and have not started."""
        return [r for r in self.results if not r.experiment.wave and not r.outcome]

    @property
    def running(self) -> list[Result]:
        """The experiments that have started, and have not ended."""
        return [r for r in self.results if r.experiment.wave and not r.outcome]

    @cached_property
    def wave(self) -> int:
        """The number of the latest wave."""
        return max((result.experiment.wave for result in self.results), default=0)

    @property
    def kernels(self) -> int:
        """How many candidates have been built, or are going to be."""
        configs = {r.experiment.config for r in self.results if r.experiment.config}
        fused = [self.with_symbols(r.experiment.parts) for r in self.results]
        return len(configs) + sum(group not in fused for group in self.state.built_ahead)

    def with_symbols(self, numbers: Iterable[int]) -> list[int]:
        """Return those of the results that change a Kconfig symbol, and so need a build."""
        return [n for n in numbers if any(change.is_built_in for change in self.by_id[n].own)]

    def trials_left(self, budget: Budget) -> int:
        """Return how many of the budget's trials have not been started."""
        return budget.trials - sum(r.counts for r in self.results if r.experiment.wave)

    def may_propose(self, budget: Budget) -> bool:
        """Whether the advisor may be asked for another round."""
        return self.state.empty_rounds < _MOST_EMPTY_ROUNDS and self.state.rounds != budget.rounds

    def before(self, wave: int) -> "History":
        """Return the history as it was when that wave began."""
        return replace(self, results=[r for r in self.results if 0 < r.experiment.wave < wave])

    def champion(self, live: bool | None = None) -> Result | None:
        """Return the best allowed result: of all, of the runtime values, or of the booted ones."""
        allowed = (r for r in self.results if r.observation.proved and r.id not in self.barred)
        return champion(result for result in allowed if live in (None, result.live))

    def parents(self, live: bool) -> list[Result]:
        """Return the champions that a new experiment builds on; if `live`, no booted one."""
        bests = [self.champion(live=True), None if live else self.champion(live=False)]
        return [best for best in bests if best]

    def next_confidence(self) -> float:
        """Return the confidence for a confirmation, which rises with each that has failed."""
        best = self.champion()
        failed = sum(
            result.experiment.purpose == "gain" and result.observation.confirmed
            for result in self.results
            if not best or result.order > best.order
        )
        return stages.confidence_after(failed)


@dataclass(frozen=True)
class Start:
    """Put an experiment on top of its parents, pass it through the gate, and run it."""

    experiment: Experiment
    parents: Sequence[Result] = ()

    @classmethod
    def on_top(
        cls, experiment: Experiment, parents: Sequence[Result], history: History, budget: Budget
    ) -> "Start":
        """Return the step that starts an experiment which has to beat these parents."""

        def bar(parent: Result) -> float:
            screening = parent.observation.screening
            return screening.ratio if screening and not budget.same_suite else ratio_of(parent)

        if rival := max(parents, key=bar, default=None):
            experiment = experiment.but(rival=rival.id, to_beat=bar(rival))
        if experiment.purpose == "gain":
            experiment = experiment.but(confidence=history.next_confidence())
        return cls(experiment, parents)


@dataclass(frozen=True)
class BuildAhead:
    """Have idle builders make the kernels of experiments that may be started later."""

    starts: Sequence[Start]


@dataclass(frozen=True)
class Propose:
    """Ask for a round of advice, and queue its experiments."""

    builds: int  # how many of those experiments may need a kernel of their own


@dataclass(frozen=True)
class AskSuspects:
    """Ask the advisor which changes of a failed experiment are to blame."""

    failed: Result


@dataclass(frozen=True)
class Learn:
    """Draw the lessons of an experiment that has ended, and queue what is left of a failed one."""

    result: Result
    culprits: Sequence[Change] | None = None  # None unless it was bisected
    rest: Experiment | None = None


@dataclass(frozen=True)
class Finish:
    """End the search."""

    reason: str


Step = Start | BuildAhead | Propose | AskSuspects | Learn | Finish
