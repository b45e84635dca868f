"""One campaign, gathered from the store."""

from dataclasses import dataclass

from autoosd.errors import AutoosdError
from autoosd.kconfig import config as configs
from autoosd.knobs import Change
from autoosd.search.champion import champion
from autoosd.trial.records import Campaign, Trial
from autoosd.trial.store import Store


@dataclass(frozen=True)
class Findings:
    campaign: Campaign
    trials: list[Trial]
    champion: Trial | None
    resolved: list[Change]  # all in which the champion's config differs from the baseline

    @classmethod
    def of(cls, store: Store, number: int | None = None) -> "Findings":
        """By default, the latest campaign that has tried anything."""
        for campaign in store.campaigns():
            trials = store.trials(campaign) if number in (None, campaign.id) else []
            if trials:
                best, resolved = champion(trials), []
                if best and best.config and best.baseline:
                    old, new = store.config(best.baseline), store.config(best.config)
                    resolved = configs.difference(old, new)
                return cls(campaign, trials, best, resolved)
        which = f"campaign {number} has no" if number else "there are no"
        raise AutoosdError(f"{which} trials", "`systemctl start autoosd` starts a campaign")
