"""Boards with the same hardware, stock kernel and workload, and the lessons that they share."""

import hashlib
import json
from collections.abc import Iterable
from typing import Any

import sqlalchemy as sa
from sqlalchemy.engine import Connection

from autoosd.build.jobs import MODULE_NAME, MOST_NAMES
from autoosd.build.kconfig import config as configs
from autoosd.change import Change
from autoosd.errors import one_line
from autoosd.fleet.hub.database import Hub, Refusal
from autoosd.fleet.hub.hearing import ABSENT_SECONDS, Hearing
from autoosd.fleet.hub.leases import HELD
from autoosd.fleet.hub.tables import classes, devices, operations, tasks
from autoosd.fleet.protocol import wire
from autoosd.kexec import image
from autoosd.knobs import space
from autoosd.knobs.lessons import Book, Lesson, repeated


def place(hub: Hub, device: int, profile: wire.Profile) -> str:
    """Put a board in the class of its profile, which is made if need be. Returns its ID."""
    if len(profile.modules) > MOST_NAMES or not all(map(MODULE_NAME.fullmatch, profile.modules)):
        raise Refusal(422, "a module's name is malformed", "send names as lsmod prints them")
    facts = _facts(profile)
    key = hashlib.sha256(json.dumps(facts).encode()).hexdigest()[:16]
    name = one_line(f"{profile.hardware}; Linux {image.release_in(profile.stock)}; {profile.suite}")
    with hub.alone() as db:
        this = devices.c.id == device
        before = db.scalar(sa.select(devices.c.board_class).where(this))
        if found := _class_with(db, facts, [before or key, key], name):
            key, known = found
        else:
            known = profile
            row = {"name": name, "profile": profile.dump_json(), "lessons": Book().dump_json()}
            db.execute(classes.insert().values(id=key, **row))
        objective = profile.objective.replace("\0", "")
        db.execute(devices.update().where(this).values(board_class=key, objective=objective))
        if (merged := _merged(db, key, known, profile)) != known:
            update(db, key, profile=merged.dump_json())
        if before and before != key:
            db.execute(devices.update().where(this).values(held_back=""))
            db.execute(tasks.delete().where(tasks.c.device == device, tasks.c.state == "open"))
            _inherit(db, key, profile, before)
    return key


def _facts(profile: wire.Profile) -> list[object]:
    """Return what the boards of one class have in common."""
    digest = configs.digest(configs.parse(profile.config, "the profile"))
    build = image.build_in(profile.stock)
    return [profile.hardware, build, profile.yardstick, digest, sorted(profile.cmdline)]


def _class_with(
    db: Connection, facts: list[object], likely: list[str], name: str
) -> tuple[str, wire.Profile] | None:
    """Find a class with these facts, first among the `likely` IDs, and return its ID and profile.

    A stored class's ID need not be the digest of its facts, so those of that name count too.
    """
    is_alike = classes.c.id.in_(likely) | (classes.c.name == name)
    alike = db.execute(sa.select(classes.c.id, classes.c.profile).where(is_alike))
    for key, text in sorted(alike, key=lambda row: (row.id != likely[0], row.id)):
        if _facts(known := wire.Profile.load_json(text)) == facts:
            return key, known
    return None


def _merged(db: Connection, key: str, known: wire.Profile, new: wire.Profile) -> wire.Profile:
    """Add a board's profile to its class's. One kernel is to serve all, so it has what any uses."""
    objective = known.objective
    if new.objective != objective:  # most boards' counts, and a tie changes nothing
        by_objective = sa.select(devices.c.objective, sa.func.count()).group_by(devices.c.objective)
        votes = {text: n for text, n in db.execute(by_objective.where(*_enrolled(key))) if text}
        objective = max([objective, *votes], key=lambda text: votes.get(text, 0))
    return new.but(
        objective=objective,
        modules=sorted({*known.modules, *new.modules})[:MOST_NAMES],
        kinds=max(known.kinds, new.kinds, key=len),
        in_use=new.in_use | known.in_use,
        features=known.features | new.features,
        domains=space.shared(new.domains, known.domains),
        topology=known.topology | new.topology,
        administered=sorted({*known.administered, *new.administered})[:MOST_NAMES],
    )


def _inherit(db: Connection, key: str, new: wire.Profile, before: str) -> None:
    """Have a class that was never tuned carry over the champion of a board's earlier kernel."""
    row = db.execute(sa.select(classes).where(classes.c.id == before)).one()
    old, rollout = (
        wire.Profile.load_json(row.profile),
        row.inherits if row.carrying else row.desired,
    )
    is_alike = (old.hardware, old.yardstick) == (new.hardware, new.yardstick)
    if rollout and is_alike and image.build_in(old.stock) != image.build_in(new.stock):
        is_untouched = ~sa.exists().where(operations.c.board_class == key)
        this = classes.update().where(classes.c.id == key, classes.c.inherits.is_(None))
        db.execute(this.where(is_untouched).values(inherits=rollout, carrying=True))


def update(db: Connection, key: str, **columns: object) -> None:
    """Change a class's row."""
    db.execute(classes.update().where(classes.c.id == key).values(**columns))


def desired(db: Connection, key: str) -> int | None:
    """Return the rollout that a class's boards should run, or None for stock."""
    number: int | None = db.scalar(sa.select(classes.c.desired).where(classes.c.id == key))
    return number


def release_held_back(db: Connection, key: str) -> None:
    """Forget why boards were held back from a champion, now that another is to come."""
    held = (devices.c.board_class == key, devices.c.held_back != "")
    db.execute(devices.update().where(*held).values(held_back=""))


def named(db: Connection, start: str) -> str:
    """Return the ID of the one class whose ID starts like this."""
    found = db.scalars(
        sa.select(classes.c.id).where(classes.c.id.startswith(start, autoescape=True))
    ).all()
    if len(found) != 1:
        raise Refusal(
            404, f"{len(found)} classes start with {start!r}", "see `autoosctl fleet status`"
        )
    return str(found[0])


def profile(db: Connection, key: str) -> wire.Profile:
    """Return a class's profile, which is merged from those of its boards."""
    return wire.Profile.load_json(
        db.execute(sa.select(classes.c.profile).where(classes.c.id == key)).one()[0]
    )


def _enrolled(key: str) -> tuple[Any, ...]:
    return devices.c.board_class == key, sa.not_(devices.c.revoked)


def members(db: Connection, key: str, *conditions: Any) -> set[int]:
    """Return the boards of a class that are not revoked, and that meet the conditions."""
    return set(db.scalars(sa.select(devices.c.id).where(*_enrolled(key), *conditions)))


def count(db: Connection, key: str, *conditions: Any) -> int:
    """Return how many boards `members` would give."""
    boards = sa.select(sa.func.count()).select_from(devices).where(*_enrolled(key), *conditions)
    return db.scalar(boards) or 0


def present(db: Connection, key: str, now: float) -> set[int]:
    """Return the boards of a class that have reported lately, or whose lease has not expired."""
    at_work = devices.c.lease.in_(sa.select(tasks.c.id).where(tasks.c.state.in_(HELD)))
    return members(db, key, sa.or_(devices.c.seen > now - ABSENT_SECONDS, at_work))


def awaited(db: Connection, key: str, hearing: Hearing) -> set[int]:
    """Return the boards to wait for: the present ones, or all while the hub cannot tell."""
    return present(db, key, hearing.now) if hearing.knows_who_is_absent else members(db, key)


def lessons(db: Connection, key: str) -> Book:
    """Return what trials have shown on the boards of a class."""
    return Book.load_json(
        db.execute(sa.select(classes.c.lessons).where(classes.c.id == key)).one()[0]
    )


def teach(db: Connection, key: str, learnt: Iterable[Lesson]) -> None:
    """Add lessons to those of a class."""
    book = lessons(db, key)
    for lesson in learnt:
        book.add(lesson)
    update(db, key, lessons=book.dump_json())


def barring(db: Connection, key: str, changes: Iterable[Change]) -> Lesson | None:
    """Return the lesson of a failure that these changes would repeat in a class, if any."""
    return repeated(lessons(db, key).lessons, [change.assignment for change in changes])


def forget(hub: Hub, who: str, name: str, number: int) -> None:
    """Delete one of a class's lessons, so that its changes may be tried again."""
    with hub.alone() as db:
        book = lessons(db, key := named(db, name))
        if not (lesson := next((x for x in book.lessons if x.id == number), None)):
            cause = f"class {key} has no lesson {number}"
            raise Refusal(404, cause, f"see `autoosctl fleet lessons {key}`")
        book.lessons.remove(lesson)
        update(db, key, lessons=book.dump_json())
        hub.note(db, who, f"forgot lesson {number} of class {key}: {' '.join(lesson.changes)}")
