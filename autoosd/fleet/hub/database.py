"""The connection to SQLite or PostgreSQL, and what all of the hub's parts share."""

import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from sqlalchemy.engine import Connection

from autoosd.errors import AutoosdError, InputError, NewerFormat, one_line
from autoosd.fleet.hub import tables
from autoosd.fleet.protocol import signing
from autoosd.host import files
from autoosd.settings import Settings

FORMAT_VERSION = 2
SQLITE_FILE = "hub.sqlite"
_MIGRATION_LOCK, _CAPS_LOCK = 0x6175746F, 0x63617073
_POSTGRESQL_DISK_FULL = "53100"


class Refusal(AutoosdError):
    """An error with the HTTP status that the hub answers a request with."""

    def __init__(self, status: int, cause: str, hint: str) -> None:
        super().__init__(cause, hint)
        self.status = status


def _tune_sqlite(connection: Any, _: object) -> None:
    for pragma in ("busy_timeout = 30000", "journal_mode = WAL", "foreign_keys = ON"):
        connection.execute(f"PRAGMA {pragma}")


class Hub:
    """The hub's database, settings, signing key and clock. Opening it migrates the database."""

    def __init__(
        self,
        state_dir: Path,
        url: str = "",
        now: Callable[[], float] = time.time,
        settings: Settings | None = None,
    ) -> None:
        self.state_dir, self.now = state_dir, now
        self.settings = settings or Settings()
        self.private_key, self.kernels = state_dir / "signing-key.pem", state_dir / "kernels"
        state_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        try:
            address = sa.engine.make_url(
                url or sa.engine.URL.create("sqlite", database=str(state_dir / SQLITE_FILE))
            )
            if address.drivername in ("postgres", "postgresql"):
                address = address.set(drivername="postgresql+psycopg2")
            self._is_sqlite = sqlite = address.get_backend_name() == "sqlite"
            self._engine = sa.create_engine(
                address,
                future=True,
                poolclass=sa.pool.QueuePool,
                pool_size=8,
                max_overflow=40,
                pool_pre_ping=not sqlite,
                hide_parameters=True,
                connect_args={"check_same_thread": False} if sqlite else {},
            )
        except (sa.exc.ArgumentError, ValueError, ImportError):  # their words may hold the password
            raise InputError(
                "the database's URL cannot be used",
                "write it as postgresql://USER@HOST/NAME, and install psycopg2",
            ) from None
        if sqlite:
            sa.event.listen(self._engine, "connect", _tune_sqlite)
        with files.locked(state_dir / "setup.lock"):
            try:
                self._migrate(sqlite)
            except sa.exc.DBAPIError as error:
                cause = f"the hub's database cannot be opened: {error.orig}"
                raise AutoosdError(cause, "check --database, and that its server runs") from None

    def _migrate(self, sqlite: bool) -> None:
        with self._engine.begin() as db:
            # SQLite's driver starts no transaction for a change of tables by itself.
            db.execute(
                sa.text(
                    "BEGIN IMMEDIATE"
                    if sqlite
                    else f"SELECT pg_advisory_xact_lock({_MIGRATION_LOCK})"
                )
            )
            if (
                found := int(MigrationContext.configure(db).get_current_revision() or 0)
            ) > FORMAT_VERSION:
                raise NewerFormat("the hub's database", found, FORMAT_VERSION)
            config = Config(attributes={"connection": db})
            place = str(Path(__file__).with_name("migrations"))
            config.set_main_option("script_location", place.replace("%", "%%"))
            command.upgrade(config, "head")
            if not current_key(db):
                self._add_first_key(db)

    def _add_first_key(self, db: Connection) -> None:
        # Each token names the key, so a hub that has any must not make another.
        if not (self.private_key.exists() or db.scalar(sa.select(tables.credentials.c.id))):
            signing.make_key(self.private_key)
        if self.private_key.exists():
            public_key = signing.public_half(self.private_key)
            insert(db, tables.signing_keys, public_key=public_key, endorsement="")

    @property
    def public_key(self) -> str:
        """The key that kernels are signed with now."""
        with self.transaction() as db:
            return current_key(db)

    def close(self) -> None:
        """Close all connections to the database."""
        self._engine.dispose()

    def transaction(self) -> AbstractContextManager[Connection]:
        """Begin a transaction that may run beside others."""
        return self._engine.begin()

    @contextmanager
    def alone(self) -> Iterator[Connection]:
        """Begin a transaction that waits for every other such, in any process. Reports do not."""
        with self._engine.begin() as db:
            db.execute(tables.fleet.update().values(id=1))
            yield db

    def lock_caps(self, db: Connection) -> None:
        """Wait for every other transaction that has called this. Call it after a write."""
        if not self._is_sqlite:  # which has only one writer anyway
            db.execute(sa.select(sa.func.pg_advisory_xact_lock(_CAPS_LOCK)))

    @contextmanager
    def snapshot(self) -> Iterator[Connection]:
        """Begin a transaction that reads the whole database as it is at one moment."""
        with self._engine.begin() as db:
            frozen = "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ"
            db.execute(sa.text("BEGIN" if self._is_sqlite else frozen))
            yield db

    def note(self, db: Connection, who: str, what: str, device: int | None = None) -> None:
        """Add an entry to the audit log. `device` is the board that it is about."""
        entry = {"who": one_line(who), "what": one_line(what), "device": device}
        db.execute(tables.audit.insert().values(time=self.now(), **entry))

    def refusal_for(self, error: sa.exc.SQLAlchemyError) -> Refusal:
        """Return what a client is told of an error of the database."""
        cause, hint = getattr(error, "orig", None), "free some space there"
        if getattr(cause, "pgcode", None) == _POSTGRESQL_DISK_FULL:
            return Refusal(503, "the disk of the hub's PostgreSQL server is full", hint)
        # SQLite reports an I/O error if it is its shared memory file that cannot grow.
        if self._is_sqlite and ("disk is full" in str(cause) or not files.free_mib(self.state_dir)):
            return Refusal(503, f"the hub's disk is full ({self.state_dir})", hint)
        return Refusal(503, "the hub's database has failed", "see the hub's log")


def current_key(db: Connection) -> str:
    """Return the public key that kernels are signed with, or "" if that is not known."""
    keys = sa.select(tables.signing_keys.c.public_key).order_by(tables.signing_keys.c.id.desc())
    return db.scalar(keys) or ""


def insert(db: Connection, table: sa.Table, **values: Any) -> int:
    """Insert a row, and return its ID."""
    key: Any = db.execute(table.insert().values(**values)).inserted_primary_key
    return int(key[0])
