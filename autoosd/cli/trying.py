"""The command that takes the user's own changes through a trial."""

from argparse import Namespace

from autoosd.build.kconfig import config as configs
from autoosd.change import RUNTIME, Change
from autoosd.cli.output import Reply
from autoosd.errors import InputError
from autoosd.host import cmdline
from autoosd.kexec import image
from autoosd.knobs.kind import KernelFacts
from autoosd.knobs.kinds import kind_of, stage_of
from autoosd.settings import Settings
from autoosd.settings_files import load_settings
from autoosd.trial import control
from autoosd.trial.records import Request

_MOST_CHANGES = 500
_REASON = "Given by the user."


def given_changes(arguments: Namespace, settings: Settings) -> list[Change]:
    """Return the changes that --cmdline, --fragment, --config and --set ask for."""
    words = arguments.cmdline.split()
    if odd := next((word for word in words if not cmdline.is_plain(word)), None):
        raise InputError(
            f"{odd!r} is no plain boot parameter", "a value may have letters, digits and _.,:-"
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
    if not assignments:
        raise InputError("there is nothing to try", "give --set, --cmdline, --fragment or --config")
    if len(assignments) > _MOST_CHANGES:
        raise InputError(
            f"that is {len(assignments)} changes, and a trial takes {_MOST_CHANGES}",
            "start from the running kernel's config",
        )
    return [Change.parse(assignment, reason=_REASON) for assignment in assignments]


def _with_present_value(change: Change) -> Change:
    """Check a runtime value against this machine's knob, and note the value that it has now."""
    if stage_of(change) != RUNTIME:
        return change
    if not (knob := kind_of(change.knob).discover(change.knob, KernelFacts())):
        raise InputError(f"this kernel has no {change.knob} that can be set", "check its name")
    if (value := knob.domain.accept(change.new)) is None:
        raise InputError(f"{change.knob} cannot be {change.new}", f"give {knob.domain}")
    return change.but(old=knob.value, new=value)


def try_changes(arguments: Namespace) -> Reply:
    """Start a campaign of one trial, with the user's own changes."""
    given = given_changes(arguments, load_settings(arguments.settings))
    given = list(map(_with_present_value, given))
    control.request(arguments.state_dir, Request(purpose="try", given=given))
    is_live = all(stage_of(change) == RUNTIME for change in given)
    effect = "needs no reboot" if is_live else "reboots the machine"
    text = f"The trial has begun, and {effect}. Follow it with `autoosctl status`."
    return Reply({"changes": [change.dump() for change in given]}, text)
