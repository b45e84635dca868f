"""The key that signs kernels: its check at the start, its rotation, and which one a board has."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import sqlalchemy as sa
from sqlalchemy.engine import Connection

from autoosd.errors import InputError
from autoosd.fleet.hub.database import Hub, Refusal, current_key, insert
from autoosd.fleet.hub.tables import devices, jobs, signing_keys
from autoosd.fleet.protocol import signing, wire
from autoosd.host import files

_ALL = sa.select(signing_keys).order_by(signing_keys.c.id)


def _pending(hub: Hub) -> Path:
    return hub.private_key.with_suffix(".new")


def check(hub: Hub) -> None:
    """Raise an error unless the hub has the private key that its boards trust."""
    with files.locked(hub.state_dir / "setup.lock"):
        trusted, pending = hub.public_key, _pending(hub)
        if pending.exists() and signing.public_half(pending) == trusted:
            pending.replace(hub.private_key)  # `replacing` was cut short
        if not hub.private_key.exists():
            cause = f"{hub.private_key} is missing, and the boards trust only that key"
        elif signing.public_half(hub.private_key) != trusted:
            cause = f"{hub.private_key} is not the key that the boards trust"
        else:
            return
    raise InputError(
        cause,
        "restore it from a backup; or run `autoos-hub rotate-key --lost`,"
        " and give each board a new join token",
    )


@contextmanager
def replacing(hub: Hub) -> Iterator[tuple[Connection, Path]]:
    """Yield a transaction and the path for a new private key. Both take effect, or neither."""
    with files.locked(hub.state_dir / "setup.lock"):
        with hub.alone() as db:
            yield db, _pending(hub)
        _pending(hub).replace(hub.private_key)
        files.sync(hub.state_dir)


def rotate(hub: Hub, who: str, lost: bool) -> str:
    """Replace the key, sign the stored kernels again, and return the new fingerprint.

    The old key endorses the new one, unless it is `lost`.
    """
    if not lost:
        check(hub)
    with replacing(hub) as (db, private_key):
        signing.make_key(private_key)
        old, new = current_key(db), signing.public_half(private_key)
        endorsement = "" if lost else signing.endorse(hub.private_key, new)
        insert(db, signing_keys, public_key=new, endorsement=endorsement)
        signed = sa.select(jobs.c.key, jobs.c.answer, jobs.c.signature).where(jobs.c.builds)
        for key, sha256, signature in db.execute(signed).all():
            if signing.is_signed(old, key, sha256, signature):
                signature = signing.sign(private_key, key, sha256)
                db.execute(jobs.update().where(jobs.c.key == key).values(signature=signature))
        hub.note(db, who, f"replaced the signing key by {signing.fingerprint(new)}")
    return signing.fingerprint(new)


def named(db: Connection, fingerprint: str) -> str:
    """Return the hub's public key that has this fingerprint, or else its present one."""
    known = (row.public_key for row in db.execute(_ALL).all())
    return next((key for key in known if signing.fingerprint(key) == fingerprint), current_key(db))


def after(db: Connection, fingerprint: str) -> list[wire.Key]:
    """Return the keys that have followed the one with this fingerprint. If it is not known, all."""
    later: list[wire.Key] = []
    for row in db.execute(_ALL):
        if signing.fingerprint(row.public_key) == fingerprint:
            later.clear()
        else:
            later.append(wire.Key(public_key=row.public_key, endorsement=row.endorsement))
    return later


def check_can_take_builds(db: Connection, device: int) -> None:
    """Refuse a board that would reject what the builders make, and tell it why."""
    own = db.scalar(sa.select(devices.c.signing_key).where(devices.c.id == device))
    if not own:  # 0.1.0 names no key, and takes today's bundles for damaged
        raise Refusal(
            409,
            "this board's autoosd is too old for the kernels that the hub has built",
            "upgrade it, and restart autoosd-fleet; until then it takes all but Kconfig changes",
        )
    if after(db, own):
        raise Refusal(
            409,
            "this board trusts a signing key that the hub has replaced",
            "give it a new join token, and restart autoosd-fleet",
        )
