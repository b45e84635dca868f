"""What the boots of a trial come to."""

from autoosd.bench import stages
from autoosd.bench.costs import BOOT, IMAGE
from autoosd.bench.metrics import broken_guards, shifts
from autoosd.bench.verdict import Comparison, compare
from autoosd.settings import BenchSettings
from autoosd.trial import state_machine
from autoosd.trial.records import Trial


def judge(trial: Trial, bench: BenchSettings) -> None:
    """End the trial, or give it the boots that confirm a promising screening."""
    if trial.experiment.purpose == "probe":
        trial.end("passed")
        return
    stock, candidate = trial.samples("stock"), trial.samples("candidate")
    if trial.experiment.purpose == "point":
        trial.reference = trial.reference or stock[0].score
        ratio = candidate[0].score / trial.reference
        trial.observe(screening=Comparison(verdict="unsure", ratio=ratio))
        trial.end("measured")
        return
    baseline, margin = trial.samples("baseline") or stock, bench.margin_percent
    trial.observe(metrics=shifts(stock, candidate))
    if trial.measured > trial.screened:
        confidence = trial.experiment.confidence
        trial.observe(broken_guards=_guards(trial, bench))
        own, whole = (compare(old, candidate, margin, confidence) for old in (baseline, stock))
        trial.judge(own, whole, margin)
        return
    screening = stages.screen(stock, candidate, margin)
    why = stages.why_rejected(screening, trial.experiment.to_beat, margin)
    trial.observe(screening=screening, promising=not why)
    if not why:
        trial.schedule += state_machine.schedule(list(dict.fromkeys(trial.schedule)), bench.boots)
        return
    note = f"rejected in screening: {why}"
    kept = stages.SCREENING_BOOTS_KEPT
    own, whole = (
        compare(old, candidate, margin, least_kept=kept).but(note=note) for old in (baseline, stock)
    )
    trial.observe(against_baseline=own, against_stock=whole)
    trial.end("measured")


def _guards(trial: Trial, bench: BenchSettings) -> list[str]:
    # Values that are set after the boot cannot move what the boot cost.
    limits = {k: v for k, v in bench.guards.items() if not (trial.live and k in (BOOT, IMAGE))}
    return broken_guards(trial.samples("stock"), trial.samples("candidate"), limits)
