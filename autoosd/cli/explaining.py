"""The command that says what a knob does, and why it was or was not tried on this machine."""

import difflib
import textwrap
from argparse import Namespace
from collections.abc import Mapping, Sequence
from typing import Any

from autoosd.agent.advisor import SearchContext
from autoosd.campaign import dry_run
from autoosd.change import BUILD, PARAMETER_PREFIX, SYMBOL_PREFIX, Change
from autoosd.cli.machine import settings_for_user
from autoosd.cli.output import Reply, table
from autoosd.cli.progress import progress
from autoosd.cli.state import open_store
from autoosd.errors import AutoosdError, InputError, one_line
from autoosd.host.absent_hardware import HARDWARE
from autoosd.knobs import tunables
from autoosd.knobs.catalog import Entry, entries
from autoosd.knobs.classes import CLASSES
from autoosd.knobs.kind import KernelFacts
from autoosd.knobs.kinds import KINDS, kind_of, stage_of
from autoosd.machine import features
from autoosd.search import proposal
from autoosd.settings import Settings
from autoosd.trial import wording
from autoosd.trial.records import Request, Trial
from autoosd.trial.store import Store

_LONGEST_HELP = 4000


def full_name(name: str) -> str:
    """Return a knob's name with its kind's prefix, which the user may have left out."""
    if name.startswith(tuple(kind.prefix for kind in KINDS)):
        return name
    if name.startswith("/sys/"):
        return f"sysfs:{name.removeprefix('/sys/')}"
    spellings = [SYMBOL_PREFIX + name.removeprefix("config_").upper()]
    if not name.isupper():
        spellings = [*(kind.prefix + name for kind in KINDS if ":" in kind.prefix), *spellings]
    listed = {entry.change().knob for entry in entries().values()} | tunables.table().keys()
    for knob in spellings:
        if knob in listed or (not name.isupper() and kind_of(knob).discover(knob, KernelFacts())):
            return knob
    return spellings[-1] if name.isupper() else PARAMETER_PREFIX + name


def _context(store: Store, settings: Settings, knob: str) -> tuple[SearchContext, str]:
    """Return what an advisor would be shown, and why this machine cannot tune the knob, if so."""
    request = Request(purpose="try", given=[Change(knob=knob, new="")])
    try:
        campaign = dry_run.campaign(store, settings, request)
        return dry_run.searcher(store, settings, campaign).advice_context(), ""
    except AutoosdError as error:
        return proposal.new_context(settings, {}, None, {}), error.cause


def _standing(
    change: Change, entry: Entry | None, context: SearchContext, trials: Sequence[Trial]
) -> str:
    """Say why a change was or was not tried on a machine that can tune its kind."""
    if stage_of(change) not in context.stages:
        return f"not tried: campaign.{stage_of(change)} is false"
    if entry and not context.move(entry):
        return "not tried: this kernel lacks the knob, or has that value already"
    if refused := proposal.candidate(context, [change]).refused:
        return f"not tried: {refused[0].why}"
    if not entry:
        return "allowed, but not in the catalog: a model or `autoosctl try` can ask for it"
    if missing := entry.missing_hardware(context.rules.constraints.topology.absent_hardware):
        return f"not tried: this machine has no {HARDWARE[missing[0]].noun}"
    if entry.not_for in context.workloads:
        return f"not tried: it takes away knobs that suit a {entry.not_for} workload"
    if entry.set not in context.serving:
        unless = "unless campaign.objective or your workload's profile says so"
        return f"it is meant for {entry.workloads}, and not tried {unless}"
    if (cheaper := context.cheapest(change)) != change:
        return f"not tried yet: {cheaper.setting} does the same, and is quicker to try"
    return "not tried yet: other changes came first" if trials else "a campaign may try it"


def _value(
    change: Change, context: SearchContext, obstacle: str, trials: Sequence[Trial]
) -> dict[str, Any]:
    entry = entries().get(change.assignment)
    tried = [t for t in trials if change.assignment in (c.assignment for c in t.experiment.own)]
    if tried:
        results = (f"trial {t.id} ({_result(t)})" for t in tried)
        standing = f"in {', '.join(results)}"
    elif obstacle:
        standing = f"not tried: {obstacle}"
    else:
        standing = _standing(change, entry, context, trials)
    return {
        "setting": change.setting,
        "effect": entry.why if entry else None,
        "class": context.rules.policy.classify(change),
        "gives_up": features.given_up([change]),
        "trials": [trial.id for trial in tried],
        "here": standing,
    }


def _result(trial: Trial) -> str:
    score = trial.observation.against_stock
    figure = trial.observation.cause
    if score:
        shared = f" for its {len(trial.changes)} changes together" if trial.changes[1:] else ""
        figure = f"{score.ratio - 1:+.1%} against stock{shared}"
    return ", ".join(filter(None, [wording.result(trial), figure]))


def _value_text(value: dict[str, Any]) -> str:
    rows = {
        "Effect:": value["effect"],
        "Class:": f"{value['class']}: it {CLASSES[value['class']]}",
        "Gives up:": "; ".join(map(features.describe, value["gives_up"])),
        "Here:": value["here"],
    }
    return f"{one_line(value['setting'])}\n{textwrap.indent(_facts(rows), '  ')}"


def _facts(rows: Mapping[str, str | None]) -> str:
    return table([label, text] for label, text in rows.items() if text)


def explain(arguments: Namespace) -> Reply:
    """Say what a knob does, its class, and what has become of each of its values here."""
    name, has_value, new = arguments.knob.partition("=")
    knob, settings = full_name(name), settings_for_user(arguments)
    kind = kind_of(knob)
    with open_store(arguments) as store, progress("examining the machine"):
        trials = [trial for trial in store.trials() if not trial.experiment.point_of]
        context, obstacle = _context(store, settings, knob)
    present = context.knobs.get(knob) or kind.discover(knob, context.kernel)
    known = [entry.change() for entry in entries().values()]
    known += [change for trial in trials for change in trial.experiment.own]
    values = list(dict.fromkeys(change.new for change in known if change.knob == knob))
    if not (present or values or has_value):
        close = difflib.get_close_matches(name, {change.name for change in known}, n=1)
        hint = f"did you mean {close[0]}?" if close else "give a value too, as in NAME=VALUE"
        unread = f", and {obstacle}" if obstacle and kind.stage == BUILD else ""
        raise InputError(f"{name} is not in the catalog, nor set on this machine{unread}", hint)
    old = present.value if present and present.value else None
    changes = [Change(knob=knob, old=old, new=value) for value in ([new] if has_value else values)]
    described = [_value(change, context, obstacle, trials) for change in changes]
    has_domain = tunables.find(knob) or kind.stage == BUILD
    domain = str(present.domain) if present and has_domain else None
    facts = {"Knob:": knob, "Kind:": kind.noun, "Value now:": old, "Values:": domain}
    help_text = one_line(present.help, _LONGEST_HELP) if present else ""
    is_repeated = any(value["effect"] == help_text for value in described)
    sections = [_facts(facts), "" if is_repeated else textwrap.fill(help_text, 96)]
    sections += map(_value_text, described)
    if not described:
        sections.append(f"The catalog has no value for it. To ask about one, give {name}=VALUE.")
    data: dict[str, Any] = {"knob": knob, "kind": kind.noun, "value": old, "domain": domain}
    data |= {"help": help_text, "values": described}
    return Reply(data, "\n\n".join(filter(None, sections)))
