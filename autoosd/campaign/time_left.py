"""How long a campaign that is under way will still take."""

from collections.abc import Sequence

from autoosd.campaign import estimate
from autoosd.campaign.estimate import Pace
from autoosd.change import BUILD, RUNTIME
from autoosd.deploy.whole import Needs
from autoosd.experiment import PGO_ADVISOR, runs_for
from autoosd.knobs.kinds import at_stage
from autoosd.settings import Settings
from autoosd.trial.records import Campaign, Trial, hours_of
from autoosd.watchdog.drill import PURPOSES, Drill

_CONFIRMED = 0.5  # the share of trials that is expected to pass their screening


def drill_stages_left(drill: Drill | None) -> int:
    """Return how many of the drill's stages have yet to pass."""
    if drill and drill.ended:
        return 0
    return len(PURPOSES) - (list(PURPOSES).index(drill.stage) if drill else 0)


def seconds_left(
    settings: Settings, campaign: Campaign, trials: Sequence[Trial], drill: Drill | None, pace: Pace
) -> float:
    """Return the likely time to the campaign's end, if nothing delays a reboot.

    `pace` is a first guess, which the campaign's own trials correct.
    """
    pace, stages = pace.learn(trials), campaign.setup.stages
    seconds = 0.0
    if stages != [RUNTIME]:
        seconds += estimate.drill_seconds(settings, pace) * drill_stages_left(drill) / len(PURPOSES)
    unfinished = [trial for trial in trials if not trial.outcome]
    seconds += sum(_rest_of(trial, settings, pace) for trial in unfinished)
    if campaign.request.purpose != "tune":
        return seconds
    budget = settings.campaign
    hours = budget.hours - hours_of(trials) - seconds / 3600
    trims = sum(trial.experiment.purpose == "trim" for trial in trials)
    rest = budget.but(
        trials=0 if trims else max(budget.trials - sum(trial.counts for trial in trials), 0),
        trim_trials=max(budget.trim_trials - trims, 0),
        hours=max(hours, 0),
        pgo=campaign.setup.can_train and all(t.experiment.advisor != PGO_ADVISOR for t in trials),
    )
    later = estimate.estimate(settings.but(campaign=rest), stages, pace, True, _CONFIRMED, Needs())
    return seconds + later.seconds


def _rest_of(trial: Trial, settings: Settings, pace: Pace) -> float:
    bench, builds = settings.bench, bool(at_stage(trial.own, BUILD))
    kernels = len(set(trial.schedule)) or (3 if builds else 2)
    if trial.schedule:
        is_screening, planned = trial.is_screening, len(trial.schedule) - trial.measured
    else:
        is_screening = bench.screen and trial.experiment.is_screened
        planned = kernels * (bench.screen_boots if is_screening else bench.boots)
    confirming = kernels * bench.boots * _CONFIRMED if is_screening else 0
    if trial.experiment.purpose == "point":
        confirming = 0
    elif trial.phase == "queued":
        planned += runs_for(trial.experiment.sweeps, settings.campaign.sweep_runs)
    seconds = planned * (pace.screening if is_screening else pace.measuring)
    seconds += confirming * pace.measuring
    if not trial.live:
        seconds += (planned + confirming) * pace.jump + pace.reboot
    return seconds + (pace.build if builds and not trial.kernels else 0)
