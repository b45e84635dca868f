"""Combines gains that were found apart into one experiment, which is then confirmed."""

import itertools
import math
from collections import Counter
from collections.abc import Sequence

from autoosd.experiment import Experiment, Result
from autoosd.search.champion import ratio_of
from autoosd.search.history import Budget, BuildAhead, History, Start

ADVISOR = "fusion"
Parts = tuple[int, ...]


def next_fusion(history: History, budget: Budget, in_time: bool) -> Start | None:
    """Return the confirmation that the latest wave's screenings call for, if there is one.

    A lone board confirms a promising screening by itself, so there is none for it.
    """
    wave = _latest_wave(history)
    fusions = [result for result in wave if result.experiment.parts]
    winners = tuple(result.id for result in wave if _awaits_confirmation(result))
    if not winners or (fusions and not in_time):
        return None
    if history.running:
        # Idle boards confirm the likely winner meanwhile. That is not worth a build.
        first_results_in = all(result.observation.screening for result in history.running)
        built = history.with_symbols(winners)
        is_built = len(built) < 2 or built in history.state.built_ahead
        may_start = first_results_in and is_built and not fusions
        return _fused(winners, history, budget) if may_start else None
    tries = Counter(tuple(fusion.experiment.parts) for fusion in fusions)
    # One that lost too many boards for an interval gets a second try, on those that remain.
    cut_short = {
        tuple(fusion.experiment.parts)
        for fusion in fusions
        if (stock := fusion.observation.against_stock) and stock.low is None
    }
    for parts in _worth_confirming(winners, history, budget):
        if tries[parts] < 1 + (parts in cut_short):
            return _fused(parts, history, budget)
    return None


def builds_ahead(history: History, budget: Budget) -> BuildAhead | None:
    """Spend the spare builds on the wave's fusions, the largest first: each part should gain."""
    screened = [result for result in _latest_wave(history) if result.experiment.is_screened]
    built = history.with_symbols(result.id for result in screened if result.counts)
    sizes = range(len(built), 1, -1)
    groups = (group for size in sizes for group in itertools.combinations(built, size))
    if any(set(group) <= set(built) for group in history.state.built_ahead):
        return None
    spare = budget.builds - history.kernels - 2  # the baseline, and the fusion that is needed
    if history.may_propose(budget):
        spare -= history.trials_left(budget)  # each may need a build in a later wave
    starts = [_fused(group, history, budget) for group in itertools.islice(groups, max(spare, 0))]
    return BuildAhead(starts) if starts else None


def late_values(history: History, budget: Budget) -> Start | None:
    """Return an experiment that adds the runtime values found since the best booted kernel."""
    values, booted = history.champion(live=True), history.champion(live=False)
    if not (values and booted) or any(r.experiment.purpose == "trim" for r in history.results):
        return None
    had = {*(change.assignment for change in booted.changes), *booted.observation.inert}
    had.update(booted.experiment.withdrawn)
    missing = [change for change in values.changes if change.assignment not in had]
    if not missing or any(values.id in _joined(result, history) for result in history.results):
        return None
    parts, wave = [values.id, booted.id], history.wave + 1
    experiment = Experiment(advisor=ADVISOR, own=missing, parts=parts, wave=wave)
    return Start.on_top(experiment, [values, booted], history, budget)


def _joined(result: Result, history: History) -> list[int]:
    """Return the champions of earlier waves that this result has combined."""
    parts, wave = result.experiment.parts, result.experiment.wave
    return [number for number in parts if history.by_id[number].experiment.wave != wave]


def _latest_wave(history: History) -> list[Result]:
    return [result for result in history.results if result.experiment.wave == history.wave]


def _awaits_confirmation(result: Result) -> bool:
    seen = result.observation
    is_open = result.experiment.purpose != "point" and seen.outcome in (None, "measured")
    return is_open and seen.promising and not seen.confirmed


def _gain(result: Result) -> float:
    """Return a screened result's score over that of what it was put on top of."""
    screening = result.observation.screening
    return screening.ratio / result.experiment.to_beat if screening else 1


def _worth_confirming(winners: Parts, history: History, budget: Budget) -> list[Parts]:
    """Return all winners together, and each alone, as far as they may beat the champion."""

    def gain(parts: Sequence[int]) -> float:
        return math.prod(_gain(history.by_id[number]) for number in parts)

    base = to_beat = ratio_of(history.before(history.wave).champion())
    expected: dict[Parts, float] = {(number,): base * gain([number]) for number in winners}
    best = history.champion()
    if best and best.experiment.wave == history.wave:
        # From the champion's own ratio, so that the noise of the parts that they share cancels.
        base = ratio_of(best) / gain(best.experiment.parts)
        to_beat = ratio_of(best) * (1 + 2 * budget.margin_percent / 100)
    if len(winners) > 1:
        expected[winners] = base * gain(winners)
    ranked = sorted(expected, key=lambda parts: -expected[parts])
    return [parts for parts in ranked if expected[parts] > to_beat]


def _fused(parts: Parts, history: History, budget: Budget) -> Start:
    results = [history.by_id[number] for number in parts]
    withdrawn = sorted({each for result in results for each in result.experiment.withdrawn})
    own = [change for result in results for change in result.own]
    experiment = Experiment(
        advisor=ADVISOR,
        own=[change for change in own if change.assignment not in withdrawn],
        parts=list(parts),
        wave=history.wave,
        withdrawn=withdrawn,
    )
    parents = history.before(history.wave).parents(live=False)
    return Start.on_top(experiment, parents, history, budget)
