"""The store in the schema `spanloom` of a PostgreSQL database, which any number of processes share."""

import os
import re
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import lru_cache
from typing import Any
from zlib import crc32

import orjson
import psycopg
from psycopg.abc import Buffer
from psycopg.adapt import Loader
from psycopg.conninfo import conninfo_to_dict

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
from spanloom.workbench.store.tables import TABLES
from spanloom.workbench.store.words import Term

_LOCKS = int.from_bytes(b"SpLm")  # the first half of the key of every advisory lock
_DEFAULTS = {"fallback_application_name": "spanloom", "keepalives_idle": "10", "tcp_user_timeout": "20000"}
# A server that stalls or vanishes loses its turn to write, and its jobs. Compiling a query costs more than it saves.
_SESSION = """SET search_path = spanloom; SET jit = off; SET idle_in_transaction_session_timeout = '120s';
    SET tcp_keepalives_idle = 10; SET tcp_keepalives_interval = 5; SET tcp_keepalives_count = 3;
    SET random_page_cost = 1.1; SET work_mem = '32MB'; SET extra_float_digits = 3;
    SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'"""
_CANNOT = ("25", "42501", "XX")  # SQLSTATEs: a standby or an ended transaction, a missing privilege, damage
_WORDS_IN_A_ROW = 5000  # a tsvector holds 1 MB


class Server:
    """Where a URL points. No message may quote the URL."""

    def __init__(self, url: str) -> None:
        unreadable = StoreError(
            "the PostgreSQL address cannot be read; write postgresql://USER:PASSWORD@HOST:PORT/DATABASE,"
            " with any @ / ? % or space in the password percent-encoded, or give the password in PGPASSWORD"
        )
        # Otherwise a part of the password would be taken for the host, and be named as that.
        if not re.fullmatch(r"\w+://([^@/]*@)?[^@]*", url):
            raise unreadable
        try:
            self.given: dict[str, Any] = conninfo_to_dict(url)
        except (psycopg.Error, UnicodeError):
            raise unreadable from None
        if not re.fullmatch(r"[\d,]*", str(self.given.get("port", ""))):
            raise unreadable
        user, host, port, database = (self.given.get(key, "") for key in ("user", "host", "port", "dbname"))
        self.name = f"postgresql://{user}{'@' * bool(user)}{host}{':' * bool(port)}{port}/{database}"
        if re.search(r"password\s*=", self.name, re.IGNORECASE):  # an option after & instead of ?
            raise unreadable

    def connect(self, create: bool, patience: float) -> Connection:
        return PostgresConnection(self, patience)


class _Number(Loader):
    """Sums and means come as `numeric`."""

    def load(self, data: Buffer) -> float:
        text = bytes(data)
        return int(text) if text.lstrip(b"-").isdigit() else float(text)


@lru_cache(512)
def _translated(sql: str) -> str:
    sql = re.sub(r"\bIN (:\w+)", r"= ANY(\1)", sql.replace("%", "%%").replace("CROSS JOIN", "JOIN"))
    return re.sub(r":([a-z]\w*)", r"%(\1)s", sql)


def _bound(value: Any) -> Any:
    if type(value) is list:
        if value and type(value[0]) is str:  # an array's text knows none of JSON's other escapes
            escaped = (storable(each).replace("\\", "\\\\").replace('"', '\\"') for each in value)
            return '{"' + '","'.join(escaped) + '"}'
        return f"{{{orjson.dumps(value).decode()[1:-1]}}}"
    return storable(value) if type(value) is str else value


class PostgresConnection(Connection):
    """Writers take turns, as in SQLite. So ids follow the order of commits, and no piece is deleted as it is reused."""

    engine, schema = "postgres", "spanloom"
    begin_reading = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"
    begin_writing = f"BEGIN ISOLATION LEVEL READ COMMITTED; SELECT pg_advisory_xact_lock({_LOCKS}, 0)"

    def __init__(self, server: Server, patience: float) -> None:
        self.name = server.name
        timeout = {"connect_timeout": os.environ.get("PGCONNECT_TIMEOUT") or "5"}
        options: dict[str, Any] = _DEFAULTS | timeout | server.given | {"client_encoding": "UTF8"}
        try:
            # A plan that was prepared for one filter or list of ids can be very slow for the next.
            self._db = psycopg.connect(autocommit=True, prepare_threshold=None, **options)
        except psycopg.Error as error:
            raise StoreBusy(f"cannot connect to {self.name}: {_first_line(error).rpartition('failed: ')[2]}") from None
        self._db.adapters.register_loader("numeric", _Number)
        try:
            if (encoding := self._db.info.parameter_status("server_encoding")) not in ("UTF8", "SQL_ASCII"):
                raise StoreError(f"{self.name} has the encoding {encoding}; create the database with ENCODING 'UTF8'")
            self.execute(f"{_SESSION}; SET lock_timeout = {max(1, int(patience * 1000))}")
        except BaseException:
            self.close()
            raise

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except psycopg.errors.LockNotAvailable:
            raise StoreBusy(f"{self.name} is busy: another process is writing to it; try again") from None
        except psycopg.OperationalError as error:
            raise StoreBusy(f"{self.name}: {_first_line(error)}") from None
        except psycopg.Error as error:
            if (error.sqlstate or "").startswith(_CANNOT):
                raise StoreError(f"{self.name}: {_first_line(error)}") from None
            raise

    def run(self, sql: str, values: Mapping[str, Any]) -> Result:
        with self._explained(), self._db.cursor() as cursor:
            if values:
                cursor.execute(_translated(sql), {name: _bound(value) for name, value in values.items()})
            else:
                cursor.execute(_translated(sql).replace("%%", "%"))
            names = [column.name for column in cursor.description or ()]
            return Result(cursor.fetchall() if names else [], names, cursor.rowcount)

    def stream(self, sql: str) -> Iterator[list[Row]]:
        with self._explained(), self._db.cursor("stream") as cursor:
            cursor.execute(sql)
            while rows := cursor.fetchmany(2000):
                yield rows

    def insert(self, table: str, columns: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
        with self._explained(), self._db.cursor().copy(f"COPY {table} ({quoted(columns)}) FROM STDIN") as copy:
            for row in rows:
                copy.write_row(row)

    def format(self) -> int:
        # A query of the catalogue, unlike to_regclass(), sees what another server has just created.
        sql = "SELECT 1 FROM pg_tables WHERE schemaname = 'spanloom' AND tablename = 'state'"
        return int(self.value("SELECT format FROM state")) if self.value(sql) else 0

    @contextmanager
    def migrating(self) -> Iterator[None]:
        with self.writing():
            # Even IF NOT EXISTS would need the right to create one.
            if not self.value("SELECT 1 FROM pg_namespace WHERE nspname = 'spanloom'"):
                self.execute("CREATE SCHEMA spanloom")
            yield

    def define(self, script: str) -> None:
        """Text is ordered by its bytes, as in SQLite."""
        with self._explained():
            self._db.execute(re.sub(r"\bTEXT\b", 'TEXT COLLATE "C"', script).replace(" WITHOUT ROWID", ""))

    def index_words(self, pieces: Iterable[tuple[int, str]]) -> None:
        self.insert("words", ("piece", "words"), ((piece, part) for piece, words in pieces for part in _parts(words)))

    def unindex_words(self, pieces: list[int]) -> None:
        self.execute("DELETE FROM words WHERE piece IN :pieces", pieces=pieces)

    def spelled(self, term: Term) -> str:
        return " & ".join(f"'{word}'{':*' * is_prefix}" for word, is_prefix in term)

    def pieces_with(self, term: str) -> str:
        return f"SELECT piece FROM words WHERE words @@ CAST(:{term} AS tsquery)"

    def holders_with(self, term: str) -> str:
        # Each part is planned apart from the LIMIT, which would make a scan of a whole table look cheap.
        holders = "SELECT holder FROM uses WHERE piece = found.piece ORDER BY holder OFFSET 0"
        return f"WITH found AS MATERIALIZED ({self.pieces_with(term)}) SELECT holder FROM found, LATERAL ({holders}) u"

    def piece_has(self, piece: str, term: str) -> str:
        return f"(SELECT bool_or(words @@ CAST(:{term} AS tsquery)) FROM words WHERE piece = {piece})"

    def analyze(self) -> None:
        self.execute(f"ANALYZE words, {', '.join(TABLES)}")

    def scrub(self, thoroughly: bool = True) -> None:
        """Removes dead rows, and samples of them from the statistics. Free space and the log are the server's."""
        while thoroughly:
            with self.claim("scrub") as is_ours:  # waiting for a lock instead would deadlock with its holder's REINDEX
                if is_ours:
                    return self._vacuum()
            time.sleep(0.1)

    def _vacuum(self) -> None:
        try:
            self.execute(f"VACUUM (ANALYZE, INDEX_CLEANUP ON) words, {', '.join(TABLES)}")
            # A GIN index never lets go of a word, even with no row left. An interrupted rebuild leaves one of these.
            for leftover in ("ccnew", "ccold"):
                self.execute(f"DROP INDEX CONCURRENTLY IF EXISTS words_searched_{leftover}")
            self.execute("REINDEX INDEX CONCURRENTLY words_searched")
        except StoreBusy as error:
            raise StoreBusy(f"the rows are deleted, but their words may still be in an index: {error}") from None

    def scrub_is_quick(self) -> bool:
        return bool(self.value("SELECT pg_relation_size('spans') < :most", most=QUICK_BYTES))

    @contextmanager
    def claim(self, job: str) -> Iterator[bool]:
        key = f"{_LOCKS}, {crc32(job.encode()) >> 1 | 1}"
        held = self.value(f"SELECT pg_try_advisory_lock({key})")
        try:
            yield held
        finally:
            if held:
                with suppress(StoreError):  # a lost connection holds nothing
                    self.execute(f"SELECT pg_advisory_unlock({key})")

    def close(self) -> None:
        self._db.close()


def _parts(words: str) -> list[str]:
    if len(words) < 2**17:
        return [words]
    listed = words.split(" ")
    return [" ".join(listed[at : at + _WORDS_IN_A_ROW]) for at in range(0, len(listed), _WORDS_IN_A_ROW)]


def _first_line(error: psycopg.Error) -> str:
    """The lines after it may quote a row."""
    return " ".join(str(error).partition("\n")[0].split())
