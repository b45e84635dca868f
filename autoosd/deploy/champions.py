"""Who is champion under the present policy. Every command and the daemon ask here."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache

from autoosd.deploy import whole
from autoosd.deploy.tuning import objection
from autoosd.errors import AutoosdError
from autoosd.knobs.constraints import Constraints
from autoosd.search.champion import champion
from autoosd.settings import Settings
from autoosd.trial.records import Campaign, Trial
from autoosd.trial.store import Store


@dataclass(frozen=True)
class Champions:
    """Judges the stored trials by the settings, and by what the machine was last seen to need."""

    store: Store
    settings: Settings

    def objection(self, trial: Trial) -> AutoosdError | None:
        """Say why this trial cannot be champion, however well it scores."""
        constraints = self.store.constraints.load() or Constraints()
        if why := objection(trial.changes, trial.experiment.costs, self.settings, constraints):
            return why
        if trial.incomplete and whole.missing(trial.lacks, self.settings):
            return AutoosdError(
                f"its whole kernel came to nothing: {trial.incomplete}",
                f"`autoosctl promote --trial {trial.id}` tries again",
            )
        return None

    def allowed(self, trials: Iterable[Trial]) -> list[Trial]:
        """Return those that have proved a gain, and that nothing rules out."""
        return [trial for trial in trials if trial.observation.proved and not self.objection(trial)]

    def among(self, trials: Iterable[Trial]) -> Trial | None:
        """Return the best of those that are allowed."""
        return champion(self.allowed(trials))

    def contenders(self, up_to: Campaign | None = None) -> dict[str, list[Trial]]:
        """Return the proved trials on the latest campaign's stock kernel, by their benchmark.

        Those of different benchmarks cannot be compared. The latest benchmark comes first.
        """
        if not (latest := up_to or self.store.campaign()):
            return {}
        groups: dict[str, list[Trial]] = {}
        campaign_of = cache(self.store.campaign)
        for trial in reversed(self.store.proved_trials(latest.setup.stock_identity)):
            own = campaign_of(trial.experiment.campaign)
            if own and own.id <= latest.id:
                groups.setdefault(own.setup.benchmark_id, []).append(trial)
        return groups

    def champion(self, up_to: Campaign | None = None) -> Trial | None:
        """Return the machine's champion, or the one that stood after the campaign `up_to`.

        That of the benchmark which is set now goes before those of earlier benchmarks.
        """
        groups = self.contenders(up_to)
        if up_to:
            return self.among(groups.get(up_to.setup.benchmark_id, []))
        ranked = [groups.get(self.settings.benchmark_id, []), *groups.values()]
        return next(filter(None, map(self.among, ranked)), None)

    def passed_over(self) -> list[tuple[Trial, AutoosdError]]:
        """Return each trial that would be champion but for an objection, with that."""
        bests = filter(None, map(champion, self.contenders().values()))
        return [(best, why) for best in bests if (why := self.objection(best))]

    def worth_keeping(self) -> list[Trial]:
        """Return the trials that are champion, or would be under other settings."""
        groups = self.contenders().values()
        return [best for group in groups for best in (champion(group), self.among(group)) if best]


def lineage(store: Store, best: Trial) -> list[Trial]:
    """Return the trials of the campaign whose search has found a champion's changes."""
    while (
        best.experiment.purpose == "complete"
        and best.experiment.rival
        and (rival := store.trial(best.experiment.rival))
    ):
        best = rival
    return store.trials(store.campaign(best.experiment.campaign))


def boots_to_find(store: Store, number: int) -> int:
    """Return how many boots the campaign took that has found a trial's changes. 0 if unknown."""
    trials = lineage(store, trial) if (trial := store.trial(number)) else []
    return sum(len(each.boots) for each in trials if not each.live)
