"""What a command asks systemd, and who can answer: the copy's files, or the real systemd."""

import getopt
import re
import subprocess
from collections.abc import Callable

from autoosd.host import process

_FROM_FILES = {"is-enabled", "cat", "list-unit-files", "--version"}
# None of these changes anything, or leads to another machine.
_VERBS = ("show", "is-active", "is-failed", "is-system-running", "list-units", "list-jobs")
_SHORT_OPTIONS = "aqlp:P:t:"
_LONG_OPTIONS = ["all", "quiet", "full", "value", "plain", "failed", "system", "no-legend"]
_LONG_OPTIONS += ["no-pager", "property=", "type=", "state="]


def is_about_files(arguments: list[str]) -> bool:
    """Whether systemctl needs only the unit files for these arguments."""
    return any(word in _FROM_FILES or word.startswith("--root") for word in arguments)


def ask(arguments: list[str], differs: Callable[[str | None], bool]) -> tuple[int, bytes] | None:
    """Return the real systemctl's status and output, or None if it must not be asked.

    `differs` says whether a unit, or with None any unit, is no longer as on the real machine.
    """
    try:
        _, (verb, *units) = getopt.gnu_getopt(arguments, _SHORT_OPTIONS, _LONG_OPTIONS)
    except (getopt.GetoptError, ValueError):
        return None
    if verb not in _VERBS or not all(re.fullmatch(r"\w[\w@.-]*", unit) for unit in units):
        return None
    names = [unit if "." in unit else f"{unit}.service" for unit in units]
    if any(map(differs, names)) or (verb == "list-units" and differs(None)):
        return None
    with process.started(
        ["systemctl", "--no-pager", *arguments], errors=subprocess.DEVNULL
    ) as child:
        output, _ = child.communicate()
    return child.returncode, output
