"""Commands about this machine: doctor, install, uninstall, bench and compare."""

import os
import sys
from argparse import Namespace
from contextlib import closing
from pathlib import Path

from autoosd.bench import quick, results, verdict
from autoosd.cli.output import Reply, table
from autoosd.cli.promoting import withdraw
from autoosd.doctor import Doctor, tunable_kinds
from autoosd.host.files import nearest_existing
from autoosd.install import install_units, remove_units
from autoosd.knobs import KIND_NAMES
from autoosd.settings import Settings, load_settings
from autoosd.trial import board, interrupt
from autoosd.trial.store import Store


def settings_for_user(arguments: Namespace) -> Settings:
    """The settings, with a cache in the user's home if the machine's is not theirs to write."""
    settings = load_settings(arguments.settings)
    settings.build.cache_dir = own_folder(settings.build.cache_dir)
    return settings


def own_folder(wanted: Path) -> Path:
    if os.access(nearest_existing(wanted), os.W_OK):
        return wanted
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "autoosd")


def doctor(arguments: Namespace) -> Reply:
    with closing(Store(arguments.state_dir)) as store:
        checks = Doctor(settings_for_user(arguments), store.drill.load()).examine()
    kinds = tunable_kinds(checks)
    rows = []
    for check in checks:
        rows.append(["ok" if check.ok else "NO", check.name, check.detail])
        if not check.ok:
            rows.append(["", "", f"remedy: {check.remedy}"])
    tunable = ", ".join(KIND_NAMES[kind] for kind in kinds) or "nothing"
    return Reply(
        {"ready": bool(kinds), "kinds": kinds, "checks": [check.dump() for check in checks]},
        f"{table(rows)}\n\nThis machine can tune {tunable}.",
        ok=bool(kinds),
    )


def install(arguments: Namespace) -> Reply:
    units = [str(path) for path in install_units(Path("/"), sys.executable)]
    return Reply({"units": units}, "\n".join([*units, "Next: autoosctl doctor"]))


def uninstall(arguments: Namespace) -> Reply:
    withdraw(arguments)
    running = board.running()
    with closing(Store(arguments.state_dir)) as store:
        # No unit will be left to do it after the reboot.
        interrupt.restore(store, board.ThisMachine(load_settings(arguments.settings)))
    units = [str(path) for path in remove_units(Path("/"))]
    lines = [f"Removed {unit}" for unit in units]
    if running.promoted:
        lines.append("The champion runs until the next reboot.")
    elif not running.at_home:
        lines.append("The machine reboots into the stock kernel in half a minute.")
    return Reply({"units": units}, "\n".join(lines))


def bench(arguments: Namespace) -> Reply:
    settings = settings_for_user(arguments)
    sample = quick.measure(quick.compile_once(settings.build.cache_dir), settings.bench)
    rates = {**sample.metrics, "control": sample.control or 0, "score": sample.score}
    rows = [["TEST", "PER SECOND"], *([name, f"{rate:.0f}"] for name, rate in rates.items())]
    return Reply(sample.dump(), table(rows))


def compare(arguments: Namespace) -> Reply:
    margin = load_settings(arguments.settings).bench.margin_percent
    old, new = results.read(arguments.a), results.read(arguments.b)
    comparison = verdict.compare(old, new, margin)
    text = f"{comparison}: B over A with its 95% interval, from {len(old)} and {len(new)} boots"
    return Reply(comparison.dump(), f"{text}\n{comparison.note}".strip())
