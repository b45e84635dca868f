"""The one search. It is pure, and a lone board is a fleet with one slot."""

from dataclasses import replace

from autoosd.experiment import Experiment, Result
from autoosd.search import correction, fusion, pgo, sweeping, trimming
from autoosd.search.history import Budget, Finish, History, Propose, Start, Step


def next_experiments(history: History, budget: Budget, slots: int) -> list[Step]:
    """Return what to do now, with room for `slots` experiments at once. Empty means to wait.

    Experiments start in waves, each on top of the champion of the waves before. When a wave has
    been screened, its gains are combined and confirmed. The points of a sweep run in waves of
    their own, before the experiment that gets the winning values. A profile-guided build is last.
    """
    if not budget.pgo:
        return _search(history, budget, slots)
    rest = pgo.rest_of(budget)
    if pgo.has_begun(history):
        # With no time left, the search only draws the lesson.
        steps = _search(history, replace(rest, hours=0), slots)
        return [Finish(_reason(history, rest))] if _is_finish(steps) else steps
    steps = _search(history, rest, slots)
    is_due = _is_finish(steps) and history.hours < budget.hours
    return [pgo.start(history, budget)] if is_due else steps


def _is_finish(steps: list[Step]) -> bool:
    return any(isinstance(step, Finish) for step in steps)


def _search(history: History, budget: Budget, slots: int) -> list[Step]:
    has_room, in_time = len(history.running) < slots, history.hours < budget.hours
    follow_ups = [result for result in history.waiting if not result.counts]
    if follow_ups and has_room and in_time:
        return [_start(follow_ups[0].experiment, history.wave, history, budget)]
    if step := correction.next_step(history, may_probe=budget.probes and in_time):
        return [step]
    if has_room and (start := fusion.next_fusion(history, budget, in_time)):
        return [start]
    if history.running:
        ahead = fusion.builds_ahead(history, budget)
        return [ahead] if ahead else []
    if in_time and (steps := _next_wave(history, budget, slots)):
        return steps
    if in_time and (
        start := fusion.late_values(history, budget) or trimming.next_trim(history, budget)
    ):
        return [start]
    return [Finish(_reason(history, budget))]


def _next_wave(history: History, budget: Budget, slots: int) -> list[Step]:
    size = max(min(slots, history.trials_left(budget)), 0)
    if history.may_propose(budget) and len(history.waiting) < size:
        # One build is the baseline's. Where a wave can have several, one is kept for their fusion.
        reserved = 2 if slots > 1 else 1
        most_kernels = max(budget.builds - reserved, 1)
        return [Propose(builds=max(most_kernels - history.kernels, 0))]
    wave = [result.experiment for result in history.waiting[:size]]
    for place, experiment in enumerate(wave):
        if experiment.sweeps:
            grid = sweeping.Grid(experiment, history)
            if points := grid.next_points(budget, slots):
                wave = points
                break
            wave[place] = grid.with_winner()
    return [_start(experiment, history.wave + 1, history, budget) for experiment in wave]


def _start(waiting: Experiment, wave: int, history: History, budget: Budget) -> Start:
    experiment = waiting.but(wave=wave)
    if experiment.purpose not in ("gain", "probe", "point"):
        return Start(experiment)
    live = Result(experiment=experiment).live and not (experiment.parts or experiment.withdrawn)
    return Start.on_top(experiment, history.parents(live), history, budget)


def _reason(history: History, budget: Budget) -> str:
    if budget.rounds is not None:
        tried = bool(history.results)
        return "the given changes have been tried" if tried else "no given change can be tried"
    if history.trials_left(budget) <= 0:
        return "its budget of trials is spent"
    if history.hours >= budget.hours:
        return "its budget of hours is spent"
    return "the advisor has nothing more to try"
