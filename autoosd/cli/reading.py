"""Commands that read a campaign: status, trials and show."""

from argparse import Namespace
from collections.abc import Sequence
from contextlib import closing
from typing import Any

from autoosd.cli.output import Reply, table
from autoosd.errors import InputError
from autoosd.kconfig import config as configs
from autoosd.knobs import Change, of_kind
from autoosd.search.champion import champion
from autoosd.trial import machine
from autoosd.trial.records import Trial
from autoosd.trial.store import Store

_NO_CAMPAIGN = "No campaign has run. `systemctl start autoosd` starts one."


def _summary(changes: Sequence[Change]) -> str:
    words = [change.setting for change in of_kind(changes, "cmdline")]
    if symbols := len(of_kind(changes, "kconfig")):
        words.append(f"{'+ ' if words else ''}{symbols} Kconfig change{'s' * (symbols > 1)}")
    return " ".join(words)


def _trial_data(trial: Trial) -> dict[str, Any]:
    own, stock = trial.against_baseline, trial.against_stock
    return {
        "id": trial.id,
        "campaign": trial.campaign,
        "advisor": trial.advisor,
        "phase": trial.phase,
        "outcome": trial.outcome,
        "cause": trial.cause,
        "changes": [change.dump() for change in trial.changes],
        **(own.dump() if own else dict.fromkeys(["verdict", "ratio", "low", "high", "note"])),
        "against_stock": stock.dump() if stock else None,
        "seconds": trial.seconds,
    }


def trials(arguments: Namespace) -> Reply:
    with closing(Store(arguments.state_dir)) as store:
        stored = store.trials()
    header = ["TRIAL", "OUTCOME", "AGAINST BASELINE", "AGAINST STOCK", "ADVISOR", "CHANGES"]
    rows = [
        [
            trial.id,
            trial.outcome or trial.phase,
            trial.against_baseline or "-",
            trial.against_stock or "-",
            trial.advisor,
            _summary(trial.changes),
        ]
        for trial in stored
    ]
    causes = [f"Trial {trial.id}: {trial.cause}" for trial in stored if trial.cause]
    text = "\n".join([table([header, *rows]), *causes]) if stored else "There are no trials yet."
    return Reply({"trials": [_trial_data(trial) for trial in stored]}, text)


def status(arguments: Namespace) -> Reply:
    with closing(Store(arguments.state_dir)) as store:
        campaign = store.campaign()
        stored = store.trials(campaign) if campaign else []
    if not campaign:
        return Reply({"campaign": None, "status": "none", "champion": None}, _NO_CAMPAIGN)
    best, now = champion(stored), machine.current_trial(stored)
    ended, hours = sum(trial.phase == "ended" for trial in stored), machine.hours_spent(stored)
    rows = [
        [f"Campaign {campaign.id}:", ": ".join(filter(None, [campaign.status, campaign.note]))],
        ["Objective:", campaign.objective],
        ["Advisor:", campaign.advisor],
        ["Stock:", campaign.stock.release],
        ["Trials:", f"{ended} ended, in {hours:.1f} hours"],
    ]
    if now:
        boots = f", {now.measured} of {len(now.schedule)} boots measured" if now.schedule else ""
        rows.append(["Now:", f"trial {now.id}, {now.phase}{boots}"])
    crowned = best and f"trial {best.id}, {best.against_stock}: {_summary(best.changes)}"
    rows.append(["Champion:", crowned or "none"])
    data = {
        "campaign": campaign.id,
        "status": campaign.status,
        "note": campaign.note,
        "objective": campaign.objective,
        "advisor": campaign.advisor,
        "stock": campaign.stock.release,
        "trials_ended": ended,
        "hours": round(hours, 3),
        "trial": _trial_data(now) if now else None,
        "champion": _trial_data(best) if best else None,
    }
    return Reply(data, table(rows))


def show(arguments: Namespace) -> Reply:
    with closing(Store(arguments.state_dir)) as store:
        trial = store.trial(arguments.trial)
        if not trial:
            raise InputError(f"there is no trial {arguments.trial}", "see `autoosctl trials`")
        resolved = []
        if trial.config and trial.baseline:
            resolved = configs.difference(store.config(trial.baseline), store.config(trial.config))
    own = trial.against_baseline
    facts = {
        f"Trial {trial.id}:": trial.outcome or trial.phase,
        "Cause:": trial.cause,
        "Advisor:": trial.advisor,
        "Against baseline:": own and f"{own} {own.note}",
        "Against stock:": trial.against_stock,
        "Kernel:": trial.kernels["candidate"].image if trial.kernels else "",
        "Seconds:": ", ".join(f"{phase} {spent:.0f}" for phase, spent in trial.seconds.items()),
    }
    changes = [[change.setting, change.old or "-", change.reason] for change in trial.changes]
    boots = [
        [number, boot.role, boot.phase, f"{boot.sample.score:.1f}" if boot.sample else boot.cause]
        for number, boot in enumerate(trial.boots, 1)
    ]
    sections = [
        table([name, value] for name, value in facts.items() if value),
        table([["CHANGE", "WAS", "REASON"], *changes]),
        resolved and f"After olddefconfig: {' '.join(c.setting for c in resolved)}",
        boots and table([["BOOT", "KERNEL", "STATE", "SCORE OR CAUSE"], *boots]),
    ]
    data = _trial_data(trial) | {
        "resolved": [change.dump() for change in resolved],
        "kernels": {role: kernel.dump() for role, kernel in trial.kernels.items()},
        "boots": [
            {key: boot.dump()[key] for key in ("role", "phase", "cause", "sample")}
            for boot in trial.boots
        ],
    }
    return Reply(data, "\n\n".join(section for section in sections if section))
