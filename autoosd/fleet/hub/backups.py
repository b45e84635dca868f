"""A backup of a hub is one tar file. It is the same for SQLite and for PostgreSQL."""

import re
import shutil
import tarfile
import zlib
from contextlib import closing, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal

import sqlalchemy as sa
from sqlalchemy.engine import Connection

from autoosd.errors import InputError
from autoosd.fleet.hub import keys, tables
from autoosd.fleet.hub.database import SQLITE_FILE, Hub
from autoosd.host import files
from autoosd.host.document import Document
from autoosd.schema import Model

_KEY, _TOKEN, _MANIFEST = "signing-key.pem", "operator-token", "backup.json"
_KERNEL = re.compile("kernels/[0-9a-f]{64}")


class Manifest(Model):
    """What a backup holds. It is the last file there, so that one cut short lacks it."""

    version: Literal[1] = 1
    time: float
    boards: int
    kernels: int


def _copy_tables(source: Connection, target: Connection) -> None:
    for table in reversed(tables.metadata.sorted_tables):
        target.execute(table.delete())
    for table in tables.metadata.sorted_tables:
        if table is tables.sessions:  # one that has been signed out since must not come back
            continue
        rows = source.execute(table.select().execution_options(stream_results=True))
        for some in rows.mappings().partitions(100):
            target.execute(table.insert(), [dict(row) for row in some])
        if target.dialect.name == "postgresql" and "id" in table.c and table is not tables.classes:
            sequence = sa.func.pg_get_serial_sequence(table.name, "id")
            target.execute(sa.select(sa.func.setval(sequence, sa.func.max(table.c.id))))


def _boards(db: Connection) -> int:
    return db.scalar(sa.select(sa.func.count()).select_from(tables.devices)) or 0


def write(hub: Hub, path: Path, with_kernels: bool = True) -> Manifest:
    """Write a backup that only its owner can read. The hub may go on serving meanwhile."""
    path = path.resolve()
    if path.exists() and not path.is_file():
        raise InputError(f"{path} is no file", "name the backup's file, such as hub.tar")
    keys.check(hub)
    with files.replacing(path) as scratch, TemporaryDirectory(dir=path.parent) as name:
        with (
            files.locked(hub.state_dir / "setup.lock"),
            closing(Hub(Path(name))) as copy,
            hub.snapshot() as source,
            copy.alone() as target,
        ):
            _copy_tables(source, target)
            shutil.copyfile(hub.private_key, copy.private_key)
            manifest = Manifest(time=hub.now(), boards=_boards(source), kernels=0)
        scratch.touch(0o600)
        with tarfile.open(scratch, "w") as archive:
            for member in (SQLITE_FILE, _KEY):
                archive.add(Path(name, member), member)
            with suppress(FileNotFoundError):
                archive.add(hub.state_dir / _TOKEN, _TOKEN)
            for kernel in sorted(hub.kernels.glob("[!.]*")) if with_kernels else ():
                with suppress(FileNotFoundError):  # it has been tidied away
                    archive.add(kernel, f"kernels/{kernel.name}")
                    manifest.kernels += 1
            Document(Path(name, _MANIFEST), Manifest).save(manifest)
            archive.add(Path(name, _MANIFEST), _MANIFEST)
    return manifest


def _unpack(path: Path, folder: Path) -> Manifest:
    """Take out the files that a backup has, and no others."""
    damaged = InputError(
        f"{path} is no whole backup of a hub", "give a file that `autoos-hub backup` wrote"
    )
    (folder / "kernels").mkdir()
    try:
        with tarfile.open(path) as archive:
            for member in archive:
                name = member.name.removeprefix("./")
                is_known = name in (SQLITE_FILE, _KEY, _TOKEN, _MANIFEST) or _KERNEL.fullmatch(name)
                if is_known and member.isfile() and (content := archive.extractfile(member)):
                    with (folder / name).open("wb") as file:
                        shutil.copyfileobj(content, file)
    except (tarfile.TarError, EOFError, zlib.error):
        raise damaged from None
    manifest = Document(folder / _MANIFEST, Manifest).load()
    if not (manifest and (folder / SQLITE_FILE).exists() and (folder / _KEY).exists()):
        raise damaged
    if any(files.sha256(kernel) != kernel.name for kernel in (folder / "kernels").iterdir()):
        raise damaged
    return manifest


def restore(hub: Hub, path: Path) -> Manifest:
    """Fill a hub that has no boards from a backup. A damaged backup changes nothing."""
    with TemporaryDirectory(dir=hub.state_dir) as name:
        folder = Path(name)
        manifest = _unpack(path, folder)
        with closing(Hub(folder)) as old:
            keys.check(old)
            with old.snapshot() as source, keys.replacing(hub) as (db, private_key):
                if boards := _boards(db):
                    raise InputError(
                        f"this hub has {boards} boards already",
                        "move its state directory away, or name an empty --database",
                    )
                _copy_tables(source, db)
                files.write_secret(private_key, old.private_key.read_text())
                hub.note(db, "the administrator", f"restored the hub from {path.name}")
        hub.kernels.mkdir(exist_ok=True)
        for file in (*old.kernels.iterdir(), *folder.glob(_TOKEN)):
            files.sync(file)
            file.replace(hub.state_dir / file.relative_to(folder))
    return manifest
