"""The command that takes the user's own changes through a trial."""

import difflib
import sys
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path

from rich.prompt import Confirm

from autoosd.build.kconfig import config as configs
from autoosd.campaign import dry_run, estimate
from autoosd.campaign.estimate import Pace
from autoosd.change import BOOT, BUILD, RUNTIME, STAGES, Change, Refusal
from autoosd.cli.output import Reply, duration
from autoosd.cli.progress import progress
from autoosd.cli.reading import summary
from autoosd.cli.state import open_store
from autoosd.deploy import portable
from autoosd.deploy.whole import Needs
from autoosd.errors import InputError, one_line
from autoosd.experiment import Experiment
from autoosd.host import cmdline, kernel
from autoosd.kexec import image, parameters
from autoosd.knobs import catalog, space
from autoosd.knobs.gate import ALREADY, UNDONE
from autoosd.knobs.kinds import at_stage, kind_of, stage_of
from autoosd.machine import features
from autoosd.settings import Settings
from autoosd.settings_files import load_settings
from autoosd.trial import control, this_machine
from autoosd.trial.records import Campaign, Request
from autoosd.trial.store import Store

_MOST_CHANGES = 500
_REASON = "Given by the user."
_UNKNOWN = "has no boot parameter of that name"


def given_changes(
    arguments: Namespace, settings: Settings, tuning: Sequence[Change] = ()
) -> list[Change]:
    """Return `tuning`, and the changes that --cmdline, --fragment, --config and --set ask for."""
    words = arguments.cmdline.split()
    if odd := next((word for word in words if not cmdline.is_plain(word)), None):
        raise InputError(
            f"{odd!r} is no plain boot parameter",
            "write NAME or NAME=VALUE, in letters, digits and _.,:-; a path or runlevel is refused",
        )
    assignments = [f"cmdline:{word}" for word in words]
    symbols = configs.read(arguments.fragment) if arguments.fragment else {}
    if arguments.config:
        stock = configs.read(image.stock_config(settings.stock))
        differences = configs.difference(stock, configs.read(arguments.config))
        symbols = {c.knob: c.new for c in differences if '"' not in f"{c.old}{c.new}"}
    if text := next((name for name, value in symbols.items() if value.startswith('"')), None):
        raise InputError(f"{text} is a string, and no string is tuned", "leave it out")
    assignments += [f"{name}={value}" for name, value in symbols.items()]
    for change in map(Change.parse, arguments.set):
        if why := kind_of(change.knob).malformed(change):
            raise InputError(f"--set {change.assignment[:80]!r}: {why}", "write KNOB=VALUE")
        assignments.append(change.assignment)
    changes = [*tuning, *(Change.parse(assignment, reason=_REASON) for assignment in assignments)]
    if not changes:
        raise InputError("there is nothing to try", "give --set, --cmdline, --fragment or --config")
    if len(changes) > _MOST_CHANGES:
        raise InputError(
            f"that is {len(changes)} changes, and a trial takes {_MOST_CHANGES}",
            "start from the running kernel's config",
        )
    return changes


def _from_tuning_file(arguments: Namespace, settings: Settings) -> list[Change]:
    """Return the changes in --tuning, less the runtime values whose knobs this machine lacks."""
    if not arguments.tuning:
        return []
    release = kernel.release()
    with open_store(arguments) as store:
        if not this_machine.running().on_stock and (latest := store.campaign()):
            release = latest.setup.stock.release
    wanted = None if arguments.other_kernel else release
    changes = portable.read(arguments.tuning, wanted, settings.security)
    absent = [c for c in at_stage(changes, RUNTIME) if not space.discover(c.knob)]
    for change in absent:
        print(f"Leaving out {change.setting}: this machine does not have it.", file=sys.stderr)
    return [change for change in changes if change not in absent]


def _refuse_in_part(arguments: Namespace, tuning: list[Change], refused: list[Refusal]) -> None:
    """Raise an error if the gate forbids a change in --tuning. A part of it is another tuning."""
    assignments = {change.assignment for change in tuning}
    for refusal in refused:
        is_absent = refusal.why == UNDONE or _UNKNOWN in refusal.why
        is_excused = refusal.why == ALREADY or (is_absent and arguments.other_kernel)
        if refusal.change.assignment in assignments and not (is_excused or arguments.yes):
            raise portable.forbidden(arguments.tuning, refusal.change, refusal.why)


def _with_present_value(change: Change) -> Change:
    """Check a runtime value against this machine's knob, and note the value that it has now."""
    if stage_of(change) != RUNTIME:
        return change
    if not (knob := space.discover(change.knob)):
        raise InputError(f"this kernel has no {change.knob} that can be set", "check its name")
    if (value := knob.domain.accept(change.new)) is None:
        raise InputError(f"{change.knob} cannot be {change.new}", f"give {knob.domain}")
    return change.but(old=knob.value, new=value)


def _unknown_parameters(given: list[Change], campaign: Campaign) -> list[Refusal]:
    """Refuse each boot parameter that the stock kernel does not know."""
    if at_stage(given, BUILD):  # the kernel that is built may know more
        return []
    stock, asked = campaign.setup.stock, at_stage(given, BOOT)
    names = [change.name for change in asked]
    modules = kernel.MODULES_DIR / stock.release
    unknown = parameters.unknown(names, Path(stock.image), modules) if names else []
    return [
        Refusal(change=change, why=f"Linux {stock.release} {_UNKNOWN}{_suggestion(change.name)}")
        for change in asked
        if change.name in unknown
    ]


def _suggestion(name: str) -> str:
    """Name the boot parameter of the catalog that this may be a misspelling of."""
    listed = at_stage([entry.change() for entry in catalog.entries().values()], BOOT)
    close = difflib.get_close_matches(name, {c.name for c in listed} - {name}, n=1, cutoff=0.8)
    return f" (did you mean {close[0]}?)" if close else ""


@progress("checking the changes")
def _check(
    store: Store, settings: Settings, given: list[Change]
) -> tuple[Experiment | None, list[Refusal]]:
    """Pass the changes through the gate, as the daemon will. Returns what is left of them."""
    campaign = dry_run.campaign(store, settings, Request(purpose="try", given=given))
    unknown = _unknown_parameters(given, campaign)
    known = [change for change in given if change not in (r.change for r in unknown)]
    update = dry_run.searcher(store, settings, campaign).take_given(known, "gain", whole=False)
    experiment = update.results[0].experiment if update.results else None
    return experiment, [*unknown, *update.state.refused]


def _cost(store: Store, settings: Settings, changes: list[Change]) -> list[str]:
    """Return sentences on the builds, the reboots and the time that this trial takes."""
    stage = max(map(stage_of, changes), key=STAGES.index)
    drill, on_stock = store.drill.load(), this_machine.running().on_stock
    # A champion runs only where the drill has passed.
    drilled = bool(
        drill and (not on_stock or drill.clears(this_machine.machine_identity(settings)))
    )
    one_trial = settings.but(campaign=settings.campaign.but(trials=1, trim_trials=0))
    least, most = (
        estimate.estimate(one_trial, [stage], Pace.guessed(), drilled, share, Needs())
        for share in (0, 1)
    )
    time = f"{'up to about' if most != least else 'about'} {duration(most.seconds)}"
    lines = (
        [] if on_stock else ["The machine first reboots from the champion into its stock kernel."]
    )
    undecided = estimate.if_undecided(settings)
    if stage == RUNTIME:
        return [*lines, f"The trial needs no reboot, and takes {time}.", *undecided]
    reboots = " to ".join(dict.fromkeys([str(least.reboots), str(most.reboots)]))
    builds = f"builds {most.builds} kernels, " if most.builds else ""
    lines.append(f"The trial {builds}reboots the machine {reboots} times, and takes {time}.")
    if not drilled:
        lines.append(
            "That includes the watchdog drill, in which the watchdog resets it three times."
        )
    return [*lines, *undecided]


def try_changes(arguments: Namespace) -> Reply:
    """Check the user's own changes, and start a campaign of one trial with those that may go."""
    settings = load_settings(arguments.settings)
    tuning = _from_tuning_file(arguments, settings)
    given = list(map(_with_present_value, given_changes(arguments, settings, tuning)))
    with open_store(arguments) as store:
        control.check_is_free(store, "try")
        experiment, refused = _check(store, settings, given)
        changes = experiment.own if experiment else []
        cost = _cost(store, settings, changes) if changes else []
    _refuse_in_part(arguments, tuning, refused)
    for refusal in refused:
        print(one_line(f"Refused {refusal.change.setting}: {refusal.why}."), file=sys.stderr)
    if not experiment:
        raise InputError("no change is left to try", "`autoosctl explain KNOB` says more")
    lines = [one_line(f"Trying {summary(changes)}."), *cost]
    if defences := experiment.costs.defences:
        lines.insert(1, f"This lowers the defences {', '.join(defences)}.")
    if lost := experiment.costs.features:
        lines.insert(1, f"This gives up {'; '.join(map(features.describe, lost))}.")
    # Now, since the machine may be rebooting before the command has ended.
    print("\n".join(lines), file=sys.stderr, flush=True)
    data = {"changes": [c.dump() for c in changes], "refused": [r.dump() for r in refused]}
    if arguments.dry_run or (refused and not _goes_on(arguments)):
        return Reply(data | {"started": False}, "Nothing has been started.", arguments.dry_run)
    control.request(arguments.state_dir, Request(purpose="try", given=changes))
    text = "The trial has begun. Follow it with `autoosctl status --watch`."
    return Reply(data | {"started": True}, text)


def _goes_on(arguments: Namespace) -> bool:
    """Ask a person at a terminal whether to try less than they have asked for."""
    if arguments.yes or arguments.json or not (sys.stdin.isatty() and sys.stdout.isatty()):
        return True
    return Confirm.ask("Go on without the refused changes?", default=False)
