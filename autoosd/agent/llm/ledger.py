"""Every exchange with the model. The budget is summed from it, and the cache looked up in it."""

import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from autoosd.agent.llm.question import Json, Usage
from autoosd.host import database
from autoosd.schema import Model, parse_json

_VERSION = 1
_DAY_SECONDS = 86400
_KEPT = 2000
_TABLES = """
CREATE TABLE exchanges (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    time REAL NOT NULL,
    step TEXT NOT NULL,
    url TEXT NOT NULL,
    request TEXT NOT NULL,
    status INTEGER,
    reply TEXT NOT NULL,
    prompt_tokens INTEGER NOT NULL,
    completion_tokens INTEGER NOT NULL,
    cost REAL NOT NULL,
    digest TEXT NOT NULL,
    answer TEXT
);
CREATE INDEX exchanges_by_digest ON exchanges (digest);
"""


class Exchange(Model):
    """One request to the model, with its reply and its cost."""

    id: int | None = None
    time: float = 0
    step: str
    url: str
    request: str
    status: int | None = None  # None if no reply came
    reply: str = ""
    prompt_tokens: int = 0
    completion_tokens: int = 0
    cost: float = 0
    digest: str = ""  # of the question
    answer: str | None = None  # the JSON object in a usable reply


class Ledger:
    """The stored exchanges, in `exchanges.sqlite`."""

    def __init__(self, directory: Path, clock: Callable[[], float] = time.time) -> None:
        self._path, self._clock = directory / "exchanges.sqlite", clock

    @contextmanager
    def _open(self, writable: bool = False) -> Iterator[sqlite3.Connection]:
        if self._path.exists():
            self._path.open("rb").close()  # SQLite would not say that permission is the matter
        mode = 0o600  # prompts quote logs
        with closing(database.connect(self._path, _VERSION, _TABLES, writable, mode)) as db:
            db.row_factory = sqlite3.Row
            yield db

    def save(self, exchange: Exchange) -> None:
        """Store an exchange and give it its id. Of those over a day old, the oldest may go."""
        exchange.time = exchange.time or self._clock()
        row = exchange.dump()
        statement = f"REPLACE INTO exchanges ({','.join(row)}) VALUES ({','.join('?' * len(row))})"
        with self._open(writable=True) as db:
            exchange.id = db.execute(statement, list(row.values())).lastrowid
            old = ((exchange.id or 0) - _KEPT, self._clock() - _DAY_SECONDS)
            db.execute("DELETE FROM exchanges WHERE id <= ? AND time < ?", old)

    def delete(self, exchange: Exchange) -> None:
        """Remove an exchange from the record."""
        with self._open(writable=True) as db:
            db.execute("DELETE FROM exchanges WHERE id = ?", (exchange.id,))

    def exchanges(self, number: int | None = None) -> Iterator[Exchange]:
        """Yield all exchanges in order, or only the one with this number."""
        query = "SELECT * FROM exchanges WHERE id = coalesce(?, id) ORDER BY id"
        with self._open() as db:
            yield from (Exchange.load(dict(row)) for row in db.execute(query, (number,)))

    def answer(self, digest: str) -> Json | None:
        """Return the latest usable answer to the question with this digest, if there is one."""
        query = "SELECT answer FROM exchanges WHERE digest = ? AND answer NOTNULL ORDER BY id DESC"
        with self._open() as db:
            row = db.execute(query, (digest,)).fetchone()
        return dict(parse_json(row[0])) if row else None

    def correct_dates(self) -> None:
        """Date to the present what a wrong clock has dated to the future, so that it expires."""
        if self._path.exists():
            with self._open(writable=True) as db:
                db.execute(
                    "UPDATE exchanges SET time = :now WHERE time > :now", {"now": self._clock()}
                )

    def last_day(self) -> Usage:
        """Return the usage of the last 24 hours. Refused requests have no tokens, and are free."""
        query = """
            SELECT count(*) AS calls, total(prompt_tokens) AS prompt_tokens,
                total(completion_tokens) AS completion_tokens, total(cost) AS cost
            FROM exchanges WHERE time > ? AND prompt_tokens
        """
        with self._open() as db:
            return Usage.load(dict(db.execute(query, (self._clock() - _DAY_SECONDS,)).fetchone()))
