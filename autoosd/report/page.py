"""The report of this machine's campaign."""

import itertools

from autoosd.bench.metrics import shifts
from autoosd.report import document
from autoosd.report.findings import Findings
from autoosd.trial.records import hours_of


def render(findings: Findings) -> str:
    """Return the report's HTML."""
    campaign, best = findings.campaign, findings.champion
    ended = sorted(
        (t for t in findings.trials if t.experiment.wave and t.outcome), key=lambda t: t.order
    )
    hours_so_far = itertools.accumulate(hours_of([trial]) for trial in ended)
    stock, candidate = (best.samples("stock"), best.samples("candidate")) if best else ([], [])
    report = document.Report(
        campaign=campaign.id,
        status=campaign.status,
        note=campaign.note,
        started=campaign.setup.started,
        hours=hours_of(findings.trials),
        release=campaign.setup.stock.release,
        suite=campaign.setup.suite,
        objective=campaign.setup.objective,
        search=campaign.search,
        margin_percent=findings.margin_percent,
        trials=findings.trials,
        ended_after={trial.id: hours for trial, hours in zip(ended, hours_so_far, strict=True)},
        ruled_out=findings.ruled_out,
        champion=best,
        lineage=findings.lineage,
        measurements=len(candidate),
        metrics=shifts(stock, candidate),
        losses=findings.losses,
        resolved=findings.resolved,
        forecasts={
            trial.id: trial.forecast
            for trial in ended
            if trial.forecast and trial.boots and trial.outcome != "abandoned"
        },
    )
    return document.render(report)
