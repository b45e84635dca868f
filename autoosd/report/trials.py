"""What each trial's own changes did, apart from the gain that it inherited from a champion."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from autoosd.bench.verdict import Comparison
from autoosd.change import Change
from autoosd.experiment import Result
from autoosd.report.plot import Point, Timeline
from autoosd.search.champion import succession

Tone = Literal["good", "bad", "warn", "busy", "plain"]
_VERDICTS: dict[str, tuple[str, Tone]] = {
    "better": ("Faster", "good"),
    "worse": ("Slower", "bad"),
    "same": ("No difference", "plain"),
    "unsure": ("Unclear", "plain"),
}


@dataclass(frozen=True)
class TrialRow:
    """A trial as the report and the console show it."""

    trial: Result
    rival: Result | None  # the champion that it started from
    added: list[Change]  # those of its changes that the rival does not have
    removed: list[Change]  # those of the rival's whose knobs it leaves alone
    effect: Comparison | None  # against the rival, or else against its baseline
    label: str
    tone: Tone
    led: bool  # it is champion, or has been


def _half_width(score: Comparison) -> float | None:
    return math.log(score.high / score.low) / 2 if score.low and score.high else None


def own_effect(trial: Result, rival: Result | None, margin_percent: float) -> Comparison | None:
    """Compare a trial with the champion that it started from, or else with its baseline.

    The two were measured in different boots, so their errors are independent and add in squares.
    """
    seen = trial.observation
    score, before = seen.against_stock, rival.observation.against_stock if rival else None
    if not (score and before):
        return seen.against_baseline or score
    # Screening may use another suite, on which `to_beat` is the rival's ratio.
    ratio = score.ratio / (before.ratio if seen.confirmed else trial.experiment.to_beat)
    effect = Comparison(verdict="unsure", ratio=ratio, confidence=score.confidence)
    if (own := _half_width(score)) is None:
        return effect
    half = math.hypot(own, _half_width(before) or 0)
    effect.low, effect.high = ratio * math.exp(-half), ratio * math.exp(half)
    distance, margin = abs(math.log(ratio)), math.log1p(margin_percent / 100)
    if score.verdict == "unsure" and score.note and not score.boots_needed:
        return effect  # the machine itself changed during the trial
    if distance + half <= margin:
        effect.verdict = "same"
    elif distance > max(margin, half):
        effect.verdict = "better" if ratio > 1 else "worse"
    return effect


def _standing(trial: Result, effect: Comparison | None, campaign_ended: bool) -> tuple[str, Tone]:
    """Return the label and the tone of a trial that has never been champion."""
    seen, purpose = trial.observation, trial.experiment.purpose
    if not seen.outcome:
        if not trial.experiment.wave:
            return ("Not tried" if campaign_ended else "Queued"), "plain"
        return ("Cut short", "plain") if campaign_ended else ("Under way", "busy")
    if seen.outcome == "failed":
        return "Failed", "bad"
    if seen.outcome == "passed":
        return "Worked", "plain"
    if seen.outcome == "abandoned" or not effect:
        return "Abandoned", "plain"
    if seen.broken_guards:
        return "Broke a guard", "warn"
    if purpose == "price":
        return "Price measured", "plain"
    if purpose == "trim":
        return ("Changes needed" if effect.verdict == "worse" else "Changes kept"), "plain"
    if seen.promising and not seen.confirmed:
        return "Promising", "busy"
    if not seen.confirmed and effect.low is None:
        return "No gain seen", "plain"
    return _VERDICTS[effect.verdict]


def rows(
    trials: Sequence[Result],
    champion: Result | None,
    ruled_out: Collection[int],
    margin_percent: float,
    campaign_ended: bool,
) -> list[TrialRow]:
    """Return a row for each trial. `ruled_out` has the proved ones that the settings forbid."""
    by_id = {trial.id: trial for trial in trials}
    leaders = {trial.id for trial in succession(t for t in trials if t.id not in ruled_out)}
    found = []
    for trial in trials:
        if trial.experiment.purpose == "point":
            continue  # a single run, which only helps to choose another trial's values
        rival = by_id.get(trial.experiment.rival or 0)
        before, knobs = rival.changes if rival else [], {change.knob for change in trial.changes}
        had = {change.assignment for change in before}
        added = [change for change in trial.changes if change.assignment not in had]
        removed = [change for change in before if change.knob not in knobs]
        effect = own_effect(trial, rival, margin_percent)
        label, tone = _standing(trial, effect, campaign_ended)
        if champion and trial.id == champion.id:
            label, tone = "Champion", "good"
        elif trial.id in leaders:
            label, tone = "Earlier champion", "good"
        elif trial.id in ruled_out and trial.observation.proved:
            label, tone = "Ruled out", "warn"
        led = trial.id in leaders
        found.append(TrialRow(trial, rival, added, removed, effect, label, tone, led))
    return found


def timeline(shown: Sequence[TrialRow], ended_after: Mapping[int, float]) -> Timeline:
    """Return the plot of the trials that could have become champion, by the hour of their end."""
    return Timeline.of(
        Point(
            hours=ended_after[row.trial.id],
            label=str(row.trial.id),
            description=f"Trial {row.trial.id}: {row.label.lower()}",
            score=row.trial.observation.against_stock,
            tone=row.tone,
            leads=row.led,
        )
        for row in shown
        if row.trial.id in ended_after
        and row.trial.experiment.purpose in ("gain", "trim", "complete")
    )
