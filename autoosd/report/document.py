"""The report: one HTML file, with no script and nothing to fetch, of a machine or of a class."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache

import jinja2

from autoosd.bench.metrics import Shift
from autoosd.change import Change
from autoosd.errors import AutoosdError
from autoosd.experiment import Result, SearchState
from autoosd.machine.forecast import OBJECTION, Forecast
from autoosd.report import drawbacks, templating, trials
from autoosd.report.trials import TrialRow
from autoosd.search.champion import ratio_of
from autoosd.search.shares import shares


@dataclass(frozen=True)
class Report:
    """All that the report says about one campaign."""

    campaign: int
    status: str
    note: str
    started: float
    hours: float
    release: str  # of the stock kernel
    suite: str
    objective: str
    search: SearchState
    margin_percent: float
    trials: Sequence[Result]
    ended_after: Mapping[int, float]  # by trial: the hours from the campaign's start to its end
    ruled_out: Mapping[int, AutoosdError]  # by trial: why the settings forbid its proved gain
    champion: Result | None
    lineage: Sequence[Result]  # the trials that tell what the champion's changes are worth
    measurements: int  # of the champion: boots of each kernel, or on a hub, boards
    metrics: Sequence[Shift]  # the champion's, against stock
    losses: Sequence[str]  # what the champion gives up
    resolved: Sequence[Change] = ()  # all in which the champion's config differs from the baseline
    forecasts: Mapping[int, Forecast] = field(default_factory=dict)  # of the trials that booted
    board_class: str = ""  # on a hub, the class's ID
    class_name: str = ""


@dataclass(frozen=True)
class _Obstacles:
    """The trials that show why there is no champion. Each list has the fastest first."""

    guarded: list[TrialRow]
    ruled_out: list[TrialRow]
    unclear: list[TrialRow]
    unmeasured: list[TrialRow]
    no_faster: list[TrialRow]

    @classmethod
    def among(cls, rows: Sequence[TrialRow], report: Report) -> "_Obstacles":
        found = cls([], [], [], [], [])
        for row in sorted(rows, key=lambda row: -ratio_of(row.trial)):
            seen = row.trial.observation
            if not seen.outcome or row.trial.experiment.purpose in ("price", "probe"):
                continue
            is_ahead = ratio_of(row.trial) > 1 + report.margin_percent / 100
            if not seen.against_stock:
                found.unmeasured.append(row)
            elif row.trial.id in report.ruled_out:
                found.ruled_out.append(row)
            elif is_ahead and seen.broken_guards:
                found.guarded.append(row)
            else:
                (found.unclear if is_ahead else found.no_faster).append(row)
        return found


def _forecast_groups(report: Report) -> dict[tuple[object, ...], list[int]]:
    """Group the trials by the losses forecast, whether they failed, and the surprises."""
    groups: dict[tuple[object, ...], list[int]] = {}
    for trial in report.trials:
        if forecast := report.forecasts.get(trial.id):
            facts = (
                tuple(forecast.losses),
                trial.outcome == "failed",
                tuple(forecast.surprises or ()),
            )
            groups.setdefault(facts, []).append(trial.id)
    return groups


@cache
def _template() -> jinja2.Template:
    return templating.environment().get_template("report.html")


def render(report: Report) -> str:
    """Return the report's HTML."""
    best, has_ended = report.champion, report.status not in ("active", "paused")
    rows = trials.rows(report.trials, best, report.ruled_out, report.margin_percent, has_ended)
    worse, maybe_worse = drawbacks.worse(report.metrics, report.margin_percent)
    return _template().render(
        report=report,
        best=best,
        has_ended=has_ended,
        rows=rows,
        timeline=trials.timeline(rows, report.ended_after),
        worse=worse,
        maybe_worse=maybe_worse,
        obstacles=_Obstacles.among(rows, report),
        shares=shares(best, report.lineage) if best else [],
        forecasts=_forecast_groups(report),
        stopped=[r for r in report.search.refused if r.why.startswith(OBJECTION)],
    )
