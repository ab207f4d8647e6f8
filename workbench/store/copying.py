"""Copies a whole store into an empty one, of either engine, and checks the copy before it counts."""

import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from hashlib import blake2b
from pathlib import Path
from tempfile import TemporaryDirectory

from spanloom.settings import is_url
from spanloom.workbench.store import pieces
from spanloom.workbench.store.connection import PATIENCE, Connection, Row, StoreError, quoted
from spanloom.workbench.store.core import Store
from spanloom.workbench.store.database import Address
from spanloom.workbench.store.migration import FORMAT
from spanloom.workbench.store.sqlite import SqliteConnection
from spanloom.workbench.store.tables import TABLES

_SECONDS_BETWEEN_REPORTS = 2


@contextmanager
def spared(address: Address) -> Iterator[Address]:
    """The address to copy from. Opening an older file would migrate it, so that is done to a temporary twin."""
    if not is_url(address):
        path = Path(address).expanduser()
        with closing(SqliteConnection(path, False, PATIENCE)) as db:
            if 0 < db.format() < FORMAT:
                with TemporaryDirectory(dir=path.parent) as folder:
                    db.execute("VACUUM INTO :twin", twin=(twin := str(Path(folder, path.name))))
                    yield twin
                return
    yield address


def copy(source: Store, target: Store, progress: Callable[[str], None]) -> dict[str, int]:
    """The number of rows in each table. All or nothing; a source that is in use is copied as it was at the start."""
    old, new = source.connection, target.connection
    counts = {}
    with old.reading(), new.writing():
        if used := [name for name in TABLES if name != "state" and new.value(f"SELECT 1 FROM {name} LIMIT 1")]:
            raise StoreError(f"{new.name} is not empty, since it has {used[0]}; copy into a new store")
        new.execute("DELETE FROM state")
        for table in TABLES:
            counts[table] = _copy_table(old, new, table, progress)
    new.analyze()
    return counts


def _copy_table(old: Connection, new: Connection, table: str, progress: Callable[[str], None]) -> int:
    columns, order = old.run(f"SELECT * FROM {table} LIMIT 0", {}).names, ""
    if table in ("audit", "pieces"):
        order = " ORDER BY id"
    if table == "audit":  # the engine numbers its entries
        columns.remove("id")
    sql = f"SELECT {quoted(columns)} FROM {table}"
    count = checksum = 0
    reported = time.monotonic()
    for rows in old.stream(sql + order):
        new.insert(table, columns, rows)
        if table == "pieces":
            new.index_words([(row[0], words) for row in rows if (words := pieces.words_of(pieces.expanded(row[-1])))])
        count, checksum = count + len(rows), checksum + _checksum(rows)
        if time.monotonic() - reported > _SECONDS_BETWEEN_REPORTS:
            reported = time.monotonic()
            progress(f"{table}: {count:,} rows so far")
    if sum(map(_checksum, new.stream(sql))) != checksum:
        raise StoreError(f"the copy of the table {table} differs from the original, so nothing was copied")
    return count


def _checksum(rows: list[Row]) -> int:
    """The same in any order."""
    return sum(int.from_bytes(blake2b(repr(row).encode(), digest_size=16).digest()) for row in rows)
