"""What one command's prediction needs beyond the snapshot: sudo's policy, and some unit files."""

import os
import pwd
import re
from pathlib import Path

from autoosd.host import process
from autoosd.machine.processes import User
from autoosd.schema import Model
from autoosd.world import services
from autoosd.world.services import Service

_MOST_SERVICES = 32
_EVERYTHING = re.compile(r"\(ALL( : ALL)?\) ([A-Z_]+: )*ALL")


class Lookups(Model):
    """Facts that are looked up only for a command that needs them."""

    sudo: bool | None = None  # whether it lets the user run everything or nothing; else None
    root_lacks: list[str] = []  # those of the programs that the user lacks which root lacks too
    services: dict[str, Service | None] = {}


def sudo_allows(user: User) -> bool | None:
    """Ask sudo whether a user may run everything (True) or nothing (False). None if neither."""
    if not process.which("sudo"):
        return False
    if user.uid == 0:
        return True
    whose = ["-U", pwd.getpwuid(user.uid).pw_name] if os.geteuid() == 0 else []
    listing = process.run(["sudo", "-n", "-l", *whose], check=False)
    if "is not allowed to run sudo" in listing:
        return False
    # The last entry that matches a command decides.
    last = listing.strip().rpartition("\n")[2].strip()
    return True if _EVERYTHING.fullmatch(last) else None


def _without_secrets(service: Service | None) -> Service | None:
    """Leave out the environment, since lookups are recorded."""
    return service and service.but(environment={})


def for_command(user: User, command: str) -> Lookups:
    """Look up on this machine what the rules need for a command."""
    found = Lookups()
    if re.search(r"\bsudo\b", command):
        found.sudo = sudo_allows(user)
        found.root_lacks = [name for name in user.lacks if not process.which(name)]
    operands = " ".join(re.findall(r"\bsystemctl\b[^;&|\n]*?(?:start|stop) ([^;&|\n]*)", command))
    for word in re.findall(r"\w[\w@.-]{0,200}", operands)[:_MOST_SERVICES]:
        name = f"{word.removesuffix('.service')}.service"
        found.services[name] = _without_secrets(services.read(Path("/"), name))
    return found
