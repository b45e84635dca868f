"""The Jinja environment that the report and the hub's console share."""

import time
from pathlib import Path

import jinja2

from autoosd.change import Change
from autoosd.host.data import PACKAGE_DIR
from autoosd.knobs.kinds import KINDS
from autoosd.machine import features
from autoosd.report import drawbacks
from autoosd.report.plot import Scale, percent

TEMPLATES = PACKAGE_DIR / "report/templates"
_SUITES = {
    "quick": "the quick suite",
    "unixbench": "UnixBench",
    "lmbench": "LMbench",
    "workload": "your workload",
    "boot-time": "boot time",
    "footprint": "the kernel's memory",
}


def _signed(ratio: float | None) -> str:
    if ratio is None:
        return "\N{EN DASH}"
    gain = round(percent(ratio), 1)
    return f"{gain:+.1f}%".replace("-", "\N{MINUS SIGN}") if gain else "0.0%"


def _number(value: float) -> str:
    return f"{value:,.0f}" if value >= 1000 else f"{value:.4g}"


def counted(count: int, noun: str, plural: str = "") -> str:
    """Return a number with its noun, such as `1 board` or `1,200 boards`."""
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def _kind(change: Change) -> str:
    """Name a change's kind. A hub's API takes changes of kinds that only its boards know."""
    return next((kind.noun for kind in KINDS if change.knob.startswith(kind.prefix)), "unknown")


def environment(*folders: Path) -> jinja2.Environment:
    """Return an environment that escapes all values, with the shared templates and these."""
    made = jinja2.Environment(
        loader=jinja2.FileSystemLoader([*folders, TEMPLATES]),
        autoescape=True,
        auto_reload=False,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    made.filters |= {
        "percent": percent,
        "signed": _signed,
        "number": _number,
        "counted": counted,
        "moment": lambda when: time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime(when)),
        "suite": lambda name: _SUITES.get(name, name),
        "kind": _kind,
        "feature": features.describe,
        "given_up": drawbacks.given_up,
        "riskiest_first": drawbacks.riskiest_first,
        "tone": drawbacks.tone_of,
    }
    made.globals["Scale"] = Scale
    return made
