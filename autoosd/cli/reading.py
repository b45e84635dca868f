"""Commands that read the trials: trials and show."""

from argparse import Namespace
from collections import Counter
from collections.abc import Sequence
from typing import Any

from autoosd.build.kconfig import config as configs
from autoosd.change import Change
from autoosd.cli.output import Reply, table
from autoosd.cli.state import open_store
from autoosd.errors import InputError, one_line
from autoosd.machine import features
from autoosd.trial import wording
from autoosd.trial.evidence import Evidence
from autoosd.trial.records import Trial
from autoosd.trial.store import Store

_SHOWN = 40  # lines of a log; --json has all that were kept


def summary(changes: Sequence[Change]) -> str:
    """Return changes as one line, in which Kconfig changes are only counted."""
    words = [change.setting for change in changes if not change.is_symbol]
    if symbols := sum(change.is_symbol for change in changes):
        count = f"{symbols} Kconfig {'changes' if symbols > 1 else 'change'}"
        words.append(f"+ {count}" if words else count)
    return " ".join(words)


def _origin(trial: Trial) -> str:
    experiment = trial.experiment
    if experiment.point_of:
        return f"sweep for trial {experiment.point_of}"
    if experiment.corrects:
        part = "probe" if experiment.purpose == "probe" else "rest"
        return f"{part} of trial {experiment.corrects}"
    doing = {"trim": "trimming", "complete": "completion"}.get(experiment.purpose)
    return f"{doing} of trial {experiment.rival}" if doing else experiment.advisor


def trial_data(trial: Trial) -> dict[str, Any]:
    """Return a trial as `--json` gives it."""
    own, stock = trial.observation.against_baseline, trial.observation.against_stock
    return {
        "id": trial.id,
        "campaign": trial.experiment.campaign,
        "advisor": trial.experiment.advisor,
        "purpose": trial.experiment.purpose,
        "corrects": trial.experiment.corrects,
        "point_of": trial.experiment.point_of,
        "hypothesis": trial.experiment.hypothesis,
        "phase": trial.phase,
        "outcome": trial.outcome,
        "cause": trial.observation.cause,
        "changes": [change.dump() for change in trial.changes],
        "confirmed": trial.measured > trial.screened,
        "broken_guards": trial.observation.broken_guards,
        "defences": trial.experiment.costs.defences,
        "unclassified": trial.experiment.costs.unclassified,
        "features": trial.experiment.costs.features,
        "lacks": trial.lacks,
        **(own.dump() if own else dict.fromkeys(["verdict", "ratio", "low", "high", "note"])),
        "against_stock": stock.dump() if stock else None,
        "forecast": trial.forecast and trial.forecast.dump(),
        "seconds": trial.seconds,
    }


def trials(arguments: Namespace) -> Reply:
    """List the trials of all campaigns."""
    with open_store(arguments) as store:
        stored = store.trials()
    points = Counter(trial.experiment.point_of for trial in stored)
    listed = [trial for trial in stored if not trial.experiment.point_of]
    header = ["TRIAL", "RESULT", "AGAINST STOCK", "FROM", "CHANGES"]
    rows = [
        [
            trial.id,
            wording.result(trial),
            score.in_percent if (score := trial.observation.against_stock) else "-",
            _origin(trial),
            summary(trial.changes),
        ]
        for trial in listed
    ]
    causes = [f"Trial {trial.id}: {why}" for trial in listed if (why := wording.reason(trial))]
    causes += [
        f"Trial {trial.id}: {points[trial.id]} single runs, not listed here, chose its values"
        for trial in listed
        if points[trial.id]
    ]
    text = "\n".join([table([header, *rows]), *causes]) if stored else "There are no trials yet."
    return Reply({"trials": [trial_data(trial) for trial in stored]}, text)


def _evidence(store: Store, trial: Trial) -> dict[int, Evidence | None]:
    """Return the evidence by the boot's number, with None where only root may read it."""
    found: dict[int, Evidence | None] = {}
    for number in range(1, len(trial.boots) + 1):
        try:
            if evidence := store.evidence(trial.id, number).load():
                found[number] = evidence
        except PermissionError:
            found[number] = None
    return found


def _evidence_text(number: int, evidence: Evidence | None) -> str:
    if not evidence:
        return f"Boot {number} left logs, which only root may read."
    bit = "says that it reset the machine" if evidence.watchdog_bit else "reports nothing"
    lines = [f"Boot {number} got as far as: {evidence.reached}. The watchdog {bit}."]
    for name, log in (("pstore", evidence.pstore), ("The journal", evidence.journal)):
        lines += [f"{name} has {len(log) or 'no'} lines.", *(f"    {x}" for x in log[-_SHOWN:])]
    return "\n".join(lines)


def show(arguments: Namespace) -> Reply:
    """Show one trial's changes, boots and evidence."""
    with open_store(arguments) as store:
        trial = store.trial(arguments.trial)
        if not trial:
            raise InputError(f"there is no trial {arguments.trial}", "see `autoosctl trials`")
        resolved, left = [], _evidence(store, trial)
        if trial.experiment.config and trial.experiment.baseline:
            resolved = configs.difference(
                store.config(trial.experiment.baseline), store.config(trial.experiment.config)
            )
    seen, has_baseline = trial.observation, "baseline" in trial.schedule
    own, stock, screening = seen.against_baseline, seen.against_stock, seen.screening
    first = f"the first {trial.screened} {'turns' if trial.live else 'boots'}"
    facts = {
        f"Trial {trial.id}:": wording.result(trial),
        "Note:": wording.reason(trial),
        "From:": _origin(trial),
        "Hypothesis:": trial.experiment.hypothesis,
        "Lowers defences:": " ".join(trial.experiment.costs.defences),
        "Unclassified:": " ".join(trial.experiment.costs.unclassified),
        "Gives up:": "; ".join(map(features.describe, trial.experiment.costs.features)),
        "Without effect:": " ".join(trial.observation.inert),
        "Against stock:": stock and stock.in_percent,
        "Against stock rebuilt:": has_baseline and own and own.in_percent,
        "Screening:": screening and f"{screening.ratio - 1:+.1%} against stock, in {first}",
        "Kernel:": trial.kernels["candidate"].image if trial.kernels else "",
        "Seconds:": ", ".join(f"{phase} {spent:.0f}" for phase, spent in trial.seconds.items()),
    }
    changes = [[change.setting, change.old or "-", change.reason] for change in trial.changes]
    boots = [
        [number, boot.role, boot.phase, f"{boot.sample.score:.6g}" if boot.sample else boot.cause]
        for number, boot in enumerate(trial.boots, 1)
    ]
    sections = [
        table([name, value] for name, value in facts.items() if value),
        table([["CHANGE", "WAS", "REASON"], *changes]),
        resolved and f"After olddefconfig: {' '.join(c.setting for c in resolved)}",
        boots
        and table(
            [["TURN" if trial.live else "BOOT", "KERNEL", "STATE", "SCORE OR CAUSE"], *boots]
        ),
        seen.profile and "\n".join(["Its profile:", *map(one_line, seen.profile.summary())]),
        *(_evidence_text(number, evidence) for number, evidence in left.items()),
    ]
    data = trial_data(trial) | {
        "resolved": [change.dump() for change in resolved],
        "kernels": {role: kernel.dump() for role, kernel in trial.kernels.items()},
        "boots": [
            {key: boot.dump()[key] for key in ("role", "phase", "cause", "sample")}
            | {"evidence": (evidence := left.get(number)) and evidence.dump()}
            for number, boot in enumerate(trial.boots, 1)
        ],
    }
    return Reply(data, "\n\n".join(section for section in sections if section))
