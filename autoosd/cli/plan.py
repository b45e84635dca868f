"""The command that says what a campaign would cost."""

import os
import tempfile
import textwrap
import time
from argparse import Namespace
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from autoosd.agent.catalog_advisor import CatalogAdvisor
from autoosd.bench import quick, suites, verdict
from autoosd.bench.sample import Sample
from autoosd.build.kconfig import config as configs
from autoosd.build.kconfig.config import Config
from autoosd.campaign import dry_run, estimate
from autoosd.campaign.estimate import Pace
from autoosd.change import BUILD, RUNTIME, STAGES, Stage
from autoosd.cli.machine import settings_for_user, stage_names
from autoosd.cli.output import Reply, table
from autoosd.cli.progress import progress
from autoosd.cli.state import open_store
from autoosd.deploy import whole
from autoosd.doctor import Doctor, tunable_stages
from autoosd.errors import AutoosdError
from autoosd.host import kernel
from autoosd.kexec import image
from autoosd.knobs import space
from autoosd.knobs.catalog import entries
from autoosd.knobs.constraints import Constraints
from autoosd.knobs.kinds import kind_of, stage_of
from autoosd.machine import features
from autoosd.search import proposal
from autoosd.settings import Settings, SuiteName
from autoosd.trial.records import Request
from autoosd.trial.this_machine import machine_identity

_RUNS, _PATIENCE_SECONDS = 5, 60
_BUILD_IN_COMPILATIONS = 9000  # of the quick suite, for a distribution's image and a few modules
_UNIXBENCH_SHARE = 0.35  # of its time limit
_CASES = {"least": 0.0, "likely": 0.5, "most": 1.0}


def _time_suite(settings: Settings, name: SuiteName) -> tuple[float, list[Sample]]:
    suite, started = suites.choose_suite(settings, name), time.monotonic()
    if name == "unixbench":  # too long to wait for
        return suite.seconds * _UNIXBENCH_SHARE, []
    samples: list[Sample] = []
    while not samples or (len(samples) < _RUNS and time.monotonic() < started + _PATIENCE_SECONDS):
        samples.append(suites.measure(suite, settings.bench))
    return (time.monotonic() - started) / len(samples), samples


def _build_seconds(settings: Settings) -> float | None:
    """Return how long a build would take here, or None if that cannot be told."""
    if not settings.builder:
        with suppress(AutoosdError), tempfile.TemporaryDirectory() as scratch:
            started = time.monotonic()
            quick.compile_once(Path(scratch))
            jobs = settings.build.jobs or len(os.sched_getaffinity(0))
            return (time.monotonic() - started) * _BUILD_IN_COMPILATIONS / jobs
    return None


def _pace(settings: Settings) -> Pace:
    with progress("timing the benchmark", measuring=True):
        names = {settings.screen_suite, settings.suite}
        timed = {name: _time_suite(settings, name) for name in names}
    seconds = (timed[settings.screen_suite][0], timed[settings.suite][0], _build_seconds(settings))
    return replace(Pace.guessed(*seconds), noise=verdict.spread([timed[settings.suite][1]]))


@progress("choosing the first changes")
def _first_changes(arguments: Namespace, settings: Settings) -> list[dict[str, Any]]:
    """Return the catalog's first round, with what each change gives up."""
    can_profile = settings.screen_suite != "unixbench"  # too long to wait for
    with open_store(arguments) as store:
        campaign = dry_run.campaign(store, settings, Request())
        context = dry_run.searcher(store, settings, campaign, profiled=can_profile).advice_context()
    changes = proposal.propose(CatalogAdvisor(), context).changes
    changes.sort(key=lambda change: STAGES.index(stage_of(change)))
    # Alone, so that each is charged with the symbols that olddefconfig moves along with it.
    costs = (proposal.candidate(context, [change]).costs for change in changes)
    return [
        change.dump() | {"setting": change.setting, "kind": kind_of(change.knob).noun} | cost.dump()
        for change, cost in zip(changes, costs, strict=True)
    ]


def _first_changes_text(first: list[dict[str, Any]], settings: Settings) -> str:
    if not first:
        return "The catalog has nothing to try on this machine."
    rows = []
    for change in first:
        lost = [*map(features.describe, change["features"])]
        lost += [f"the defence {knob}" for knob in change["defences"]]
        rows.append([change["setting"], change["kind"], "; ".join(lost) or "no feature"])
    heading = "It would try these changes first. `autoosctl explain KNOB` says more about each."
    if settings.llm:
        heading = "The model will choose the changes. These are the catalog's first ones."
    return f"{heading}\n\n{table([['CHANGE', 'KIND', 'GIVES UP'], *rows])}"


def _features(
    settings: Settings, stages: Sequence[Stage], stock: Config
) -> tuple[list[str], dict[str, str]]:
    """Return the features that the catalog may give up here, and those that it keeps, with why."""
    live, changes = space.read().values, []
    for entry in entries().values():
        change = entry.change()
        old = stock.get(change.knob, "n") if change.is_built_in else live.get(change.knob)
        applies = entry.applies_to(stock) if change.is_parameter else old is not None
        if applies and stage_of(change) in stages and entry.price in ("free", "feature"):
            changes.append(entry.change(old))
    in_use = (
        Constraints.find(kernel.command_line(), kernel.release())
        .giving_up(settings.champion.give_up)
        .in_use
    )
    names = features.given_up(changes)
    return [n for n in names if n not in in_use], {n: in_use[n] for n in names if n in in_use}


def _listed(names: Sequence[str]) -> str:
    return textwrap.indent(textwrap.fill(", ".join(names), 96, break_on_hyphens=False), "  ")


def plan(arguments: Namespace) -> Reply:
    """Say what a campaign would cost on this machine, and what it may give up."""
    settings = settings_for_user(arguments)
    with open_store(arguments) as store:
        drill = store.drill.load()
        alike = [c for c in store.campaigns() if c.setup.benchmark_id == settings.benchmark_id][:3]
        earlier = [trial for campaign in alike for trial in store.trials(campaign)]
    checks = Doctor(settings, drill, arguments.state_dir).examine()
    stages = [stage for stage in tunable_stages(checks) if stage in settings.campaign.stages]
    if not stages:
        failed = next(check for check in checks if not check.ok)
        raise AutoosdError(f"no campaign could start: {failed.detail}", failed.remedy)
    first = _first_changes(arguments, settings)
    pace = _pace(settings).learn(earlier)
    drilled = bool(drill and drill.clears(machine_identity(settings)))
    stock = configs.read(image.stock_config(settings.stock)) if stages != [RUNTIME] else {}
    needs = whole.needs(stock, settings) if BUILD in stages else whole.Needs()
    may_go, kept = _features(settings, stages, stock)
    costs = {
        case: estimate.estimate(settings, stages, pace, drilled, share, needs)
        for case, share in _CASES.items()
    }
    figures = {
        case: {
            "reboots": cost.reboots,
            "builds": cost.builds,
            "downtime_hours": round(cost.down_seconds / 3600, 2),
            "hours": round(cost.seconds / 3600, 2),
        }
        for case, cost in costs.items()
    }
    disk = estimate.disk_mib(settings, stages, needs)
    tokens = estimate.most_prompt_tokens(settings, stages)
    gain = None if pace.noise is None else round(estimate.smallest_gain(settings, pace.noise), 1)
    basis = "earlier boots" if pace.from_boots else "a few runs in this boot"
    rows = [
        [name.replace("_", " "), *(f[name] for f in figures.values())] for name in figures["likely"]
    ]
    lines = [
        f"A campaign would tune {stage_names(stages)}.",
        _first_changes_text(first, settings),
        "\nIt would cost this much, if none, half or all of its candidates look faster:\n",
        table([["", *map(str.upper, _CASES)], *rows]) + "\n",
        *estimate.if_undecided(settings),
        f"It needs {disk} MiB of disk, and "
        + (f"up to {tokens} prompt tokens." if tokens else "no model."),
        f"The smallest gain that it could prove is about {gain}%, judging by {basis}."
        if gain
        else "The benchmark is too long to repeat here, so its noise is not known before a trial.",
    ]
    completing = round(needs.builds * pace.build / 3600, 2)
    if completing:
        lines.append(f"Of its hours, {completing} go into building a champion's whole kernel.")
    if may_go:
        lines += [
            "\nNothing here uses these features, so the campaign may give them up:",
            _listed(may_go),
        ]
    if kept:
        lines += [
            "\nThese features are in use, and are kept:",
            table([f"  {name}", user] for name, user in kept.items()),
        ]
    data = {
        "kinds": stages,
        **figures["likely"],
        "least": figures["least"],
        "most": figures["most"],
    }
    data |= {"disk_mib": disk, "prompt_tokens": tokens, "smallest_gain_percent": gain}
    data |= {"completion_hours": completing, "may_give_up": may_go, "keeps": kept}
    data["first_changes"] = first
    lines.append("\nNext: systemctl start autoosd")
    return Reply(data, "\n".join(lines))
