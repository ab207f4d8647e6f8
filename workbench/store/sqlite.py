"""The store in one file."""

import os
import re
import sqlite3
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import lru_cache
from itertools import chain
from pathlib import Path
from typing import Any

import orjson

from spanloom.workbench.store.connection import (
    QUICK_BYTES,
    Connection,
    Result,
    Row,
    StoreBusy,
    StoreError,
    quoted,
    storable,
)
from spanloom.workbench.store.words import Term

_APPLICATION_ID = int.from_bytes(b"SpLm")
_ROWS_AT_ONCE, _MAX_VALUES = 50, 999


@lru_cache(512)
def _translated(sql: str) -> str:
    sql = re.sub(r"\bIN (:\w+)", r"IN (SELECT value FROM json_each(\1))", sql)
    sql = re.sub(r"\bBETWEEN (:\w+) AND \1\b", r"= \1", sql)
    if sqlite3.sqlite_version_info < (3, 35):  # it knows no other way
        sql = sql.replace(" NOT MATERIALIZED", "")
    return sql.replace("string_agg(", "group_concat(").replace("greatest(", "max(").replace(" NOT DISTINCT FROM", "")


def _bound(value: Any) -> Any:
    return orjson.dumps(value).decode() if type(value) is list else storable(value) if type(value) is str else value


class SqliteConnection(Connection):
    """Its commits are durable."""

    engine, schema = "sqlite", "main"
    begin_reading, begin_writing = "BEGIN DEFERRED", "BEGIN IMMEDIATE"

    def __init__(self, path: Path, create: bool, patience: float) -> None:
        self.name, self._path, self._patience = str(path), path, patience
        if create:
            path.parent.mkdir(parents=True, exist_ok=True)
            with suppress(FileExistsError):  # closing an existing file would drop this process's SQLite locks on it
                os.close(os.open(path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))
        elif not path.exists():
            raise StoreError(f"there is no store at {path}; name one with --db, or fill one with `serve` or `import`")
        with self._explained():
            self._db = sqlite3.connect(path, timeout=patience, isolation_level=None, check_same_thread=False)
        try:
            for setting in ("synchronous = FULL", "secure_delete = ON", f"journal_size_limit = {2**26}"):
                self.execute(f"PRAGMA {setting}")
        except BaseException:
            self.close()
            raise

    @contextmanager
    def _explained(self) -> Iterator[None]:
        """Turn what SQLite says of the file into an error for the user. Mistakes in SQL pass as they are."""
        try:
            yield
        except sqlite3.DatabaseError as error:
            kind = getattr(error, "sqlite_errorname", "").removeprefix("SQLITE_").partition("_")[0]
            if kind in ("BUSY", "PROTOCOL"):
                raise StoreBusy(f"{self.name} is busy: another process is writing to it; try again") from error
            if kind == "NOTADB":
                raise StoreError(f"{self.name} is not a Spanloom store") from error
            if kind in ("CANTOPEN", "CORRUPT", "FULL", "IOERR", "PERM", "READONLY"):
                raise StoreError(f"{self.name}: {error}") from error
            raise

    def run(self, sql: str, values: Mapping[str, Any]) -> Result:
        with self._explained():
            cursor = self._db.execute(_translated(sql), {name: _bound(value) for name, value in values.items()})
            return Result(cursor.fetchall(), [column[0] for column in cursor.description or ()], cursor.rowcount)

    def stream(self, sql: str) -> Iterator[list[Row]]:
        with self._explained():
            cursor = self._db.execute(sql)
            while rows := cursor.fetchmany(2000):
                yield rows

    def insert(self, table: str, columns: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
        """Many rows to a statement, since each statement ends in a wait for the interpreter's lock."""
        # OR FAIL spares each statement a journal of its own; the transaction is rolled back anyway.
        insert, row = f"INSERT OR FAIL INTO {table} ({quoted(columns)}) VALUES ", f"(?{', ?' * (len(columns) - 1)})"
        values, at_once = list(chain.from_iterable(rows)), min(_ROWS_AT_ONCE, _MAX_VALUES // len(columns))
        full = len(values) - len(values) % (at_once * len(columns))
        with self._explained():
            for count, start, end in ((at_once, 0, full), (1, full, len(values))):
                if start < end:
                    size = count * len(columns)
                    groups = (values[at : at + size] for at in range(start, end, size))
                    self._db.executemany(insert + ", ".join([row] * count), groups)

    def format(self) -> int:
        sql = "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id, pragma_user_version"
        ((application, version, tables),) = self.rows(sql)
        if application != _APPLICATION_ID and (tables or version):
            raise StoreError(f"{self.name} is another program's database, not a Spanloom store")
        return int(version)

    @contextmanager
    def migrating(self) -> Iterator[None]:
        if not self.format():
            self._path.chmod(0o600)  # it may be an empty file that someone made; SQLite gives the WAL the same mode
        deadline = time.monotonic() + self._patience
        while True:
            try:
                self.execute("PRAGMA journal_mode = WAL")
                break
            except StoreBusy:  # this switch does not wait for others as a transaction does
                if time.monotonic() > deadline:
                    raise
                time.sleep(0.005)
        with self.writing():
            yield
            self.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
            self.execute(f"PRAGMA user_version = {self.value('SELECT format FROM state')}")

    def define(self, script: str) -> None:
        statement = ""
        for line in re.sub("BIGINT|BIGSERIAL", "INTEGER", script).replace("BYTEA", "BLOB").splitlines(keepends=True):
            statement += line
            if sqlite3.complete_statement(statement):  # executescript() would commit half a migration
                self.execute(statement)
                statement = ""

    def index_words(self, pieces: Iterable[tuple[int, str]]) -> None:
        self.insert("words", ("rowid", "text"), pieces)

    def unindex_words(self, pieces: list[int]) -> None:
        """Left to `scrub`. Till then their words lead to no task."""
        self.insert("deleted_pieces", ("piece",), zip(pieces))

    def spelled(self, term: Term) -> str:
        return " ".join(f'"{word}"{"*" * is_prefix}' for word, is_prefix in term)

    def pieces_with(self, term: str) -> str:
        return f"SELECT rowid AS piece FROM words WHERE words MATCH :{term}"

    def holders_with(self, term: str) -> str:
        return f"SELECT holder FROM ({self.pieces_with(term)}) found CROSS JOIN uses ON uses.piece = found.piece"

    def piece_has(self, piece: str, term: str) -> str:
        return f"+{piece} IN ({self.pieces_with(term)})"

    def analyze(self) -> None:
        """Its queries are written to need no statistics."""

    def scrub(self, thoroughly: bool = True) -> None:
        """Deleting overwrites rows, but not the copies that SQLite left behind when it moved them between pages."""
        if self.value("SELECT 1 FROM deleted_pieces LIMIT 1"):
            self._purge_words()
        if thoroughly:
            self.execute("VACUUM")
        if self.value("PRAGMA wal_checkpoint(TRUNCATE)"):
            raise StoreBusy(f"the rows are deleted, but a reader keeps old pages in {self.name}-wal; run this again")

    def _purge_words(self) -> None:
        """The index deletes only the words that it is told. Finding those is slow, so writers go on meanwhile."""
        self.execute("CREATE VIRTUAL TABLE IF NOT EXISTS temp.postings USING fts5vocab(main, words, instance)")
        with self.reading():
            ids = [piece for (piece,) in self.rows("SELECT piece FROM deleted_pieces")]
            self.execute("DROP TABLE IF EXISTS temp.stale")
            self.execute(
                "CREATE TEMP TABLE stale AS SELECT doc, group_concat(term, ' ') AS text FROM postings"
                " WHERE doc IN (SELECT piece FROM deleted_pieces) GROUP BY doc"
            )
        with self.writing():
            self.execute(
                "INSERT INTO words (words, rowid, text) SELECT 'delete', doc, text FROM stale"
                " WHERE doc IN (SELECT piece FROM deleted_pieces) ORDER BY doc"  # unless another process just has
            )
            self.execute("INSERT INTO words (words) VALUES ('optimize')")
            self.execute("DELETE FROM deleted_pieces WHERE piece IN :ids", ids=ids)
            self.execute("DROP TABLE stale")

    def scrub_is_quick(self) -> bool:
        return self._path.stat().st_size < QUICK_BYTES

    def claim(self, job: str) -> AbstractContextManager[bool]:
        return nullcontext(True)  # a file has one server

    def close(self) -> None:
        self._db.close()
