"""The end of a campaign: its champion may be promoted, and its other kernels are deleted."""

from collections.abc import Sequence

from autoosd import notices
from autoosd.deploy import history, whole
from autoosd.deploy import record as promotions
from autoosd.deploy.champions import Champions
from autoosd.host.journal import Event, report
from autoosd.settings import Settings
from autoosd.trial import control
from autoosd.trial.board import Board
from autoosd.trial.interrupt import leave
from autoosd.trial.records import Campaign, Trial
from autoosd.trial.store import Store


def close(store: Store, board: Board, settings: Settings, campaign: Campaign) -> None:
    """Leave a campaign that is no longer active, and say what has come of it."""
    trials, best = store.trials(campaign), Champions(store, settings).champion()
    completes = campaign.request.completes
    if campaign.status == "finished" and (
        chosen := _to_promote(store, settings, campaign, trials, best)
    ):
        _promote(store, board, settings, campaign, chosen)
    elif completes and campaign.ended:
        _post_notice(store, f"trial {completes} is not promoted; see `autoosctl status`")
    if campaign.ended and campaign.request.purpose != "drill":
        remove_unneeded_kernels(store, board, settings, trials, goes_on=False)
    leave(store, campaign, campaign.status, campaign.note)
    result = "no champion"
    if best:
        assert best.observation.against_stock
        result = f"trial {best.id} is champion, at {best.observation.against_stock.in_percent}"
    message = f"campaign {campaign.id} {campaign.status}: {campaign.note}; {result}"
    if campaign.status == "failed":
        notices.post(store.directory, "attention", message)
    elif not campaign.request.lease and campaign.request.purpose != "carry":
        notices.post(store.directory, "finished", message)
    report(Event.CAMPAIGN_ENDED, message, status=campaign.status)


def remove_unneeded_kernels(
    store: Store, board: Board, settings: Settings, trials: Sequence[Trial], goes_on: bool
) -> None:
    """Delete the kernels that neither a champion nor the rest of this campaign can need."""
    champions = Champions(store, settings)
    keep = [best.kernels["candidate"] for best in champions.worth_keeping()]
    for trial in trials:
        # A rollout promotes it next, and the next lease may want the same baseline.
        if trial.experiment.purpose == "sample" and trial.outcome == "measured":
            keep += trial.kernels.values()
        elif goes_on and "baseline" in trial.kernels:
            keep.append(trial.kernels["baseline"])
        elif trial.experiment.whole and trial.observation.proved:  # a carry promotes it next
            keep.append(trial.kernels["candidate"])
    if goes_on and (booted := champions.among(trial for trial in trials if not trial.live)):
        keep.append(booted.kernels["candidate"])
    board.kernels.remove_all_but([*keep, *history.kernels_to_keep(store.directory)])


def _to_promote(
    store: Store, settings: Settings, campaign: Campaign, trials: list[Trial], best: Trial | None
) -> Trial | None:
    """Return the trial that `promote` has had completed, or that `champion.automatic` takes."""
    if campaign.request.purpose == "carry":
        return None  # following.py does that
    if completes := campaign.request.completes:
        if trials and trials[0].outcome == "passed":
            return store.trial(completes)
        return next((trial for trial in trials if trial.observation.proved), None)
    if not (best and best.experiment.campaign == campaign.id and settings.champion.automatic):
        return None
    # The promoted one may be a rollout's, or the user's own choice.
    old, setup = promotions.stored(store.directory).load(), campaign.setup
    if not old or old.dropped:
        return best
    if (old.stock, old.tuning.benchmark_id) != (setup.stock_identity, setup.benchmark_id):
        return best
    score = best.observation.against_stock
    return best if score and (score.low or 0) > old.tuning.against_stock.ratio else None


def _promote(
    store: Store, board: Board, settings: Settings, campaign: Campaign, best: Trial
) -> None:
    constraints = board.facts.constraints(campaign.setup.cmdline, campaign.setup.stock.release)
    why = str(promotions.objection(best, settings, constraints, campaign.request.approved) or "")
    if missing := whole.missing(best.lacks, settings):
        why = why or f"its kernel lacks {missing}; `autoosctl promote` completes it"
    if why:
        _post_notice(store, f"trial {best.id} is not promoted: {why}")
        return
    own = store.campaign(best.experiment.campaign) or campaign
    history.promote(store.directory, promotions.of_trial(own, best, board.health.snapshot()))
    if campaign.request.now:
        promotions.make_due(store.directory, board.booter.running().boot_id)
        control.start_following(store.directory)
    losses = "; ".join(promotions.losses(best, settings)) or "nothing"
    message = f"trial {best.id} is promoted, from the next boot on; it gives up {losses}"
    report(Event.CHAMPION, message)


def _post_notice(store: Store, message: str) -> None:
    notices.post(store.directory, "attention", message)
    report(Event.NOTICE, message)
