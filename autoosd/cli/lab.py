"""Commands for the virtual board."""

import signal
import sys
from argparse import Namespace

from autoosd.cli.output import Reply
from autoosd.lab.lab import Lab
from autoosd.lab.plan import Plan

_CAVEAT = (
    "These figures come from QEMU counting instructions. They measure the length of the kernel's\n"
    "code paths, and are blind to caches, speculation and SMP."
)


def run(arguments: Namespace) -> Reply:
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    given = vars(arguments)
    choices = {name: given[name] for name in Plan().dump() if given.get(name) is not None}
    result = Lab(arguments.dir).run(choices, arguments.fresh, sys.stderr)
    data = {
        **result.status,
        "trials": result.trials,
        "clock": "instructions",
        "watchdog_resets": result.watchdog_resets,
        "error": result.error,
    }
    resets = f"Watchdog resets reported by QEMU: {result.watchdog_resets}"
    sections = [result.text, resets, _CAVEAT, result.error]
    return Reply(
        data, "\n\n".join(filter(None, sections)), ok=result.status["status"] == "finished"
    )


def shell(arguments: Namespace) -> Reply:
    Lab(arguments.dir).shell(arguments.board)
    return Reply({}, "The copy is discarded.")


def clean(arguments: Namespace) -> Reply:
    removed = [str(path) for path in Lab(arguments.dir).clean(arguments.all)]
    text = "\n".join(f"Removed {path}" for path in removed) or "There was nothing to remove."
    return Reply({"removed": removed}, text)
