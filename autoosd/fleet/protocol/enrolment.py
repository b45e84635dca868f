"""A board's own credential, and the key that it trusts for kernels."""

import secrets
import socket
from contextlib import suppress
from pathlib import Path
from typing import Literal

from autoosd.errors import AutoosdError, InputError
from autoosd.fleet.protocol import signing, wire
from autoosd.fleet.protocol.connection import connect, read_token
from autoosd.host import files
from autoosd.host.document import Document
from autoosd.schema import Model
from autoosd.settings import FleetSettings


class Enrolment(Model):
    """A board's identity at its hub. `machine` is the /etc/machine-id that it was made for."""

    version: Literal[2] = 2
    machine: str
    credential: str
    device: int | None = None  # None until the hub has answered
    public_key: str = ""
    retired: list[str] = []  # the fingerprints of keys that it must never trust again

    def trust(self, public_key: str) -> None:
        """Trust this key in place of the present one, unless it has been retired."""
        if public_key != self.public_key and signing.fingerprint(public_key) not in self.retired:
            self.retired += [signing.fingerprint(self.public_key)] if self.public_key else []
            self.public_key = public_key


def stored(state_dir: Path) -> Document[Enrolment]:
    """Return the file that holds the enrolment, which only its owner can read."""
    # Version 1 only lacks `retired`.
    return Document(
        state_dir / "enrolment.json", Enrolment, private=True, migrations=[lambda _: None]
    )


def _machine_id() -> str:
    return files.read_attribute(Path("/etc/machine-id")) or ""


def current(state_dir: Path) -> Enrolment:
    """Return this board's enrolment. Raises an error if it has not joined yet."""
    if (enrolment := stored(state_dir).load()) and enrolment.device:
        return enrolment
    raise AutoosdError("this board has not joined its hub", "see `systemctl status autoosd-fleet`")


def _names(token: str, public_key: str) -> bool:
    return token.endswith(f".{signing.fingerprint(public_key)}")


def join(state_dir: Path, settings: FleetSettings, again: bool = False) -> Enrolment:
    """Join the hub, unless the board has. A copy of an enrolled disk joins as a new board.

    `again` is for a hub that has forgotten the board. One that has revoked it refuses that.
    """
    enrolment = stored(state_dir).load()
    if not enrolment or enrolment.machine != _machine_id():
        enrolment = Enrolment(machine=_machine_id(), credential=secrets.token_hex(32))
        stored(state_dir).save(enrolment)
    if again or not enrolment.device:
        token = read_token(settings)
        joining = wire.Joining(
            name=settings.name or socket.gethostname(), credential=enrolment.credential
        )
        welcome = connect(settings, token).ask(wire.Welcome, "POST", "/devices", joining)
        if not _names(token, welcome.public_key):
            raise AutoosdError("the hub's key is not the one in the join token", "check fleet.url")
        enrolment.device = welcome.device
        enrolment.trust(welcome.public_key)
        stored(state_dir).save(enrolment)
    return enrolment


def follow_keys(
    state_dir: Path, settings: FleetSettings, enrolment: Enrolment, keys: list[wire.Key]
) -> bool:
    """Take over each key that the one before endorses, or that the board's join token names.

    Returns whether the board now trusts the last of them, which the hub signs with.
    """
    token, before = "", enrolment.public_key
    with suppress(InputError):  # a join token may be deleted once it is used
        token = read_token(settings)
    for key in keys:
        is_endorsed = signing.is_endorsed(enrolment.public_key, key.public_key, key.endorsement)
        if is_endorsed or _names(token, key.public_key):
            enrolment.trust(key.public_key)
    if enrolment.public_key != before:
        stored(state_dir).save(enrolment)
    return enrolment.public_key == keys[-1].public_key
