"""Commands that read about champions: history and verify."""

import time
from argparse import Namespace
from typing import Any

from autoosd.change import Change
from autoosd.cli.output import Reply, table
from autoosd.cli.state import open_store, settings_or_defaults
from autoosd.deploy import history as promotions
from autoosd.deploy import record, updates, verification
from autoosd.deploy.champions import Champions
from autoosd.deploy.record import Promotion
from autoosd.deploy.tuning import Tuning
from autoosd.errors import AutoosdError
from autoosd.host import kernel
from autoosd.search.champion import succession

_CHANGES_SHOWN = 4


def _entry(tuning: Tuning, state: str, why: str = "", since: int = 0) -> dict[str, Any]:
    return {
        "trial": tuning.trial,
        "kernel": tuning.measured_on,
        "against_stock": tuning.against_stock.dump(),
        "changes": [change.dump() for change in tuning.changes],
        "promoted_at": since or None,
        "state": state,
        "why": why,
    }


def _from_trials(champions: Champions) -> list[tuple[Tuning, dict[str, Any]]]:
    """Return each trial that was once the best on its kernel and benchmark, promoted or not."""
    store, found = champions.store, []
    campaigns = store.campaigns()
    latest_of = {campaign.setup.stock_identity: campaign for campaign in reversed(campaigns)}
    by_number = {campaign.id: campaign for campaign in campaigns}
    for latest in latest_of.values():
        for trials in champions.contenders(latest).values():
            line = succession(trials)
            for trial, successor in zip(line, [*line[1:], None], strict=False):
                state, why = "champion", ""
                if successor:
                    state, why = "superseded", f"by trial {successor.id}"
                elif latest is not campaigns[0]:
                    state, why = "outdated", "the stock kernel was updated"
                elif objection := champions.objection(trial):
                    state, why = "passed over", objection.cause
                tuning = Tuning.of(by_number[trial.experiment.campaign], trial)
                found.append((tuning, _entry(tuning, state, why)))
    return found


def _present(promotion: Promotion) -> dict[str, Any]:
    state = "running" if promotion.healthy_boot == kernel.boot_id() else "promoted"
    origin = promotion.origin
    why = promotion.dropped or (f"carried over from trial {origin.trial}" if origin else "")
    return _entry(promotion.tuning, "dropped" if promotion.dropped else state, why, promotion.since)


def _some(changes: list[Change]) -> str:
    words, more = [change.setting for change in changes], len(changes) - _CHANGES_SHOWN
    return " ".join(words[:_CHANGES_SHOWN]) + (f" and {more} more" if more > 0 else "")


def history(arguments: Namespace) -> Reply:
    """List every champion, with its evidence and what became of it."""
    with open_store(arguments) as store:
        found = _from_trials(Champions(store, settings_or_defaults(arguments)))
    for past in promotions.earlier(arguments.state_dir):
        found.append((past.tuning, _entry(past.tuning, past.ending, past.why, past.since)))
    if promotion := record.stored(arguments.state_dir).load():
        found.append((promotion.tuning, _present(promotion)))
    latest = {tuning.trial: (tuning, entry) for tuning, entry in found}
    listed = [latest[number] for number in sorted(latest)]
    rows = [["TRIAL", "KERNEL", "AGAINST STOCK", "PROMOTED", "CHANGES", "WHAT BECAME OF IT"]]
    for tuning, entry in listed:
        since = entry["promoted_at"]
        day = time.strftime("%Y-%m-%d", time.localtime(since)) if since else "-"
        fate = (" " if entry["why"].startswith("by ") else ": ").join(
            filter(None, [entry["state"], entry["why"]])
        )
        facts = (tuning.trial, tuning.measured_on, tuning.against_stock.in_percent, day)
        rows.append([*map(str, facts), _some(tuning.changes), fate])
    text = table(rows) if listed else "There has been no champion yet."
    return Reply({"champions": [entry for _, entry in listed]}, text)


def verify(arguments: Namespace) -> Reply:
    """Say whether each promoted change is in effect. Exits with 1 unless all are."""
    if not (promotion := record.stored(arguments.state_dir).load()):
        raise AutoosdError("no champion is promoted", "`autoosctl promote` promotes one")
    findings = verification.verify(promotion)
    rows = [["CHANGE", "STATE", "FOUND", "SET BY"]]
    for finding in findings:
        setting = Change(knob=finding.knob, new=finding.wanted).setting
        rows.append([setting, finding.state, finding.found, finding.by])
    states = [finding.state for finding in findings]
    ok = states.count("in effect") == len(states)
    lines = [f"{states.count('in effect')} of {len(states)} changes of trial {promotion.trial}"]
    lines[0] += " are in effect."
    if promotion.dropped:
        lines.append(f"It is dropped: {promotion.dropped}")
    elif {finding.by for finding in findings} - {"", verification.UNKNOWN_AUTHOR}:
        lines.append("Your own settings go first: remove that one, or the champion is dropped.")
    elif {"overridden", "not applied"} & set(states):
        lines.append(f"`autoosctl promote --trial {promotion.trial} --now` applies the rest.")
    if update := updates.pending_update(promotion, settings_or_defaults(arguments)):
        lines.append(f"{update}.")
    data = {"trial": promotion.trial, "ok": ok, "changes": [each.dump() for each in findings]}
    return Reply(data, "\n".join([table(rows), "", *lines]), ok)
