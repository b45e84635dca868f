"""What some changes give up, and which metrics they make worse."""

from collections.abc import Sequence

from autoosd.bench.metrics import Shift
from autoosd.change import Change
from autoosd.experiment import Costs
from autoosd.knobs.catalog import entries
from autoosd.machine import features
from autoosd.report.trials import Tone

_BY_CATALOG = {"free": "No feature", "feature": "A feature: see the reason"}


def given_up(change: Change, costs: Costs) -> list[tuple[str, Tone]]:
    """Describe what one change gives up. `costs` are those of all the changes that it is among."""
    found: list[tuple[str, Tone]] = []
    if change.knob in costs.defences:
        found.append(("Lowers a defence", "bad"))
    if change.knob in costs.unclassified:
        found.append(("Not classified for security", "warn"))
    lost = (name for name in features.given_up([change]) if name in costs.features)
    found += [(features.describe(name), "plain") for name in lost]
    entry = entries().get(change.assignment)
    return found or [(_BY_CATALOG.get(entry.price if entry else "", "Not known"), "plain")]


def riskiest_first(changes: Sequence[Change], costs: Costs) -> list[Change]:
    """Sort changes so that a shortened list hides none that bears on security."""
    return sorted(
        changes, key=lambda c: (c.knob not in costs.defences, c.knob not in costs.unclassified)
    )


def tone_of(shift: Shift, margin_percent: float) -> Tone:
    """Return "good" or "bad" for a metric that clearly moved, and "warn" if it may be worse."""
    if shift.low and shift.high and not shift.low <= 1 <= shift.high:
        return "good" if (shift.high < 1) == shift.lower_is_better else "bad"
    return "warn" if shift.breaks(margin_percent) else "plain"


def worse(metrics: Sequence[Shift], margin_percent: float) -> tuple[list[Shift], list[Shift]]:
    """Return the metrics that got worse by more than the margin: clearly, and perhaps by chance.

    The largest loss comes first.
    """
    losing = [shift for shift in metrics if shift.breaks(margin_percent)]
    losing.sort(key=lambda shift: -abs((shift.ratio or 0) - 1))
    clear = [shift for shift in losing if tone_of(shift, margin_percent) == "bad"]
    return clear, [shift for shift in losing if shift not in clear]
