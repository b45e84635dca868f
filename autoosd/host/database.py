"""A versioned SQLite file."""

import sqlite3
from pathlib import Path

from autoosd.errors import NewerFormat


def connect(path: Path, version: int, tables: str, writable: bool) -> sqlite3.Connection:
    """Open the file. To a reader, one that does not exist yet is empty.

    Versions differ only by fields with defaults in their JSON records. So a writer takes an older
    file as it is, and marks it, for older programs to refuse.
    """
    if writable:
        path.parent.mkdir(parents=True, exist_ok=True)
    # `rw` falls back to reading for those who may not write, and never creates the file.
    uri = f"{path.absolute().as_uri()}?mode={'rwc' if writable else 'rw'}"
    db = _open(uri if writable or path.exists() else ":memory:")
    found = _version(db)
    if found > version:
        db.close()
        raise NewerFormat(path, found, version)
    if writable and 0 < found < version:
        db.execute(f"PRAGMA user_version = {version}")
    if found == 0:
        if not writable:
            db.close()
            db = _open(":memory:")
        try:
            db.executescript(f"BEGIN IMMEDIATE; {tables} PRAGMA user_version = {version}; COMMIT;")
        except sqlite3.OperationalError:
            db.rollback()
            overtaken = _version(db) != 0  # another process has made the tables meanwhile
            db.close()
            if not overtaken:
                raise
            return connect(path, version, tables, writable)
    return db


def _version(db: sqlite3.Connection) -> int:
    return int(db.execute("PRAGMA user_version").fetchone()[0])


def _open(uri: str) -> sqlite3.Connection:
    db = sqlite3.connect(uri, uri=True, timeout=30, isolation_level=None)
    # A rollback journal, because WAL would need readers to write. EXTRA also syncs its removal,
    # which is the moment of commit.
    db.execute("PRAGMA synchronous = EXTRA")
    return db
