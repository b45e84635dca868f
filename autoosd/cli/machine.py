"""Commands about this machine: doctor, install, uninstall, bench and compare."""

import os
import sys
from argparse import Namespace
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from autoosd.bench import metrics, results, suites, verdict
from autoosd.bench.readings import name_some
from autoosd.change import STAGE_NAMES, STAGES, Stage
from autoosd.cli.output import Reply, table
from autoosd.cli.progress import progress
from autoosd.cli.promoting import withdraw
from autoosd.cli.state import settings_or_defaults
from autoosd.doctor import Check, Doctor, tunable_stages
from autoosd.host.files import nearest_existing
from autoosd.install import install_units, remove_units
from autoosd.settings import Settings
from autoosd.settings_files import load_settings
from autoosd.trial import interrupt, this_machine
from autoosd.trial.store import Store


def settings_for_user(arguments: Namespace) -> Settings:
    """Load the settings, with the user's own cache if the machine's is not theirs to write."""
    settings = load_settings(arguments.settings)
    settings.build.cache_dir = own_folder(settings.build.cache_dir)
    return settings


def own_folder(wanted: Path) -> Path:
    """Return `wanted` if this user can write there, or else the user's own cache folder."""
    if os.access(nearest_existing(wanted), os.W_OK):
        return wanted
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "autoosd")


def stage_names(stages: Sequence[Stage]) -> str:
    """Return what these stages tune, as a list in a sentence."""
    *others, last = [STAGE_NAMES[stage] for stage in stages] or ["nothing"]
    return f"{', '.join(others)} and {last}" if others else last


def _conclusion(checks: list[Check]) -> str:
    """Return one line on what can be tuned, and the command to run next."""
    if stages := tunable_stages(checks):
        return f"This machine can tune {stage_names(stages)}. Next: autoosctl plan"
    failed = next(c for c in checks if not c.ok and c.needed_for == STAGES[0])
    return (
        f"This machine cannot be tuned yet. Next: {failed.remedy}; then run autoosctl doctor again"
    )


@progress("examining the machine")
def doctor(arguments: Namespace) -> Reply:
    """Say what this machine can tune, and the remedy for each check that fails."""
    with closing(Store(arguments.state_dir)) as store:
        checks = Doctor(
            settings_for_user(arguments), store.drill.load(), arguments.state_dir
        ).examine()
    stages = tunable_stages(checks)
    rows = []
    for check in checks:
        rows.append(["ok" if check.ok else "NO", check.name, check.detail])
        if not check.ok:
            rows.append(["", "", f"remedy: {check.remedy}"])
            if check.needed_for != STAGES[0]:
                needs = stage_names(STAGES[STAGES.index(check.needed_for) :])
                rows.append(["", "", f"only {needs} need this"])
    return Reply(
        {"ready": bool(stages), "kinds": stages, "checks": [check.dump() for check in checks]},
        f"{table(rows)}\n\n{_conclusion(checks)}",
        ok=bool(stages),
    )


def install(arguments: Namespace) -> Reply:
    """Install the systemd units and the build user."""
    units = [str(path) for path in install_units(Path("/"), sys.executable)]
    return Reply({"units": units}, "\n".join([*units, "Next: autoosctl doctor"]))


def uninstall(arguments: Namespace) -> Reply:
    """End any campaign, forget the champion, and remove the units."""
    withdraw(arguments)
    running = this_machine.running()
    with closing(Store(arguments.state_dir)) as store:
        # No unit will be left to do it after the reboot.
        interrupt.restore(store, this_machine.board(settings_or_defaults(arguments)))
    units = [str(path) for path in remove_units(Path("/"))]
    lines = [f"Removed {unit}" for unit in units]
    if running.promoted:
        lines.append("The champion runs until the next reboot.")
    elif not running.on_stock:
        lines.append("The machine is about to reboot into the stock kernel.")
    return Reply({"units": units}, "\n".join(lines))


@progress("waiting for a quiet machine", measuring=True)
def bench(arguments: Namespace) -> Reply:
    """Measure the running kernel once."""
    settings = settings_for_user(arguments)
    suite = suites.choose_suite(settings, arguments.suite or settings.suite)
    suite.check()
    sample = suites.measure(suite, settings.bench)
    values = {**sample.metrics, "score": sample.score}
    rows = [
        [name, f"{value:.6g}", "lower" if name in sample.lower else "higher"]
        for name, value in values.items()
    ]
    lines = [table([["METRIC", "VALUE", "BETTER"], *rows])]
    if suite.name == "workload" and (load := settings.workload):
        is_timed = not (load.pattern or load.json_key)
        metric = "the command's run time in seconds" if is_timed else "read from its output"
        score = "its inverse" if load.lower_is_better else "the same"
        lines.append(f"`metric` is {metric}. Kernels are compared by the score, which is {score}.")
    return Reply(sample.dump(), "\n\n".join(lines))


def compare(arguments: Namespace) -> Reply:
    """Judge the results in file B against those in file A."""
    margin = load_settings(arguments.settings).bench.margin_percent
    old, new, notes = results.read_pair(arguments.a, arguments.b)
    comparison, shifts = verdict.compare(old, new, margin), metrics.shifts(old, new)
    if comparison.verdict != "worse" and (worse := metrics.clearly_worse(shifts, margin)):
        notes.insert(0, f"worse in B: {name_some(worse)}")
    comparison.note = "; ".join(filter(None, [comparison.note, *notes]))
    rows = [
        [s.name, f"{s.old:.6g}", f"{s.new:.6g}", f"{s.ratio:.3f}" if s.ratio else "-"]
        for s in shifts
    ]
    lines = [
        f"{comparison}: B over A with its 95% interval, from {len(old)} and {len(new)} boots",
        comparison.note,
        f"\n{table([['METRIC', 'A', 'B', 'B OVER A'], *rows])}" if rows else "",
    ]
    data = comparison.dump() | {"metrics": [shift.dump() for shift in shifts]}
    return Reply(data, "\n".join(filter(None, lines)))
