"""Opens the file: its permissions, format version and transactions."""

import os
import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from spanloom.core.errors import UserError

DEFAULT_TENANT = "default"
"""Owns what arrives without a token."""
PATIENCE = 30.0
"""Seconds to wait for another writer."""
_APPLICATION_ID = int.from_bytes(b"SpLm")


class StoreError(UserError):
    """The file cannot be read or written."""


class StoreBusy(StoreError):
    """Another process held the file for too long. Trying again can help."""


def _create_tables(db: sqlite3.Connection) -> None:
    for script in sorted(Path(__file__).parent.parent.glob("*/tables.sql")):
        statement = ""
        for line in script.read_text("utf-8").splitlines(keepends=True):
            statement += line
            if sqlite3.complete_statement(statement):  # executescript() would commit half a migration
                db.execute(statement)
                statement = ""


MIGRATIONS: list[Callable[[sqlite3.Connection], None]] = [_create_tables]
"""Step n takes a file from format n to n + 1. Append only: a released step never changes."""


@contextmanager
def explained(path: Path) -> Iterator[None]:
    """Turn what SQLite says of the file into an error for the user. Mistakes in SQL pass as they are."""
    try:
        yield
    except sqlite3.DatabaseError as error:
        kind = getattr(error, "sqlite_errorname", "").removeprefix("SQLITE_").partition("_")[0]
        if kind in ("BUSY", "PROTOCOL"):
            raise StoreBusy(f"{path} is busy: another process is writing to it; try again") from error
        if kind == "NOTADB":
            raise StoreError(f"{path} is not a Spanloom store") from error
        if kind in ("CANTOPEN", "CORRUPT", "FULL", "IOERR", "PERM", "READONLY"):
            raise StoreError(f"{path}: {error}") from error
        raise


@contextmanager
def transaction(db: sqlite3.Connection, mode: str = "IMMEDIATE") -> Iterator[None]:
    """All or nothing. Inside another transaction, it is part of that one."""
    if db.in_transaction:
        yield
        return
    db.execute(f"BEGIN {mode}")
    with db:
        yield


def connect(path: Path, create: bool = False, patience: float = PATIENCE) -> sqlite3.Connection:
    """A connection to a file in the current format, whose commits are durable."""
    if create:
        path.parent.mkdir(parents=True, exist_ok=True)
        with suppress(FileExistsError):  # closing an existing file would drop this process's SQLite locks on it
            os.close(os.open(path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))
    elif not path.exists():
        raise StoreError(f"there is no store at {path}; name one with --db, or fill one with `serve` or `import`")
    db = sqlite3.connect(path, timeout=patience, isolation_level=None, check_same_thread=False)
    try:
        db.executescript("PRAGMA synchronous = FULL; PRAGMA foreign_keys = ON; PRAGMA secure_delete = ON")
        db.execute(f"PRAGMA journal_size_limit = {2**26}")
        if _format(db, path) < len(MIGRATIONS):
            _migrate(db, path, time.monotonic() + patience)
    except BaseException:
        db.close()
        raise
    db.row_factory = sqlite3.Row
    return db


def _format(db: sqlite3.Connection, path: Path) -> int:
    application, version, tables = db.execute(
        "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id, pragma_user_version"
    ).fetchone()
    if application != _APPLICATION_ID and (tables or version):
        raise StoreError(f"{path} is another program's database, not a Spanloom store")
    if version > len(MIGRATIONS):
        raise StoreError(f"{path} has format {version}, and this Spanloom reads up to {len(MIGRATIONS)}; upgrade it")
    return int(version)


def _migrate(db: sqlite3.Connection, path: Path, deadline: float) -> None:
    if not _format(db, path):
        path.chmod(0o600)  # it may be an empty file that someone made; SQLite gives the WAL the same mode
    while True:
        try:
            db.execute("PRAGMA journal_mode = WAL")
            break
        except sqlite3.OperationalError as error:  # this switch does not wait for others as a transaction does
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.005)
    with transaction(db):
        for step in MIGRATIONS[_format(db, path) :]:
            step(db)
        db.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
        db.execute(f"PRAGMA user_version = {len(MIGRATIONS)}")


def storable(text: str) -> str:
    """Text without lone surrogates, which UTF-8 cannot hold."""
    return text if text.isascii() else text.encode("utf-8", "replace").decode()


def owned_tables(db: sqlite3.Connection) -> list[str]:
    """The tables whose rows belong to tenants, by the names of their views."""
    return [
        name[4:] for (name,) in db.execute("SELECT name FROM sqlite_master WHERE type = 'table' AND name GLOB 'all_*'")
    ]


def columns(db: sqlite3.Connection, table: str) -> list[sqlite3.Row]:
    return db.execute("SELECT name, type, pk FROM pragma_table_info(?)", (f"all_{table}",)).fetchall()
