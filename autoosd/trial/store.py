"""The state directory: one SQLite file, some documents, and markers that the units test for."""

import os
import sqlite3
from collections.abc import Collection, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from autoosd.errors import AutoosdError
from autoosd.host import database, files
from autoosd.host.document import Document
from autoosd.kconfig import config as configs
from autoosd.kconfig.config import Config
from autoosd.schema import M, SchemaError
from autoosd.trial.evidence import Evidence
from autoosd.trial.records import Campaign, Request, Trial
from autoosd.watchdog import drill

FORMAT_VERSION = 2
_RESERVE_BYTES = 4 << 20
_TABLES = """
CREATE TABLE campaigns (id INTEGER PRIMARY KEY, record TEXT NOT NULL);
CREATE TABLE trials (
    id INTEGER PRIMARY KEY,
    campaign INTEGER NOT NULL REFERENCES campaigns,
    ended INTEGER NOT NULL,
    proved INTEGER NOT NULL,
    seconds REAL NOT NULL,
    record TEXT NOT NULL
);
CREATE INDEX trials_by_campaign ON trials (campaign, ended, proved, seconds);
CREATE TABLE configs (digest TEXT PRIMARY KEY, text TEXT NOT NULL);
CREATE TABLE modules (name TEXT PRIMARY KEY);
"""


def writer_lock(directory: Path) -> AbstractContextManager[None]:
    """Whoever holds this is the only one that changes the state."""
    busy = AutoosdError("autoosd is running already", "see `autoosctl status`")
    return files.locked(directory / "lock", busy)


class Store:
    def __init__(self, directory: Path, writable: bool = False) -> None:
        self.directory = directory
        self._marker, self._reserve = directory / "active", directory / "reserve"
        self.drill = drill.stored(directory)
        self.request = Document(directory / "request.json", Request)
        self._db = database.connect(directory / "state.sqlite", FORMAT_VERSION, _TABLES, writable)

    def detach(self) -> None:
        """From here on, what is saved stays in memory."""
        copy = sqlite3.connect(":memory:", isolation_level=None)
        self._db.backup(copy)
        self._db.close()
        self._db = copy

    def close(self) -> None:
        self._db.close()

    @contextmanager
    def _transaction(self) -> Iterator[None]:
        with self._db:
            self._db.execute("BEGIN IMMEDIATE")
            yield

    def save(self, *records: Campaign | Trial) -> None:
        """Store all or none. A record that has no id yet is given one."""
        with self._transaction():
            for record in records:
                table = "trials" if isinstance(record, Trial) else "campaigns"
                if not record.id:
                    query = f"SELECT coalesce(max(id), 0) + 1 FROM {table}"
                    record.id = self._db.execute(query).fetchone()[0]
                summary = _summary(record) if isinstance(record, Trial) else ()
                row = [record.id, *summary, record.dump_json()]
                self._db.execute(f"REPLACE INTO {table} VALUES ({','.join('?' * len(row))})", row)

    def _select(self, model: type[M], rest: str, *values: int) -> list[M]:
        try:
            rows = self._db.execute(f"SELECT record FROM {rest}", values)
            return [model.load_json(text) for (text,) in rows]
        except SchemaError as error:
            raise sqlite3.DatabaseError(f"a record is damaged ({error})") from None

    def campaign(self) -> Campaign | None:
        """The latest campaign."""
        return next(iter(self._select(Campaign, "campaigns ORDER BY id DESC LIMIT 1")), None)

    def campaigns(self) -> list[Campaign]:
        """The latest first."""
        return self._select(Campaign, "campaigns ORDER BY id DESC")

    def trials(self, campaign: Campaign | None = None) -> list[Trial]:
        if campaign:
            return self._select(Trial, "trials WHERE campaign = ? ORDER BY id", campaign.id)
        return self._select(Trial, "trials ORDER BY id")

    def overview(self, campaign: Campaign) -> tuple[int, float, list[Trial]]:
        """How many trials have ended, their seconds, and only those that are open or proved."""
        query = "SELECT total(ended), total(seconds) FROM trials WHERE campaign = ?"
        ended, seconds = self._db.execute(query, (campaign.id,)).fetchone()
        notable = "trials WHERE campaign = ? AND (proved OR NOT ended) ORDER BY id"
        return int(ended), seconds, self._select(Trial, notable, campaign.id)

    def trial(self, number: int) -> Trial | None:
        return next(iter(self._select(Trial, "trials WHERE id = ?", number)), None)

    def save_config(self, config: Config) -> str:
        digest = configs.digest(config)
        self._db.execute("REPLACE INTO configs VALUES (?, ?)", (digest, configs.render(config)))
        return digest

    def config(self, digest: str) -> Config:
        row = self._db.execute("SELECT text FROM configs WHERE digest = ?", (digest,)).fetchone()
        return configs.parse(row[0], "a stored config")

    def remember_modules(self, names: Collection[str]) -> set[str]:
        """Add to the modules that the stock kernel was ever seen to use, and return them all."""
        with self._transaction():
            self._db.executemany("INSERT OR IGNORE INTO modules VALUES (?)", [(n,) for n in names])
        return {name for (name,) in self._db.execute("SELECT name FROM modules")}

    def hold_reserve(self) -> None:
        """Set room aside, so that a full disk can still be recorded as the reason for a pause."""
        with self._reserve.open("wb") as file:
            os.posix_fallocate(file.fileno(), 0, _RESERVE_BYTES)

    def release_reserve(self) -> None:
        self._reserve.unlink(missing_ok=True)
        os.sync()  # a journalling file system frees blocks only when it commits

    @property
    def resumes_at_boot(self) -> bool:
        return self._marker.exists()

    def resume_at_boot(self, wanted: bool) -> None:
        _mark(self._marker, wanted)

    @property
    def drained(self) -> bool:
        return (self.directory / "drained").exists()

    def mark_drained(self, drained: bool) -> None:
        _mark(self.directory / "drained", drained)

    def evidence(self, trial: int, boot: int) -> Document[Evidence]:
        # Only for root, like the logs that it quotes.
        return Document(self.directory / f"evidence/{trial}-{boot}.json", Evidence, private=True)


def _summary(trial: Trial) -> tuple[float, ...]:
    return trial.campaign, trial.phase == "ended", trial.proved, sum(trial.seconds.values())


def _mark(marker: Path, wanted: bool) -> None:
    if wanted:
        marker.touch()
    else:
        marker.unlink(missing_ok=True)
    files.sync(marker.parent)
