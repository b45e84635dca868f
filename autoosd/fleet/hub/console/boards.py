"""Counting, searching and listing boards. No query here hands Python a row for every board."""

import json
from collections import Counter
from dataclasses import replace
from typing import Any

import sqlalchemy as sa
from sqlalchemy.engine import Connection

from autoosd.fleet.hub import views
from autoosd.fleet.hub.console import paging, tasks
from autoosd.fleet.hub.console.paging import Page
from autoosd.fleet.hub.database import Hub, Refusal
from autoosd.fleet.hub.tables import classes, devices

STATES = {
    "attention": "Needs a person",
    "champion": "On a champion",
    "stock": "On stock",
    "down": "Down",
    "silent": "Silent",
    "revoked": "Revoked",
}
_MOST_WORDS = 8
_ENROLLED, _DOWN = devices.c.revoked == sa.false(), devices.c.lease > 0
_ON_STOCK, _ON_CHAMPION = devices.c.running == sa.false(), devices.c.running == sa.true()


def counts(hub: Hub, db: Connection, key: str | None = None) -> dict[str | None, Counter[str]]:
    """Count the `boards`, and those `on_champion`, `down` and that `need_a_person`, by class.

    Counts one class if `key` is given. Boards that have sent no profile yet are under None.
    """

    def figures(board_class: Any) -> list[Any]:
        # Each is a range of one index, which is several times faster than a GROUP BY.
        own = sa.select(sa.func.count()).where(_ENROLLED, devices.c.board_class == board_class)
        down = sa.and_(devices.c.running.in_([False, True]), _DOWN)
        conditions = (_ON_STOCK, _ON_CHAMPION, down, views.in_need(hub))
        return [own.where(condition).scalar_subquery() for condition in conditions]

    query = sa.select(classes.c.id, *figures(classes.c.id))
    if key:
        query = query.where(classes.c.id == key)
    rows = db.execute(query if key else query.union_all(sa.select(sa.null(), *figures(None))))
    return {
        board_class: Counter(boards=stock + tuned, on_champion=tuned, down=down, need_a_person=need)
        for board_class, stock, tuned, down, need in rows
    }


def on_champions(db: Connection) -> int:
    """Count the boards of all classes that run a champion."""
    return db.scalar(sa.select(sa.func.count()).where(_ENROLLED, _ON_CHAMPION)) or 0


def _in_state(hub: Hub, state: str) -> Any:
    conditions = {
        "attention": views.in_need(hub),
        "champion": sa.and_(_ENROLLED, _ON_CHAMPION),
        "stock": sa.and_(_ENROLLED, _ON_STOCK),
        "down": _DOWN,
        "silent": sa.and_(_ENROLLED, views.silent(hub)),
        "revoked": devices.c.revoked == sa.true(),
    }
    if state not in conditions:
        raise Refusal(422, f"{state[:40]!r} is no state of a board", "choose one from the list")
    return conditions[state]


def _matching(db: Connection, word: str) -> Any:
    """Return the condition for a word of a search: LABEL=VALUE, a number, or a part of a name."""
    pattern = word.replace("/", "//").replace("%", "/%").replace("_", "/_")
    # SQLite's LIKE ignores case by itself, in a third of the time that it takes with lower().
    like = devices.c.name.like if db.dialect.name == "sqlite" else devices.c.name.ilike
    conditions: list[Any] = [like(f"%{pattern}%", escape="/")]
    label, is_label, value = word.partition("=")
    if is_label:
        conditions = [devices.c.labels.contains(json.dumps({label: value})[1:-1], autoescape=True)]
    elif word.isascii() and word.isdigit() and len(word) < 10:
        conditions.append(devices.c.id == int(word))
    return sa.or_(*conditions)


def _query(hub: Hub, *conditions: Any) -> Any:
    """Select boards by ID. With IS TRUE, SQLite stops at the limit and does not sort them all."""
    query = sa.select(devices, views.silent(hub).label("silent"))
    return query.where(*(each.is_(sa.true()) for each in conditions)).order_by(devices.c.id)


def _described(db: Connection, rows: list[Any]) -> list[dict[str, Any]]:
    latest = tasks.latest_of(db, [row.id for row in rows])
    return [
        views.board(row)
        | {"attention": row.attention, "held_back": row.held_back, "task": latest.get(row.id)}
        for row in rows
    ]


def search(hub: Hub, db: Connection, words: str, key: str, state: str, page: int) -> Page:
    """Return a page of the boards that match all the words, the class and the state, if given."""
    if len(split := words.split()) > _MOST_WORDS or len(words) > 500:
        raise Refusal(422, "the search is too long", f"give at most {_MOST_WORDS} words")
    conditions = [_matching(db, word) for word in split]
    conditions += [devices.c.board_class == key] if key else []
    conditions += [_in_state(hub, state)] if state else []
    found = paging.fetch(db, _query(hub, *conditions), page, devices.select().where(*conditions))
    return replace(found, rows=_described(db, found.rows))


def first_in_need(hub: Hub, db: Connection, most: int) -> list[dict[str, Any]]:
    """Return the first few boards that need a person."""
    return _described(db, list(db.execute(_query(hub, views.in_need(hub)).limit(most))))


def one(hub: Hub, db: Connection, number: int) -> dict[str, Any]:
    """Return one board. Refuses a number that no board has."""
    if not (rows := list(db.execute(_query(hub).where(devices.c.id == number)))):
        raise Refusal(404, f"there is no board {number}", "search for it among the boards")
    return _described(db, rows)[0]
