"""The command that says what a campaign is doing, and what it has found."""

import json
import sys
import time
from argparse import Namespace
from dataclasses import dataclass, field
from typing import Any

from autoosd.campaign import time_left
from autoosd.campaign.estimate import Pace
from autoosd.cli.output import Reply, duration, table
from autoosd.cli.reading import summary, trial_data
from autoosd.cli.state import open_store
from autoosd.deploy import history, record, updates, verification
from autoosd.deploy.champions import Champions
from autoosd.deploy.record import Promotion
from autoosd.errors import InputError
from autoosd.host import cmdline, kernel, systemd
from autoosd.kexec.reboot import CHAMPION_PARAMETER
from autoosd.settings import STATE_DIR, Settings
from autoosd.settings_files import load_settings
from autoosd.trial.records import Campaign, Trial
from autoosd.trial.store import Store
from autoosd.watchdog.drill import PURPOSES, Drill

_REFUSALS_SHOWN = 5
_WATCH_SECONDS = 5
_BOOT_STEPS = {
    "jumping": "starting",
    "checking": "checking the health of",
    "measuring": "measuring",
}


@dataclass
class _Status:
    """The answer as it is put together: rows for a person, and keys for a script."""

    rows: list[tuple[str, str]] = field(default_factory=list)
    data: dict[str, Any] = field(default_factory=dict)

    def add(self, label: str, text: str | None, **data: Any) -> None:
        """Add keys, and a row unless its text is empty."""
        self.rows += [(f"{label}:", text)] if text else []
        self.data |= data


def status(arguments: Namespace) -> Reply | None:
    """Show the latest campaign, the champion, the promotion and the drill."""
    if not arguments.watch:
        return current(arguments)
    try:
        _watch(arguments)
    except KeyboardInterrupt:  # the usual way to leave, which changes nothing
        print()
    return None


def _watch(arguments: Namespace) -> None:
    """Print the status whenever it changes, until no campaign is active."""
    shown = None
    while True:
        reply = current(arguments)
        if reply.text != shown:
            shown = reply.text
            if arguments.json:
                print(json.dumps(reply.data), flush=True)
            else:
                clear = "\033[H\033[J" if sys.stdout.isatty() else ""
                print(f"{clear}{time.strftime('%T')}\n{shown}\n", flush=True)
        if reply.data["status"] != "active" and not _daemon_line(arguments):
            return
        time.sleep(_WATCH_SECONDS)


def current(arguments: Namespace) -> Reply:
    """Return the status as it is now."""
    answer, mistakes = _Status(), None
    try:
        settings = load_settings(arguments.settings)
    except InputError as error:  # a mistyped setting must not hide the status
        settings, mistakes = Settings(), error.cause
    answer.add("Wrong settings", mistakes, settings_error=mistakes)
    with open_store(arguments) as store:
        campaign = store.campaign()
        if not campaign or campaign.ended:
            answer.add("Daemon", _daemon_line(arguments))
        if not campaign:
            start = "Correct the settings, and then run" if mistakes else "To start one, run"
            text = f"none has run yet. {start} `systemctl start autoosd`."
            answer.add("Campaign", text, campaign=None, status="none", champion=None)
            return Reply(answer.data, table(answer.rows))
        drill = store.drill.load()
        _add_campaign(answer, store, campaign)
        _add_work(answer, store, settings, campaign, drill, _daemon_line(arguments))
        best = _add_results(answer, store, settings, campaign)
    promotion = record.stored(arguments.state_dir).load()
    _add_promotion(answer, promotion)
    if not promotion and (ended := history.earlier(arguments.state_dir)):
        answer.add("Promoted", f"nothing; trial {ended[-1].tuning.trial} was {ended[-1].ending}")
    carry = updates.stored(arguments.state_dir).load()
    _add_updates(answer, settings, promotion, carry)
    answer.add("Drill", _drill_text(drill) if drill else None, drill=drill and _drill_data(drill))
    if not (carry and carry.stages and campaign.ended):  # that goes on by itself
        answer.add("Next", _next_step(campaign, best, promotion))
    return Reply(answer.data, table(answer.rows))


def _daemon_line(arguments: Namespace) -> str:
    """Return the line in which a running daemon says what it is doing."""
    if arguments.state_dir.resolve() != STATE_DIR or not systemd.is_init():
        return ""
    (unit,) = systemd.unit_properties([systemd.DAEMON_UNIT], "ActiveState", "StatusText")
    return unit.get("StatusText", "") if unit["ActiveState"] in ("active", "activating") else ""


def _add_campaign(answer: _Status, store: Store, campaign: Campaign) -> None:
    setup, state = campaign.setup, ": ".join(filter(None, [campaign.status, campaign.note]))
    facts = {"campaign": campaign.id, "status": campaign.status, "note": campaign.note}
    answer.add(f"Campaign {campaign.id}", state, **facts)
    answer.add("Objective", setup.objective, objective=setup.objective)
    answer.add("Advisor", campaign.search.advisor, advisor=campaign.search.advisor)
    answer.add("Stock", setup.stock.release, stock=setup.stock.release)
    ended, seconds = store.totals(campaign)
    text = f"{ended} ended" + (f", in {duration(seconds)}" if ended else "")
    answer.add("Trials", text, trials_ended=ended, hours=round(seconds / 3600, 3))


def _add_work(
    answer: _Status,
    store: Store,
    settings: Settings,
    campaign: Campaign,
    drill: Drill | None,
    daemon_line: str,
) -> None:
    """Add what is being done now, what it waits for, and the time left."""
    answer.data |= dict.fromkeys(["trial", "step", "boot", "boots", "waiting", "seconds_left"])
    if campaign.ended:
        return
    trials = store.trials(campaign)
    unfinished = (trial for trial in trials if not trial.outcome)
    # The trial that runs, or else the next to start: follow-ups go before new advice.
    now = min(unfinished, key=lambda t: (t.phase == "queued", t.counts, t.id), default=None)
    step = _step(now, drill, settings)
    if now and now.phase == "building" and daemon_line.startswith(f"trial {now.id}: building"):
        step = daemon_line  # it counts the objects
    answer.add("Step", step, step=step)
    if now:
        answer.add("Changes", summary(now.changes), trial=trial_data(now))
        if now.schedule:
            answer.data |= {"boot": _boot_number(now), "boots": len(now.schedule)}
    running = _running_kernel()
    answer.add("Running", running, running=running)
    if daemon_line.startswith("waiting"):
        answer.add("Waiting", daemon_line.removeprefix("waiting").strip(": "), waiting=daemon_line)
    left = time_left.seconds_left(settings, campaign, trials, drill, Pace.guessed())
    answer.add("Time left", f"about {duration(left)}", seconds_left=round(left))


def _boot_number(trial: Trial) -> int:
    return min(trial.measured + 1, len(trial.schedule))


def _step(trial: Trial | None, drill: Drill | None, settings: Settings) -> str:
    if drill and not drill.ended:
        number = len(PURPOSES) - time_left.drill_stages_left(drill) + 1
        return f"watchdog drill, test {number} of {len(PURPOSES)}: {PURPOSES[drill.stage]}"
    if not trial:
        return "choosing what to try"
    if trial.phase != "booting":
        doing = "building" if trial.experiment.config else "preparing"
        return f"trial {trial.id}: {'queued' if trial.phase == 'queued' else doing}"
    unit, number = "turn" if trial.live else "boot", _boot_number(trial)
    text = f"trial {trial.id}, {unit} {number} of {len(trial.schedule)}"
    if trial.is_screening:
        more = len(set(trial.schedule)) * settings.bench.boots
        text += f" ({more} more if the candidate looks faster)"
    boot = trial.open_boot
    return f"{text}: {_BOOT_STEPS[boot.phase]} the {boot.role} kernel" if boot else text


def _running_kernel() -> str:
    words = cmdline.parameters(kernel.command_line())
    number, _, role = words.get("autoosd.trial", "").partition(":")
    if role:
        return f"{kernel.release()}, as the {role} kernel of trial {number}"
    which = "the champion" if CHAMPION_PARAMETER in words else "the stock kernel"
    return f"{kernel.release()}, {which}"


def _add_results(
    answer: _Status, store: Store, settings: Settings, campaign: Campaign
) -> Trial | None:
    """Add what was refused, the champion, and those that are ruled out. Returns the champion."""
    refused = campaign.search.refused
    for refusal in refused[-_REFUSALS_SHOWN:]:
        answer.add("Not tried", f"{refusal.change.setting}: {refusal.why}")
    answer.data["refused"] = [refusal.dump() for refusal in refused]
    champions = Champions(store, settings)
    best, text = champions.champion(), "none" if campaign.ended else "none so far"
    if best and (score := best.observation.against_stock):
        text = f"trial {best.id}, {score.in_percent} against stock: {summary(best.changes)}"
    answer.add("Champion", text, champion=trial_data(best) if best else None)
    passed_over = {trial.id: str(why) for trial, why in champions.passed_over()}
    for trial in store.trials_past_a_guard(campaign):
        if (score := trial.observation.against_stock) and score.verdict == "better":
            passed_over[trial.id] = "; ".join(trial.observation.broken_guards)
    for number, why in passed_over.items():
        answer.add("Not champion", f"trial {number}: {why}")
    answer.data["not_champion"] = [{"trial": n, "why": why} for n, why in passed_over.items()]
    return best


def _add_promotion(answer: _Status, promotion: Promotion | None) -> None:
    if not promotion:
        answer.data |= {"promoted": None, "overridden": []}
        return
    is_running = promotion.healthy_boot == kernel.boot_id()
    standing = "running" if is_running else "takes effect at the next boot"
    if promotion.due_in == kernel.boot_id():
        standing = "takes effect at a reboot that follows when the reboot policy allows it"
    if promotion.dropped:
        standing = f"dropped: {promotion.dropped}"
    data = {"trial": promotion.trial, "running": is_running, "dropped": promotion.dropped or None}
    answer.add("Promoted", f"trial {promotion.trial}, {standing}", promoted=data)
    drift = verification.drift(promotion)
    answer.data["overridden"] = [finding.dump() for finding in drift]
    for finding in drift:
        text = f"{finding.knob} is {finding.found}, and not {finding.wanted or 'as at boot'}"
        answer.add("Overridden", f"{text}; set by {finding.by}")


def _add_updates(
    answer: _Status, settings: Settings, promotion: Promotion | None, carry: updates.Carry | None
) -> None:
    update = updates.pending_update(promotion, settings) if promotion else None
    answer.add("Update", update, update=update)
    data = carry and {"state": carry.state, "kernel": carry.release, "left_out": carry.left_out}
    answer.add("Carry", updates.describe(carry) if carry else None, carry=data)


def _drill_text(drill: Drill) -> str:
    if drill.stage != "passed":
        return "; ".join(["failed" if drill.ended else "under way", *drill.failures])
    fed, *resets = drill.seconds.values()
    # Under a short counter, only a boot whose driver has probed is given any time.
    allowed = resets[0] if drill.recipe.is_short else min(resets)
    return (
        f"passed by {drill.recipe}; a healthy boot feeds the watchdog after {fed:.0f} s,"
        f" and a hung one is reset after {allowed:.0f} s"
    )


def _drill_data(drill: Drill) -> dict[str, Any]:
    recipe = drill.recipe.dump() if drill.recipes else None
    return {"recipe": recipe} | {key: drill.dump()[key] for key in ("stage", "seconds", "failures")}


def _next_step(campaign: Campaign, best: Trial | None, promotion: Promotion | None) -> str | None:
    if campaign.status == "paused":
        return "`autoosctl resume` goes on, and `autoosctl stop` ends the campaign."
    if campaign.ended and best and not (promotion and promotion.trial == best.id):
        return "`autoosctl report` explains the result, and `autoosctl promote` keeps it."
    return None
