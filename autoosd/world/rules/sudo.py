"""sudo's arguments, and who root is."""

import getopt
import re
from dataclasses import dataclass

from autoosd.machine.processes import ROOT_CAPABILITIES, User
from autoosd.world.rules.state import Unsure

_LONG_OPTIONS = ("non-interactive", "set-home", "preserve-env", "user=")


@dataclass(frozen=True)
class Sudo:
    """What sudo is asked to run, and as whom."""

    argv: list[str]
    user: str
    variables: dict[str, str]
    keeps_environment: bool


def parse(words: list[str]) -> Sudo:
    """Parse sudo's command line, or raise Unsure."""
    try:
        given, argv = getopt.getopt(words[1:], "nHEu:", _LONG_OPTIONS)
    except getopt.GetoptError as error:
        raise Unsure(f"there is no rule for sudo's option {error.opt}") from None
    options, variables = dict(given), {}
    while argv and re.match(r"\w+=", argv[0]):
        name, _, variables[name] = argv.pop(0).partition("=")
    if not argv:
        raise Unsure("sudo is given no command")
    user = options.get("-u", options.get("--user", "root")).removeprefix("#")
    return Sudo(argv, user, variables, "-E" in options or "--preserve-env" in options)


def as_root(user: User, lacks: list[str]) -> User:
    """Return root in a user's place, without the programs in `lacks`."""
    capabilities = user.capabilities if user.uid == 0 else list(ROOT_CAPABILITIES)
    return user.but(uid=0, gid=0, groups=[0], capabilities=capabilities, lacks=lacks, aliases=[])
