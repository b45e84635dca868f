"""Changes that an operator has typed into the form for a rollout."""

from autoosd.build.kconfig import config as configs
from autoosd.change import PARAMETER_PREFIX, Change
from autoosd.errors import InputError
from autoosd.knobs.kinds import kind_of

_REASON = "Given by the operator."


def parse(values: str, parameters: str, fragment: str) -> list[Change]:
    """Return the changes in lines of KNOB=VALUE, in boot parameters and in a Kconfig fragment."""
    assignments = [f"{PARAMETER_PREFIX}{word}" for word in parameters.split()]
    symbols = configs.parse(fragment, "the fragment") if fragment.strip() else {}
    assignments += [f"{name}={value}" for name, value in symbols.items()]
    for line in map(str.strip, values.splitlines()):
        if line and not line.startswith("#"):
            # sysctl.conf has spaces around the equals sign.
            assignments.append("=".join(" ".join(part.split()) for part in line.split("=", 1)))
    changes: dict[str, Change] = {}
    for change in (Change.parse(assignment, reason=_REASON) for assignment in assignments):
        if why := kind_of(change.knob).malformed(change):
            raise InputError(f"{change.assignment[:80]!r} is refused: {why}", "correct it")
        if changes.setdefault(change.knob, change) != change:
            raise InputError(f"{change.knob[:80]} is given two values", "remove one")
    if not changes:
        raise InputError("no change is given", "fill in at least one of the three fields")
    return list(changes.values())
