"""Counting, searching and listing boards. No query here hands Python a row for every board."""

import json
from collections import Counter, defaultdict
from dataclasses import replace
from typing import Any

import sqlalchemy as sa
from sqlalchemy.engine import Connection

from autoosd.fleet.hub import views
from autoosd.fleet.hub.console import paging, tasks
from autoosd.fleet.hub.console.paging import Page
from autoosd.fleet.hub.database import Hub, Refusal
from autoosd.fleet.hub.tables import devices

STATES = {
    "attention": "Needs a person",
    "champion": "On a champion",
    "stock": "On stock",
    "down": "Down",
    "silent": "Silent",
    "revoked": "Revoked",
}
_MOST_WORDS = 8
_ENROLLED = devices.c.revoked == sa.false()


def counts(hub: Hub, db: Connection, key: str | None = None) -> dict[str | None, Counter[str]]:
    """Count the `boards`, and those `on_champion`, `down` and that `need_a_person`, by class.

    Counts one class if `key` is given. Boards that have sent no profile yet are under None.
    """
    conditions = {
        "boards": sa.true(),
        "on_champion": devices.c.running == sa.true(),
        "down": devices.c.lease.is_not(None),
        "need_a_person": views.in_need(hub),
    }
    chosen = [_ENROLLED, *([devices.c.board_class == key] if key else [])]
    found: dict[str | None, Counter[str]] = defaultdict(Counter)
    for name, condition in conditions.items():
        query = sa.select(devices.c.board_class, sa.func.count()).where(*chosen, condition)
        for board_class, count in db.execute(query.group_by(devices.c.board_class)):
            found[board_class][name] = count
    return found


def _in_state(hub: Hub, state: str) -> Any:
    heard = sa.and_(_ENROLLED, sa.not_(views.silent(hub)))
    idle = sa.and_(heard, devices.c.lease.is_(None))
    conditions = {
        "attention": views.in_need(hub),
        "champion": sa.and_(idle, devices.c.running),
        "stock": sa.and_(idle, sa.not_(devices.c.running)),
        "down": sa.and_(_ENROLLED, devices.c.lease.is_not(None)),
        "silent": sa.and_(_ENROLLED, views.silent(hub)),
        "revoked": devices.c.revoked == sa.true(),
    }
    if state not in conditions:
        raise Refusal(422, f"{state[:40]!r} is no state of a board", "choose one from the list")
    return conditions[state]


def _matching(word: str) -> Any:
    """Return the condition for a word of a search: LABEL=VALUE, a number, or a part of a name."""
    pattern = word.replace("/", "//").replace("%", "/%").replace("_", "/_")
    conditions = [devices.c.name.ilike(f"%{pattern}%", escape="/")]
    label, is_label, value = word.partition("=")
    if is_label:
        conditions = [devices.c.labels.contains(json.dumps({label: value})[1:-1], autoescape=True)]
    elif word.isascii() and word.isdigit() and len(word) < 10:
        conditions.append(devices.c.id == int(word))
    return sa.or_(*conditions)


def _query(hub: Hub, *conditions: Any) -> Any:
    query = sa.select(devices, views.silent(hub).label("silent"))
    return query.where(*conditions).order_by(devices.c.id)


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
    conditions = [_matching(word) for word in split]
    conditions += [devices.c.board_class == key] if key else []
    conditions += [_in_state(hub, state)] if state else []
    found = paging.fetch(db, _query(hub, *conditions), page)
    return replace(found, rows=_described(db, found.rows))


def first_in_need(hub: Hub, db: Connection, most: int) -> list[dict[str, Any]]:
    """Return the first few boards that need a person."""
    return _described(db, list(db.execute(_query(hub, views.in_need(hub)).limit(most))))


def one(hub: Hub, db: Connection, number: int) -> dict[str, Any]:
    """Return one board. Refuses a number that no board has."""
    if not (rows := list(db.execute(_query(hub, devices.c.id == number)))):
        raise Refusal(404, f"there is no board {number}", "search for it among the boards")
    return _described(db, rows)[0]
