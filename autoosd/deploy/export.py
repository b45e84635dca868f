"""A tuning as files for the user's own kernel and system. Each kind of knob renders its own."""

from autoosd.deploy import portable, tuned_profile
from autoosd.deploy.tuning import Tuning
from autoosd.knobs.kinds import KINDS

# These hold changes of every kind.
_WHOLE = {
    "tuned": ("tuned/autoosd/tuned.conf", tuned_profile.render),
    "tuned-script": (f"tuned/autoosd/{tuned_profile.SCRIPT}", tuned_profile.render_script),
    "tuning": ("autoosd-tuning.json", portable.render),
}
FILES = {export.format: export.file for kind in KINDS for export in kind.exports}
FILES |= {format: file for format, (file, _) in _WHOLE.items()}


def render(tuning: Tuning, format: str) -> str:
    """Return one of the files. It is empty if the tuning has no change that belongs there."""
    if format in _WHOLE:
        return _WHOLE[format][1](tuning)
    kind, export = next((k, e) for k in KINDS for e in k.exports if e.format == format)
    changes = [change for change in tuning.changes if change.knob.startswith(kind.prefix)]
    text = export.render(changes) if changes else ""
    if not (text and export.takes_comments):
        return text
    evidence = f"{tuning.against_stock} against Linux {tuning.measured_on}"
    return f"# autoosd, trial {tuning.trial}: {evidence}\n{text}"
