"""Drops the jobs and the kernels that nobody will ask for again."""

from contextlib import suppress

import sqlalchemy as sa
from sqlalchemy.engine import Connection

from autoosd.fleet.hub import campaigns, classes, operations, tables
from autoosd.fleet.hub.database import Hub
from autoosd.fleet.hub.tables import devices, jobs

PERIOD_SECONDS = 600
UNASKED_SECONDS = 30 * 86400
_UPLOAD_SECONDS = 86400  # a file is there before its job names it


def _for_champions(hub: Hub, db: Connection) -> tuple[set[str], set[str]]:
    """Return the builds that a rollout would fetch, and the targets that it would ask about."""
    keys, targets = set[str](), set[str]()
    with_boards = sa.select(devices.c.board_class).where(sa.not_(devices.c.revoked)).distinct()
    for name in filter(None, db.scalars(with_boards).all()):
        if found := campaigns.latest_champion(hub, db, name):
            _, campaign, champion = found
            keys |= {campaign.baseline, champion.experiment.config or ""}
            targets.add(classes.profile(db, name).target)
    return keys, targets


def _desired_targets(db: Connection) -> set[str]:
    """Return the targets of the classes whose champion a board that joins would ask for."""
    wanting = sa.select(tables.classes.c.id).where(tables.classes.c.desired.is_not(None))
    keys = (key for key in db.scalars(wanting).all() if classes.count(db, key))
    return {classes.profile(db, key).target for key in keys}


def tidy(hub: Hub) -> None:
    """Delete the unwanted jobs of idle targets, and the kernels that no job names."""
    with hub.alone() as db:
        keys, targets = _for_champions(hub, db)
        # Such as a combined candidate that was built ahead, for a campaign that has ended.
        unwanted = sa.and_(jobs.c.state == "queued", jobs.c.asker.is_(None))
        stale = sa.and_(
            jobs.c.state != "queued",
            jobs.c.expires < hub.now() - UNASKED_SECONDS,
            jobs.c.key.not_in(keys),
            sa.or_(jobs.c.asker.is_(None), jobs.c.target.not_in(_desired_targets(db))),
            sa.or_(jobs.c.builds, jobs.c.target.not_in(targets)),
        )
        at_rest = jobs.c.target.not_in(operations.live_targets(db))
        db.execute(jobs.delete().where(at_rest, sa.or_(unwanted, stale)))
        named = set(db.scalars(sa.select(jobs.c.answer).where(jobs.c.builds)))
    for path in hub.kernels.glob("*"):
        with suppress(FileNotFoundError):  # another process was first
            if path.name not in named and path.stat().st_mtime < hub.now() - _UPLOAD_SECONDS:
                path.unlink()
