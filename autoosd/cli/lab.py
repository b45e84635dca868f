"""Commands for the virtual board."""

import os
import signal
import sys
import time
from argparse import Namespace
from collections import Counter
from pathlib import Path

from autoosd.cli.output import Reply, table
from autoosd.errors import one_line
from autoosd.lab import power
from autoosd.lab.lab import Lab, check_host
from autoosd.lab.matrix import Matrix
from autoosd.lab.plan import Plan

_CAVEAT = (
    "These figures come from QEMU counting instructions. They measure the length of the kernel's\n"
    "code paths, and are blind to caches, speculation and SMP."
)


def _end_in_order() -> None:
    """Treat SIGTERM and SIGHUP as Ctrl-C, so that the guests are cleaned up."""
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)


def _say(line: str) -> None:
    print(f"{time.strftime('%T')}  {one_line(line)}", file=sys.stderr, flush=True)


def _board(arguments: Namespace) -> tuple[Lab, str]:
    arch = arguments.arch or "x86_64"
    own_kernel = arch != "x86_64" or getattr(arguments, "vendor_config", None)
    return Lab(arguments.dir, arch=arch), arguments.board or ("lean" if own_kernel else "debian")


def run(arguments: Namespace) -> Reply:
    """Run a campaign on the virtual board, or resume the unfinished one."""
    _end_in_order()
    given = vars(arguments)
    choices = {name: given[name] for name in Plan().dump() if given.get(name) is not None}
    for name in choices.keys() & {"package", "vendor_config"}:
        choices[name] = str(Path(choices[name]).resolve())
    lab, choices["board"] = _board(arguments)
    result = lab.run(choices, arguments.fresh, sys.stderr)
    data = {
        **result.status,
        "trials": result.trials,
        "clock": "instructions",
        "watchdog_resets": result.watchdog_resets,
        "error": result.error,
        "report": result.report and str(result.report),
    }
    resets = f"Watchdog resets reported by QEMU: {result.watchdog_resets}"
    report = f"The report is {result.report}" if result.report else None
    sections = [result.text, resets, _CAVEAT, result.error, report]
    return Reply(
        data, "\n\n".join(filter(None, sections)), ok=result.status["status"] == "finished"
    )


def faults(arguments: Namespace) -> Reply:
    """Run cases of the fault matrix, and list which the board has recovered from."""
    _end_in_order()
    check_host()
    # A guest spends much of a case waiting for a timer.
    jobs = arguments.jobs or len(os.sched_getaffinity(0)) + 1
    matrix = Matrix(Lab(arguments.dir), arguments.fresh, _say)
    outcomes = matrix.run(arguments.cases, arguments.watchdog, jobs)
    rows = [
        [o.case, o.watchdog, "ok" if o.ok else "FAILED", o.seconds_home or "-", o.detail]
        for o in outcomes
    ]
    text = table([["CASE", "WATCHDOG", "RESULT", "SECONDS TO STOCK", "CAUSE"], *rows])
    return Reply({"cases": [o.dump() for o in outcomes]}, text, all(o.ok for o in outcomes))


def power_cuts(arguments: Namespace) -> Reply:
    """Cut the virtual board's power all through a campaign, and check its state after each cut."""
    _end_in_order()
    check_host()
    tally = power.run(Lab(arguments.dir), arguments.cuts, arguments.seed, arguments.fresh, _say)
    phases = Counter(tally.cuts)
    text = (
        f"{table([['PHASE', 'CUTS'], *phases.items()])}\n\nAfter {len(tally.cuts)} cuts, the state "
        f"is whole, and all {len(tally.ended)} finished trials are as they were."
    )
    return Reply({"cuts": len(tally.cuts), "phases": phases, "trials": len(tally.ended)}, text)


def shell(arguments: Namespace) -> Reply:
    """Log in to a throwaway copy of the virtual board."""
    lab, board = _board(arguments)
    lab.shell(board)
    return Reply({}, "The copy is discarded.")


def clean(arguments: Namespace) -> Reply:
    """Delete the lab's runs, or with --all its roots and builds as well."""
    removed = [str(path) for path in Lab(arguments.dir).clean(arguments.all)]
    text = "\n".join(f"Removed {path}" for path in removed) or "There was nothing to remove."
    return Reply({"removed": removed}, text)
