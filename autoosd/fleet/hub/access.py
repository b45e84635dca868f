"""Credentials. The database holds only their hashes."""

import hashlib
import secrets
from dataclasses import dataclass

import sqlalchemy as sa
from sqlalchemy.engine import Connection

from autoosd.errors import one_line
from autoosd.fleet.hub import keys, leases
from autoosd.fleet.hub.database import Hub, Refusal, insert
from autoosd.fleet.hub.tables import credentials, devices, tasks
from autoosd.fleet.protocol import signing, wire
from autoosd.host import files

_ENROLMENT = "/var/lib/autoosd/enrolment.json"


@dataclass(frozen=True)
class Caller:
    """The holder of a valid credential. Only a board has a `device`."""

    id: int
    role: str
    name: str
    device: int | None

    def __str__(self) -> str:
        return f"{self.role} {self.name}"


def _digest(token: str) -> str:
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()


_BY_DIGEST = sa.select(credentials).where(credentials.c.digest == sa.bindparam("wanted"))


def identify(hub: Hub, token: str) -> Caller:
    """Return whose token this is. Refuses one that is missing, unknown or revoked."""
    if not token:
        raise Refusal(401, "this needs a credential", "send `Authorization: Bearer TOKEN`")
    with hub.transaction() as db:
        row = db.execute(_BY_DIGEST, {"wanted": _digest(token)}).first()
    if not row:
        hint = f"ask the fleet's operator for a token; a board joins anew without {_ENROLMENT}"
        raise Refusal(401, "the credential is not known", hint)
    if row.revoked:
        raise Refusal(
            401, "the credential has been revoked", "ask the fleet's operator for a new one"
        )
    return Caller(row.id, row.role, row.name, row.device)


def _add(db: Connection, token: str, role: wire.Role, name: str, device: int | None = None) -> int:
    facts = {"role": role, "name": one_line(name), "device": device}
    return insert(db, credentials, digest=_digest(token), revoked=False, **facts)


def issue(hub: Hub, who: str, request: wire.TokenRequest) -> tuple[int, str]:
    """Make a token and return its ID and its text, which is not stored."""
    # With the key's fingerprint, a board cannot be made to trust another hub's kernels.
    token = f"{secrets.token_hex(24)}.{signing.fingerprint(hub.public_key)}"
    with hub.transaction() as db:
        number = _add(db, token, request.role, request.name)
        hub.note(db, who, f"made the {request.role} token {number}, {request.name}")
    return number, token


def ensure_operator(hub: Hub) -> None:
    """Write a new operator's token to the state directory, unless the one there is valid."""
    path = hub.state_dir / "operator-token"
    with files.locked(hub.state_dir / "setup.lock"):
        try:
            identify(hub, files.read_attribute(path) or "")
        except Refusal:
            request = wire.TokenRequest(role="operator", name="first")
            files.write_secret(path, issue(hub, "the hub", request)[1] + "\n")


def enrol(hub: Hub, caller: Caller, joining: wire.Joining, fingerprint: str = "") -> wire.Welcome:
    """Add a board to the fleet. A repeated request gets the same answer.

    The board starts from the key whose `fingerprint` is in its join token, even a replaced one.
    """
    with hub.alone() as db:
        public_key = keys.named(db, fingerprint)
        known = db.execute(_BY_DIGEST, {"wanted": _digest(joining.credential)}).first()
        if known and (known.revoked or not known.device):
            cause = "that credential is revoked, or is no board's"
            raise Refusal(403, cause, f"to join as a new board, delete {_ENROLMENT}")
        if known:
            return wire.Welcome(device=known.device, public_key=public_key)
        name = one_line(joining.name)
        facts = {"labels": "{}", "revoked": False, "running": False, "attention": ""}
        device = insert(db, devices, name=name, seen=hub.now(), **facts)
        _add(db, joining.credential, "board", name, device)
        hub.note(db, str(caller), f"enrolled board {device}, {name}", device)
    return wire.Welcome(device=device, public_key=public_key)


def revoke_token(hub: Hub, caller: Caller, number: int) -> None:
    """Revoke a token that is no board's own credential."""
    with hub.transaction() as db:
        chosen = sa.and_(credentials.c.id == number, credentials.c.device.is_(None))
        if not db.execute(credentials.update().where(chosen).values(revoked=True)).rowcount:
            raise Refusal(404, f"there is no token {number}", "see `autoosctl fleet tokens`")
        hub.note(db, str(caller), f"revoked token {number}")


def revoke_board(hub: Hub, caller: Caller, device: int) -> None:
    """Revoke a board's credential and void its tasks, so that it no longer counts as down."""
    with hub.alone() as db:
        if not db.execute(
            devices.update().where(devices.c.id == device).values(revoked=True, lease=None)
        ).rowcount:
            raise Refusal(404, f"there is no board {device}", "see `autoosctl fleet boards`")
        db.execute(credentials.update().where(credentials.c.device == device).values(revoked=True))
        void = wire.Result(outcome="void", cause="the board was revoked")
        leases.end(hub, db, void, tasks.c.device == device)
        hub.note(db, str(caller), f"revoked board {device}", device)
