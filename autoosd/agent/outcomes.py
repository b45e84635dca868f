"""Tells a model what has come of the trials: what it expected, against what was measured."""

from collections.abc import Iterator, Sequence

from autoosd.bench.metrics import Shift
from autoosd.experiment import Result

_PURPOSES = {
    "price": "the price of a defence",
    "trim": "the champion without some changes",
    "complete": "the champion with all modules",
}


def _percent(ratio: float) -> str:
    return f"{ratio - 1:+.1%}"


def _gain_of(shift: Shift) -> float | None:
    """Return a metric's ratio to stock, turned so that higher is better."""
    return 1 / shift.ratio if shift.ratio and shift.lower_is_better else shift.ratio


def _against_stock(result: Result, metric: str) -> float | None:
    seen = result.observation
    if metric:
        return next((_gain_of(shift) for shift in seen.metrics if shift.name == metric), None)
    score = seen.against_stock or seen.screening
    return score.ratio if score else None


def effect(result: Result, results: Sequence[Result], metric: str = "") -> float | None:
    """Return by what ratio a metric, or the score, beat the champion that it was put on top of."""
    rival = next((other for other in results if other.id == result.experiment.rival), None)
    new, old = _against_stock(result, metric), _against_stock(rival, metric) if rival else 1
    return new / old if new and old else None


def verdict(result: Result, results: Sequence[Result]) -> str:
    """Say in one line how a trial has ended, and whether it did what was expected."""
    experiment, seen = result.experiment, result.observation
    parts = [f"Trial {result.id}", _PURPOSES.get(experiment.purpose, "")]
    if score := seen.against_stock or seen.screening:
        interval = (
            f" [{_percent(score.low)}, {_percent(score.high)}]" if score.low and score.high else ""
        )
        parts.append(f"{_percent(score.ratio)}{interval} against stock")
        parts.append("proved" if seen.proved else "not proved")
        if experiment.rival and (own := effect(result, results)):
            parts.append(f"{_percent(own)} against trial {experiment.rival}")
    else:
        parts.append(seen.outcome or "not yet measured")
    if (expected := experiment.expected) and score:
        measured = effect(result, results, expected.metric)
        outcome = f"measured {_percent(measured)}" if measured else "which was not measured"
        parts.append(
            f"expected {expected.percent:+.1f}% in {expected.metric or 'score'}, {outcome}"
        )
    return "; ".join(filter(None, [*parts, seen.cause]))


def changes(result: Result) -> Iterator[str]:
    """Yield a trial's hypothesis, and its own changes."""
    experiment = result.experiment
    if experiment.hypothesis:
        yield f"  Hypothesis: {experiment.hypothesis}"
    if experiment.purpose == "trim":
        yield f"  Without: {' '.join(experiment.without)}"
    elif result.own:
        yield f"  Changes: {' '.join(change.assignment for change in result.own)}"
    if experiment.withdrawn:
        yield f"  Withdrawn: {' '.join(experiment.withdrawn)}"
    if experiment.sweeps:
        yield f"  Swept: {' '.join(sweep.knob for sweep in experiment.sweeps)}"


def summary(result: Result, results: Sequence[Result]) -> Iterator[str]:
    """Yield the few lines that the brief has on a trial."""
    yield verdict(result, results)
    yield from changes(result)
    own = (
        (shift.name, effect(result, results, shift.name)) for shift in result.observation.metrics
    )
    if moved := [f"{name} {_percent(ratio)}" for name, ratio in own if ratio]:
        yield f"  Own effect, where + is better: {', '.join(moved)}"


def details(result: Result, results: Sequence[Result]) -> Iterator[str]:
    """Yield all that is known of a trial but its log."""
    seen = result.observation
    yield verdict(result, results)
    yield from changes(result)
    for shift in seen.metrics:
        interval = ""
        if shift.low and shift.high:
            interval = f" [{_percent(shift.low)}, {_percent(shift.high)}]"
        better = "lower" if shift.lower_is_better else "higher"
        values = f"{shift.old:.4g} on stock, {shift.new:.4g} with it"
        yield f"{shift.name} ({better} is better): {values}{interval}"
    listed = {
        "Broken guards": seen.broken_guards,
        "Without effect in its kernel": seen.inert,
        "Found to fail": seen.culprits,
        "Inherited": [change.assignment for change in result.experiment.inherited],
    }
    yield from (f"{title}: {'; '.join(texts)}" for title, texts in listed.items() if texts)
    if seen.against_stock and seen.against_stock.note:
        yield seen.against_stock.note
