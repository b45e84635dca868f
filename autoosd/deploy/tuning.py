"""A proved result, apart from any binary, and what can rule it out."""

from collections.abc import Sequence

from autoosd.bench.verdict import Comparison
from autoosd.change import Change
from autoosd.errors import AutoosdError
from autoosd.experiment import Costs
from autoosd.knobs.constraints import Constraints
from autoosd.knobs.policy import untraded
from autoosd.schema import Frozen
from autoosd.settings import Settings
from autoosd.trial.records import Campaign, Trial


class Tuning(Frozen):
    """Changes with their reasons, what they give up, and the evidence for their gain."""

    changes: list[Change]
    costs: Costs
    trial: int
    against_stock: Comparison
    benchmark_id: str
    measured_on: str  # the stock kernel's release

    @classmethod
    def of(cls, campaign: Campaign, trial: Trial) -> "Tuning":
        """Return what a trial of this campaign has shown."""
        return cls(
            changes=trial.changes,
            costs=trial.experiment.costs,
            trial=trial.id,
            against_stock=trial.observation.against_stock or Comparison(verdict="unsure", ratio=1),
            benchmark_id=campaign.setup.benchmark_id,
            measured_on=campaign.setup.stock.release,
        )


def objection(
    changes: Sequence[Change], costs: Costs, settings: Settings, constraints: Constraints
) -> AutoosdError | None:
    """Say why the settings, the administrator or the machine's software rule these changes out."""
    if lowered := untraded(costs.defences, settings.security):
        return AutoosdError(
            f"it lowers {', '.join(lowered)}, which security.trade does not give up",
            'start a new campaign, or name them there and set security.policy = "trade"',
        )
    for name in costs.features:
        if name not in settings.champion.give_up and (why := constraints.missed([name])):
            return AutoosdError(why, f'start a new campaign, or add "{name}" to champion.give_up')
    forgone = {name.replace("-", "_") for name in settings.build.forgo}
    added = [name for name in constraints.added_modules if name not in forgone]
    if added and any(change.is_built_in for change in changes):
        return AutoosdError(
            f"its kernel lacks {', '.join(added)}, and only modules of DKMS are rebuilt",
            "start a new campaign, or name them in build.forgo",
        )
    for change in changes:
        if not constraints.is_set(change) and (why := constraints.overridden(change)):
            return AutoosdError(
                f"with {change.setting}, {why}", "start a new campaign, or remove that setting"
            )
    return None
