"""Commands for other systems and other people: metrics and support."""

import platform
from argparse import Namespace
from collections.abc import Callable
from contextlib import closing, suppress
from importlib import metadata

from autoosd import __version__
from autoosd.cli import lessons, machine, reading, status
from autoosd.cli.output import Reply
from autoosd.cli.state import settings_or_defaults
from autoosd.errors import EXPECTED
from autoosd.host import hardware, kernel, process
from autoosd.monitor import metrics as prometheus
from autoosd.monitor import support as bundle
from autoosd.settings import Settings
from autoosd.settings_files import load_settings
from autoosd.trial.store import Store

_LIBRARIES = ("httpx", "jinja2", "kconfiglib", "psutil", "pydantic", "pyroute2")
_TRIALS_SHOWN = 50
_JOURNAL = ["journalctl", "--lines=5000", "--no-hostname", "--output=short-iso", "--no-pager"]


def metrics(arguments: Namespace) -> Reply:
    """Print the state in Prometheus's text format."""
    text = prometheus.render(arguments.state_dir, settings_or_defaults(arguments))
    return Reply({"text": text}, text.removesuffix("\n"))


def _system() -> dict[str, object]:
    facts: dict[str, object] = {"autoosd": __version__, "python": platform.python_version()}
    for name in _LIBRARIES:
        with suppress(metadata.PackageNotFoundError):
            facts[name] = metadata.version(name)
    with suppress(OSError):
        facts["system"] = platform.freedesktop_os_release().get("PRETTY_NAME")
    return facts | {
        "kernel": f"{kernel.release()} {platform.machine()}",
        "command_line": kernel.command_line(),
        "hardware": hardware.model(),
        "modules": sorted(kernel.loaded_modules()),
    }


def _trials(arguments: Namespace) -> list[object]:
    with closing(Store(arguments.state_dir)) as store:
        latest = store.trials()[-_TRIALS_SHOWN:]
    return [reading.show(Namespace(**vars(arguments), trial=trial.id)).data for trial in latest]


def support(arguments: Namespace) -> Reply:
    """Write the archive for a bug report."""
    settings = Settings()
    with suppress(*EXPECTED):  # broken settings are a reason to ask for help
        settings = load_settings(arguments.settings)
    parts: dict[str, Callable[[], object]] = {
        "system.json": _system,
        "settings.json": lambda: bundle.shown_settings(load_settings(arguments.settings)),
        "doctor.json": lambda: machine.doctor(arguments).data,
        "status.json": lambda: status.current(arguments).data,
        "trials.json": lambda: _trials(arguments),
        "lessons.json": lambda: lessons.list_all(arguments).data,
        "journal.txt": lambda: process.run([*_JOURNAL, "-t", "autoosd", "-t", "autoosd-guard"]),
    }
    bundle.write(arguments.out, settings, parts)
    text = f"{arguments.out}\nKeys, names and addresses are taken out. Read it before you send it."
    return Reply({"file": str(arguments.out), "parts": list(parts)}, text)
