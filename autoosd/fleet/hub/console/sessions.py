"""Sessions of people who have signed in with a token. The database holds only their hashes."""

import hashlib
import hmac
import secrets

import sqlalchemy as sa

from autoosd.fleet.hub import access
from autoosd.fleet.hub.database import Hub, Refusal, insert
from autoosd.fleet.hub.tables import credentials, sessions

COOKIE = "autoos_hub_session"
LIFETIME_SECONDS = 12 * 3600
READERS = ("operator", "viewer")
_MOST_PER_TOKEN = 200

_HOLDER = (
    sa.select(credentials.c.id, credentials.c.role, credentials.c.name)
    .select_from(sessions.join(credentials))
    .where(
        sessions.c.digest == sa.bindparam("wanted"),
        sessions.c.started > sa.bindparam("oldest"),
        sa.not_(credentials.c.revoked),
    )
)


def _digest(secret: str) -> str:
    return hashlib.sha256(secret.encode()).hexdigest()


def begin(hub: Hub, token: str) -> str:
    """Start a session for an operator's or a viewer's token, and return the cookie's secret."""
    caller = access.identify(hub, token)
    if caller.role not in READERS:
        raise Refusal(
            403, f"a {caller.role} token cannot sign in", "use an operator's or a viewer's"
        )
    secret, own = secrets.token_hex(32), sessions.c.credential == caller.id
    surplus = sa.select(sessions.c.id).where(own).order_by(sessions.c.id.desc())
    with hub.transaction() as db:
        insert(db, sessions, digest=_digest(secret), credential=caller.id, started=hub.now())
        expired = sessions.c.started <= hub.now() - LIFETIME_SECONDS
        crowded_out = sessions.c.id.in_(surplus.offset(_MOST_PER_TOKEN))
        db.execute(sessions.delete().where(sa.or_(expired, crowded_out)))
        if caller.role == "operator":
            hub.note(db, str(caller), "signed in to the console")
    return secret


def identify(hub: Hub, secret: str) -> access.Caller:
    """Return whose session this is. Refuses one that has ended, or whose token is revoked."""
    wanted = {"wanted": _digest(secret), "oldest": hub.now() - LIFETIME_SECONDS}
    with hub.transaction() as db:
        row = db.execute(_HOLDER, wanted).first()
    if not row:
        raise Refusal(401, "the session has ended", "sign in again")
    return access.Caller(row.id, row.role, row.name, device=None)


def end(hub: Hub, secret: str) -> None:
    """End a session, so that no copy of its cookie works."""
    with hub.transaction() as db:
        db.execute(sessions.delete().where(sessions.c.digest == _digest(secret)))


def form_token(secret: str) -> str:
    """Return what this session's forms must carry. Another site can neither read nor guess it."""
    return hmac.new(secret.encode(), b"form", "sha256").hexdigest()
