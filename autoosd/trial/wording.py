"""What has become of a trial, in words for the journal and for `autoosctl`."""

from autoosd.trial.records import Trial

_VERDICTS = {"better": "better", "worse": "worse", "same": "no different", "unsure": "undecided"}


def result(trial: Trial) -> str:
    """Return a word or two, such as "better", "rejected" or "failed"."""
    seen = trial.observation
    if not seen.against_baseline:
        return trial.outcome or trial.phase
    if seen.broken_guards or not seen.confirmed:
        return "rejected"
    return _VERDICTS[seen.against_baseline.verdict]


def reason(trial: Trial) -> str:
    """Return why it has that result, or nothing where the figures say it all."""
    seen = trial.observation
    note = seen.against_baseline.note if seen.against_baseline else ""
    return "; ".join(filter(None, [seen.cause, note]))


def finding(trial: Trial) -> str:
    """Return what an ended trial has shown, with its figure."""
    seen = trial.observation
    if trial.experiment.point_of and seen.screening:
        return f"{seen.screening.ratio - 1:+.1%} in one run, for trial {trial.experiment.point_of}"
    figure = ""
    if seen.confirmed and seen.against_baseline:
        figure = f"{result(trial)}, {seen.against_baseline.in_percent}"
    elif seen.against_stock:  # which is what a screening goes by
        figure = seen.against_stock.in_percent
    return "; ".join(filter(None, [figure, reason(trial)])) or "this part of the changes works"
