"""One campaign, gathered from the store."""

from dataclasses import dataclass

from autoosd.build.kconfig import config as configs
from autoosd.change import Change
from autoosd.deploy import record
from autoosd.deploy.champions import Champions, lineage
from autoosd.errors import AutoosdError
from autoosd.settings import Settings
from autoosd.trial.records import Campaign, Trial
from autoosd.trial.store import Store


@dataclass(frozen=True)
class Findings:
    """A campaign with its trials and the champion, as the report and the exports show them."""

    campaign: Campaign
    trials: list[Trial]
    champion: Trial | None  # which an earlier campaign may have found
    ruled_out: dict[int, AutoosdError]  # by trial: why the settings forbid its proved gain
    margin_percent: float
    lineage: list[Trial]  # the trials that tell what the champion's changes are worth
    resolved: list[Change]  # all in which the champion's config differs from the baseline
    losses: list[str]  # what the champion gives up

    @classmethod
    def of(cls, store: Store, settings: Settings, number: int | None = None) -> "Findings":
        """Gather the campaign with this number, which must have trials.

        By default it is the latest that has tried anything with the champion's benchmark.
        """
        champions = Champions(store, settings)
        best = None if number else champions.champion()
        found_in = store.campaign(best.experiment.campaign) if best else None
        for campaign in store.campaigns():
            if number and campaign.id != number:
                continue
            if found_in and campaign.setup.benchmark_id != found_in.setup.benchmark_id:
                continue
            if not (trials := store.trials(campaign)):
                continue
            if number:
                best = champions.champion(campaign)
            proved = (trial for trial in trials if trial.observation.proved)
            return cls(
                campaign,
                trials,
                best,
                ruled_out={t.id: why for t in proved if (why := champions.objection(t))},
                margin_percent=settings.bench.margin_percent,
                lineage=lineage(store, best) if best else [],
                resolved=_resolved(store, best) if best else [],
                losses=record.losses(best, settings) if best else [],
            )
        which = f"campaign {number} has no" if number else "there are no"
        raise AutoosdError(f"{which} trials", "`systemctl start autoosd` starts a campaign")


def _resolved(store: Store, trial: Trial) -> list[Change]:
    """Return all in which a trial's config differs from its baseline."""
    baseline, config = trial.experiment.baseline, trial.experiment.config
    if not (baseline and config):
        return []
    return configs.difference(store.config(baseline), store.config(config))
