"""The state directory: one SQLite file, some documents, and markers that the units test for."""

import hashlib
import os
import sqlite3
from collections.abc import Collection, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any

from autoosd.build.kconfig import config as configs
from autoosd.build.kconfig.config import Config
from autoosd.errors import AutoosdError, InputError
from autoosd.host import database, files
from autoosd.host.document import Document
from autoosd.knobs.constraints import Constraints
from autoosd.schema import M, SchemaError, parse_json
from autoosd.trial import format_1
from autoosd.trial.evidence import Evidence
from autoosd.trial.records import Campaign, Request, Trial
from autoosd.watchdog import drill

FORMAT_VERSION = 2
_RESERVE_BYTES = 4 << 20
_RECORD_TABLES = """
CREATE TABLE campaigns (id INTEGER PRIMARY KEY, stock TEXT NOT NULL, record TEXT NOT NULL);
CREATE TABLE trials (
    id INTEGER PRIMARY KEY,
    campaign INTEGER NOT NULL,
    wave INTEGER NOT NULL,
    ended INTEGER NOT NULL,
    proved INTEGER NOT NULL,
    guarded INTEGER NOT NULL,
    seconds REAL NOT NULL,
    record TEXT NOT NULL
);
CREATE TABLE totals (campaign INTEGER PRIMARY KEY, ended INTEGER NOT NULL, seconds REAL NOT NULL);
CREATE INDEX trials_by_end ON trials (campaign, ended);
CREATE INDEX trials_by_wave ON trials (campaign, wave, id);
CREATE INDEX proved_trials ON trials (campaign) WHERE proved;
CREATE INDEX guarded_trials ON trials (campaign) WHERE guarded;
"""
_TABLES = f"""{_RECORD_TABLES}
CREATE TABLE configs (digest TEXT PRIMARY KEY, text TEXT NOT NULL);
CREATE TABLE modules (name TEXT PRIMARY KEY);
"""
_ADD_TO_TOTALS = """
INSERT INTO totals SELECT campaign, :sign * ended, :sign * seconds FROM trials WHERE id = :id
ON CONFLICT (campaign)
DO UPDATE SET ended = ended + excluded.ended, seconds = seconds + excluded.seconds
"""


def writer_lock(directory: Path) -> AbstractContextManager[None]:
    """Return the lock whose holder is the only one that changes the state."""
    busy = AutoosdError("autoosd is running already", "see `autoosctl status`")
    return files.locked(directory / "lock", busy)


class Store:
    """Reads and writes the state directory.

    A record that cannot be read is left out of lists, and noted in `damaged`.
    """

    def __init__(self, directory: Path, writable: bool = False) -> None:
        self.directory, self.path = directory, directory / "state.sqlite"
        self._marker, self._reserve = directory / "active", directory / "reserve"
        self.drill = drill.stored(directory)
        self.request = Document(directory / "request.json", Request, migrations=[lambda _: None])
        # As last seen, so that every command judges by the same facts, whoever runs it.
        self.constraints = Document(directory / "constraints.json", Constraints)
        self.damaged: dict[str, database.Damaged] = {}  # by the record's name
        self._connection: sqlite3.Connection | None = None
        self._is_detached = False
        if writable:
            self._connection = self._connect(writable)

    def _connect(self, writable: bool) -> sqlite3.Connection:
        facts = (self.path, FORMAT_VERSION, _TABLES, writable)
        return database.connect(*facts, migrations=[_from_format_1])

    @property
    def _db(self) -> sqlite3.Connection:
        """Opened on demand, so that the markers and documents work without the database."""
        if not self._connection:
            self._connection = self._connect(writable=False)
        return self._connection

    def detach(self) -> None:
        """Go on with a copy in memory, so that nothing which is saved reaches the file."""
        self._connection, self._is_detached = database.in_memory(self._db), True

    def close(self) -> None:
        """Close the database, if it was opened."""
        if self._connection:
            self._connection.close()

    @contextmanager
    def _transaction(self) -> Iterator[None]:
        with database.naming_damage(self.path), self._db:
            self._db.execute("BEGIN IMMEDIATE")
            yield

    def save(self, *records: Campaign | Trial) -> None:
        """Store all or none. A record that has no id yet is given one."""
        with self._transaction():
            for record in records:
                _write(self._db, record)

    def _rows(self, query: str, *values: object) -> list[Any]:
        with database.naming_damage(self.path):
            return self._db.execute(query, values).fetchall()

    def _load(self, model: type[M], number: int) -> M | None:
        name = model.__name__.lower()
        # As bytes, because sqlite3 reports text that is not UTF-8 like any other error.
        rows = self._rows(f"SELECT CAST(record AS BLOB) FROM {name}s WHERE id = ?", number)
        if not rows:
            return None
        try:
            return model.load_json(rows[0][0] or b"")
        except SchemaError as error:
            raise database.Damaged(self.path, f"{name} {number}: {error}") from None

    def _select(self, model: type[M], rest: str, *values: object) -> list[M]:
        name, records = model.__name__.lower(), []
        for (number,) in self._rows(f"SELECT id FROM {name}s {rest}", *values):
            try:
                records.append(self._load(model, number))
            except database.Damaged as error:
                self.damaged[f"{name} {number}"] = error
        return [record for record in records if record]

    def campaign(self, number: int | None = None) -> Campaign | None:
        """Return the latest campaign, or the one with this number."""
        number = number or self._rows("SELECT max(id) FROM campaigns")[0][0]
        return self._load(Campaign, number) if number else None

    def campaigns(self) -> list[Campaign]:
        """Return all campaigns, the latest first."""
        return self._select(Campaign, "ORDER BY id DESC")

    def trials(self, campaign: Campaign | None = None) -> list[Trial]:
        """Return the trials of one campaign, or of all, by their number."""
        if campaign:
            return self._select(Trial, "WHERE campaign = ? ORDER BY id", campaign.id)
        return self._select(Trial, "ORDER BY id")

    def all_trials_of(self, campaign: Campaign) -> list[Trial]:
        """Return a campaign's trials, or raise an error if one is damaged.

        A campaign cannot go on from a part of its history.
        """
        self.damaged.clear()
        trials = self.trials(campaign)
        for error in self.damaged.values():
            raise AutoosdError(error.cause, "`autoosctl stop` this campaign, and start another")
        return trials

    def latest_trial(self, campaign: Campaign) -> Trial | None:
        """Return the campaign's trial that started last."""
        query = "SELECT id FROM trials WHERE campaign = ? AND wave > 0 ORDER BY wave DESC, id DESC"
        rows = self._rows(f"{query} LIMIT 1", campaign.id)
        return self._load(Trial, rows[0][0]) if rows else None

    def unfinished_trials(self, campaign: Campaign) -> list[Trial]:
        """Return the campaign's trials that wait or run."""
        return self._select(Trial, "WHERE campaign = ? AND ended = 0", campaign.id)

    def totals(self, campaign: Campaign) -> tuple[int, float]:
        """Return how many of the campaign's trials have ended, and the seconds of all."""
        query = "SELECT total(ended), round(total(seconds), 1) FROM totals WHERE campaign = ?"
        ((ended, seconds),) = self._rows(query, campaign.id)
        return int(ended), seconds

    def proved_trials(self, stock_identity: str) -> list[Trial]:
        """Return the trials that have proved a gain on this stock kernel, in any campaign."""
        on_it = "campaign IN (SELECT id FROM campaigns WHERE stock = ?)"
        found = self._select(
            Trial, f"INDEXED BY proved_trials WHERE proved AND {on_it}", stock_identity
        )
        return sorted(found, key=lambda trial: trial.id)

    def trials_past_a_guard(self, campaign: Campaign) -> list[Trial]:
        """Return the campaign's trials that have broken a guard."""
        return self._select(
            Trial, "INDEXED BY guarded_trials WHERE guarded AND campaign = ?", campaign.id
        )

    def trial(self, number: int) -> Trial | None:
        """Return the trial with this number, if there is one."""
        return self._load(Trial, number)

    def save_config(self, config: Config) -> str:
        """Store a kernel config, and return the digest by which records name it."""
        digest = configs.digest(config)
        self._db.execute("REPLACE INTO configs VALUES (?, ?)", (digest, configs.render(config)))
        return digest

    def config(self, digest: str) -> Config:
        """Return the stored config with this digest, after checking it."""
        rows = self._rows("SELECT CAST(text AS BLOB) FROM configs WHERE digest = ?", digest)
        if not rows or hashlib.sha256(rows[0][0]).hexdigest() != digest:
            raise database.Damaged(self.path, f"config {digest[:12]} is not what was stored")
        return configs.parse(rows[0][0].decode(), "a stored config")

    def remember_modules(self, names: Collection[str]) -> set[str]:
        """Add to the modules that the stock kernel was ever seen to use, and return them all."""
        with self._transaction():
            self._db.executemany("INSERT OR IGNORE INTO modules VALUES (?)", [(n,) for n in names])
        return {name for (name,) in self._db.execute("SELECT name FROM modules")}

    def note(self, constraints: Constraints) -> None:
        """Store the constraints if they have changed. This happens hourly, and flash wears out."""
        if not self._is_detached and self.constraints.load() != constraints:
            self.constraints.save(constraints)

    def hold_reserve(self) -> None:
        """Set room aside, so that a full disk can still be recorded as the reason for a pause."""
        with self._reserve.open("wb") as file:
            os.posix_fallocate(file.fileno(), 0, _RESERVE_BYTES)

    def release_reserve(self) -> None:
        """Free the room that `hold_reserve` has set aside."""
        self._reserve.unlink(missing_ok=True)
        os.sync()  # a journalling file system frees blocks only when it commits

    @property
    def resumes_at_boot(self) -> bool:
        """Whether the next boot starts the daemon."""
        return self._marker.exists()

    def resume_at_boot(self, wanted: bool) -> None:
        """Set or remove the marker that has each boot start the daemon."""
        _mark(self._marker, wanted)

    @property
    def drained(self) -> bool:
        """Whether the drain hooks have run, and the restore hooks have not."""
        return (self.directory / "drained").exists()

    def mark_drained(self, drained: bool) -> None:
        """Note that the machine is out of service, or back in it."""
        _mark(self.directory / "drained", drained)

    def evidence(self, trial: int, boot: int) -> Document[Evidence]:
        """Return the file for what one boot of a trial has left."""
        # Only for root, like the logs that it quotes.
        return Document(self.directory / f"evidence/{trial}-{boot}.json", Evidence, private=True)


def _write(db: sqlite3.Connection, record: Campaign | Trial) -> None:
    """Store a record, with the columns that queries go by."""
    table = "trials" if isinstance(record, Trial) else "campaigns"
    number = record.id or db.execute(f"SELECT coalesce(max(id), 0) + 1 FROM {table}").fetchone()[0]
    columns: list[object]
    if isinstance(record, Trial):
        record.experiment, seen = record.experiment.but(id=number), record.observation
        columns = [record.experiment.campaign, record.experiment.wave, bool(seen.outcome)]
        columns += [seen.proved, bool(seen.broken_guards), sum(record.seconds.values())]
    else:
        record.id, columns = number, [record.setup.stock_identity]
    _put(db, table, [number, *columns, record.dump_json()])


def _put(db: sqlite3.Connection, table: str, row: Sequence[object]) -> None:
    """Replace a row. The totals are kept up to date here, so that no step has to add them up."""
    if table == "trials":
        db.execute(_ADD_TO_TOTALS, {"id": row[0], "sign": -1})
    db.execute(f"REPLACE INTO {table} VALUES ({','.join('?' * len(row))})", row)
    if table == "trials":
        db.execute(_ADD_TO_TOTALS, {"id": row[0], "sign": 1})


def _from_format_1(db: sqlite3.Connection) -> None:
    """Rewrite every record. One that is damaged is carried over as it is, to be named as such."""
    for table in ("campaigns", "trials"):
        db.execute(f"ALTER TABLE {table} RENAME TO old_{table}")
    for statement in _RECORD_TABLES.split(";"):
        db.execute(statement)

    def config(digest: str) -> Config:
        query = "SELECT CAST(text AS BLOB) FROM configs WHERE digest = ?"
        (text,) = db.execute(query, (digest,)).fetchone() or (b"",)
        return configs.parse(text.decode(errors="replace"), "a stored config")

    damage = (ValueError, InputError, LookupError, TypeError, AttributeError)
    for number, text in db.execute("SELECT id, CAST(record AS BLOB) FROM old_campaigns").fetchall():
        try:
            _write(db, format_1.campaign(parse_json(text)))
        except damage:
            _put(db, "campaigns", [number, "", text])
    earlier: dict[int, Trial] = {}
    query = "SELECT id, campaign, ended, CAST(record AS BLOB) FROM old_trials ORDER BY id"
    for number, campaign, ended, text in db.execute(query).fetchall():
        try:
            trial = format_1.trial(parse_json(text), earlier, config)
        except damage:
            _put(db, "trials", [number, campaign, 0, ended, False, False, 0, text])
            continue
        _write(db, trial)
        if trial.outcome == "failed" or trial.observation.proved:
            earlier[number] = trial
    db.execute("DROP TABLE old_trials")
    db.execute("DROP TABLE old_campaigns")


def _mark(marker: Path, wanted: bool) -> None:
    if wanted:
        marker.touch()
    else:
        marker.unlink(missing_ok=True)
    files.sync(marker.parent)
