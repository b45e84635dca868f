"""What a command asks systemd, and who can answer: the copy's files, or the real systemd."""

import getopt
import re
import subprocess
from dataclasses import dataclass

from autoosd.host import process
from autoosd.world.services import Service

_FROM_FILES = {"is-enabled", "cat", "list-unit-files", "--version"}
# None of these changes anything, or leads to another machine.
_VERBS = ("show", "is-active", "is-failed", "is-system-running", "list-units", "list-jobs")
_SHORT_OPTIONS = "aqlp:P:t:"
_LONG_OPTIONS = ["all", "quiet", "full", "value", "plain", "failed", "system", "no-legend"]
_LONG_OPTIONS += ["no-pager", "property=", "type=", "state="]


def is_about_files(arguments: list[str]) -> bool:
    """Whether systemctl needs only the unit files for these arguments."""
    return any(word in _FROM_FILES or word.startswith("--root") for word in arguments)


@dataclass(frozen=True)
class Query:
    """A use of systemctl that changes nothing."""

    arguments: list[str]
    verb: str
    options: dict[str, str]
    units: list[str]

    @classmethod
    def parse(cls, arguments: list[str]) -> "Query | None":
        """Return None unless these arguments only ask."""
        try:
            given, (verb, *units) = getopt.gnu_getopt(arguments, _SHORT_OPTIONS, _LONG_OPTIONS)
        except (getopt.GetoptError, ValueError):
            return None
        if verb not in _VERBS or not all(re.fullmatch(r"\w[\w@.-]*", unit) for unit in units):
            return None
        names = [unit if "." in unit else f"{unit}.service" for unit in units]
        return cls(arguments, verb, dict(given), names)

    def ask_systemd(self) -> tuple[int, bytes]:
        """Return the real systemctl's status and output."""
        argv = ["systemctl", "--no-pager", *self.arguments]
        with process.started(argv, errors=subprocess.DEVNULL) as child:
            output, _ = child.communicate()
        return child.returncode, output

    def from_file(self, service: Service) -> bytes | None:
        """Answer for a unit that has a file of its own. Debian's invoke-rc.d asks these."""
        known = {"LoadState": "loaded", "SourcePath": ""}
        if not service.obstacle:
            known["CanReload"] = "yes" if service.reloads else "no"
        name = self.options.get("-p") or self.options.get("--property", "")
        if self.verb != "show" or name not in known:
            return None
        return f"{'' if '--value' in self.options else f'{name}='}{known[name]}\n".encode()
