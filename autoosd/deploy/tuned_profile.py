"""A tuning as a profile for tuned, which applies it on machines that have no autoosd."""

from collections.abc import Sequence

from autoosd.change import Change
from autoosd.deploy.tuning import Tuning
from autoosd.knobs import runtime
from autoosd.knobs.kinds import launch_of, runtime_kind_of

SCRIPT = "script.sh"


def _scripted(values: Sequence[Change]) -> list[Change]:
    """Return the runtime values that none of tuned's plugins can set."""
    return [c for c in runtime.in_order(values) if not runtime_kind_of(c.knob).tuned(c)]


def render(tuning: Tuning) -> str:
    """Return tuned.conf, or "" if the tuning has only Kconfig changes."""
    launch = launch_of(tuning.changes)
    if not (launch.values or launch.parameters):
        return ""
    evidence = f"{tuning.against_stock.ratio:.3f} of stock on Linux {tuning.measured_on}"
    sections = {"main": {"summary": f"Trial {tuning.trial} of autoosd, measured at {evidence}"}}
    for change in runtime.in_order(launch.values):
        if line := runtime_kind_of(change.knob).tuned(change):
            section, option, value = line
            sections.setdefault(section, {})[option] = value
    if launch.parameters:
        sections["bootloader"] = {"cmdline_autoosd": " ".join(launch.parameters)}
    notes = []
    if _scripted(launch.values):
        sections["script"] = {"script": f"${{i:PROFILE_DIR}}/{SCRIPT}"}
        notes.append(f"# It needs {SCRIPT} beside it: `autoosctl export --format tuned-script`.\n")
    if launch.symbols:
        notes.append(
            "# That was measured on a built kernel, which no profile can carry. Left out:\n"
            + "".join(f"#   {change.setting}\n" for change in launch.symbols)
        )
    blocks = [
        f"[{section}]\n" + "".join(f"{option}={value}\n" for option, value in options.items())
        for section, options in sections.items()
    ]
    return "\n".join([blocks[0], *notes, *blocks[1:]])


def render_script(tuning: Tuning) -> str:
    """Return the profile's script, or "" if it needs none."""
    changes = _scripted(launch_of(tuning.changes).values)
    lines = "".join(f"{runtime_kind_of(change.knob).shell(change)}\n" for change in changes)
    start = '#!/bin/sh\n# tuned neither verifies nor undoes these.\n[ "$1" = start ] || exit 0\n'
    return f"{start}{lines}exit 0\n" if changes else ""
