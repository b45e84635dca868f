"""Explores a waiting experiment's sweeps, one run a point, and gives it the winning values."""

import math

from autoosd.change import STAGES, Change
from autoosd.experiment import Experiment, Result, Sweep, runs_for
from autoosd.knobs.domain import Range
from autoosd.knobs.kinds import stage_of
from autoosd.search import optimiser
from autoosd.search.fit import Axis, Fit, Point, Run
from autoosd.search.history import Budget, History

_MOST_FAILURES = 3  # each may have cost a reset
_SHARE_OF_HOURS = 0.8  # the rest is left for confirming the winner


class Grid:
    """The points that an experiment's sweeps span, and those of them that have been run."""

    def __init__(self, experiment: Experiment, history: History) -> None:
        self._experiment, self._history = experiment, history
        self._levels = [_levels(sweep) for sweep in experiment.sweeps]
        self._axes = [
            Axis(len(levels), levels.index(None), _is_ordered(sweep))
            for sweep, levels in zip(experiment.sweeps, self._levels, strict=True)
        ]
        self._runs = [
            self._run(r) for r in history.results if r.experiment.point_of == experiment.id
        ]

    def _run(self, result: Result) -> Run:
        values = {change.knob: change.new for change in result.experiment.own}
        point = tuple(
            levels.index(values.get(sweep.knob))
            for sweep, levels in zip(self._experiment.sweeps, self._levels, strict=True)
        )
        screening = result.observation.screening if result.outcome == "measured" else None
        return Run(point, math.log(screening.ratio) if screening else None)

    def _changes(self, point: Point, reason: str) -> list[Change]:
        return [
            Change(knob=sweep.knob, old=sweep.stock, new=value, reason=reason)
            for sweep, levels, level in zip(
                self._experiment.sweeps, self._levels, point, strict=True
            )
            if (value := levels[level]) is not None
        ]

    def next_points(self, budget: Budget, slots: int) -> list[Experiment]:
        """Return the points to run now, or none if it is time for the winner."""
        experiment, runs = self._experiment, self._runs
        left = runs_for(experiment.sweeps, budget.sweep_runs) - len(runs)
        is_late = self._history.hours >= _SHARE_OF_HOURS * budget.hours
        if left <= 0 or is_late or sum(run.score is None for run in runs) >= _MOST_FAILURES:
            return []
        seed = budget.seed + experiment.id
        points = optimiser.next_points(self._axes, runs, min(left, slots), seed, _sampler())
        # A point does without the fixed changes that would make it dearer to run.
        swept = stage_of(Change(knob=experiment.sweeps[0].knob, new=""))
        fixed = [c for c in experiment.own if STAGES.index(stage_of(c)) <= STAGES.index(swept)]
        return [
            Experiment(
                purpose="point",
                advisor=experiment.advisor,
                own=[*fixed, *self._changes(point, "A point of a sweep.")],
                point_of=experiment.id,
            )
            for point in points
        ]

    def with_winner(self) -> Experiment:
        """Return the experiment with the best values among its own changes."""
        experiment, fit = self._experiment, Fit(self._axes, self._runs)
        winner, reason = fit.winner(), f"The best value in a sweep of {len(self._runs)} runs."
        if [len(sweep.values) for sweep in experiment.sweeps] == [1]:
            winner, reason = (1 - self._axes[0].home,), "The only other value of a sweep."
        return experiment.but(own=[*experiment.own, *self._changes(winner, reason)])


def _is_ordered(sweep: Sweep) -> bool:
    return all(Range().accept(value) for value in (*sweep.values, sweep.present or ""))


def _levels(sweep: Sweep) -> list[str | None]:
    """Return a sweep's values, with None where the knob is left alone."""
    if not _is_ordered(sweep):
        return [None, *sweep.values]
    return sorted([None, *sweep.values], key=lambda value: int(value or sweep.present or 0))


def _sampler() -> optimiser.Sampler | None:
    try:
        from autoosd.search import optuna_sampler
    except ImportError:  # Optuna needs NumPy, which a small board may do without
        return None
    return optuna_sampler.suggest
