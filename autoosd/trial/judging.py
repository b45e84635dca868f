"""What the boots of a trial come to."""

from autoosd.bench import stages
from autoosd.bench.costs import BOOT, IMAGE
from autoosd.bench.metrics import broken_guards, shifts
from autoosd.bench.verdict import Comparison, compare
from autoosd.settings import BenchSettings
from autoosd.trial import state_machine
from autoosd.trial.records import Role, Trial


def judge(trial: Trial, bench: BenchSettings, champion_ratio: float = 1) -> None:
    """End the trial, or give it more boots. To gain, it must score above `champion_ratio`."""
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
    trial.observe(metrics=shifts(stock, candidate))
    if trial.measured > trial.screened:
        _confirm(trial, bench, champion_ratio)
    else:
        _screen(trial, bench)


def _screen(trial: Trial, bench: BenchSettings) -> None:
    stock, candidate, margin = (
        trial.samples("stock"),
        trial.samples("candidate"),
        bench.margin_percent,
    )
    screening = stages.screen(stock, candidate, margin)
    luck = trial.layout_luck(bench.layout_percent)
    why = stages.why_rejected(screening, trial.experiment.to_beat, margin, luck)
    trial.observe(screening=screening, promising=not why)
    if not why:
        _extend(trial, 0, bench.boots)
        return
    note, kept = f"rejected in screening: {why}", stages.SCREENING_BOOTS_KEPT
    own, whole = (
        compare(old, candidate, margin, least_kept=kept).but(note=note)
        for old in (trial.samples("baseline") or stock, stock)
    )
    trial.observe(against_baseline=own, against_stock=whole)
    trial.end("measured")


def _confirm(trial: Trial, bench: BenchSettings, champion_ratio: float) -> None:
    goes_on = trial.experiment.purpose in ("gain", "complete")
    looks = stages.looks(bench.boots, bench.most_boots if goes_on else 0)
    confidence = stages.confidence_of_a_look(trial.experiment.confidence, len(looks))
    candidate, luck = trial.samples("candidate"), trial.layout_luck(bench.layout_percent)
    baseline: Role = "baseline" if "baseline" in trial.schedule else "stock"
    own, whole = (
        compare(trial.samples(role), candidate, bench.margin_percent, confidence)
        for role in (baseline, "stock")
    )
    is_better = own.verdict == whole.verdict == "better"
    is_proved = is_better and own.least(luck) > 1 and whole.least(luck) > champion_ratio
    is_disproved = not {own.verdict, whole.verdict}.isdisjoint(("same", "worse"))
    later = [boots for boots in looks if boots > len(candidate)]
    bars: tuple[tuple[Role, float], ...] = ((baseline, 1.0), ("stock", champion_ratio))
    is_open = later and not (is_proved or is_disproved)
    if is_open and all(_may_exceed(trial, role, bar, bench) for role, bar in bars):
        _extend(trial, len(candidate), later[0])
        return
    trial.observe(broken_guards=_guards(trial, bench))
    trial.judge(own, whole, bench)


def _may_exceed(trial: Trial, role: Role, bar: float, bench: BenchSettings) -> bool:
    """Whether more boots may prove a ratio above `bar` against one kernel.

    Giving up crowns nothing, so this may use the screening's boots too.
    """
    suite = trial.samples("candidate")[0].suite
    old, new = (
        [s for s in trial.samples(each, with_screening=True) if s.suite == suite]
        for each in (role, "candidate")
    )
    margin, luck = bench.margin_percent, trial.layout_luck(bench.layout_percent)
    return not stages.why_rejected(stages.screen(old, new, margin), bar, margin, luck)


def _extend(trial: Trial, had: int, boots: int) -> None:
    """Lengthen the confirmation to so many boots of each kernel."""
    roles = list(dict.fromkeys(trial.schedule))
    trial.schedule += state_machine.schedule(roles, boots)[had * len(roles) :]


def _guards(trial: Trial, bench: BenchSettings) -> list[str]:
    # Values that are set after the boot cannot move what the boot cost.
    limits = {k: v for k, v in bench.guards.items() if not (trial.live and k in (BOOT, IMAGE))}
    return broken_guards(trial.samples("stock"), trial.samples("candidate"), limits)
