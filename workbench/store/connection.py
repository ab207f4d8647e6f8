"""What the store asks of a database engine.

Queries are written once, in PostgreSQL's SQL as far as SQLite takes it too. Values are named, as in `:since`, and
`IN :ids` takes a list of numbers or of texts. `CROSS JOIN ... ON` is a join whose order SQLite must keep.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from hashlib import sha256
from typing import Any, NamedTuple

from spanloom.core.errors import UserError
from spanloom.workbench.store.words import Term

Row = tuple[Any, ...]
PATIENCE = 30.0
"""Seconds to wait for another writer."""
QUICK_BYTES = 2**27  # a store of this size is scrubbed in about a second
MAX_LABEL = 256  # characters; two such fit in an entry of a PostgreSQL index


class StoreError(UserError):
    """The store cannot be read or written."""


class StoreBusy(StoreError):
    """Another writer held the store for too long, or its server does not answer. Trying again can help."""


class Result(NamedTuple):
    rows: list[Row]
    names: list[str]
    changed: int


class Connection(ABC):
    """For one thread at a time."""

    engine: str
    schema: str
    name: str
    """The store's address, without any secret."""
    begin_reading: str
    begin_writing: str
    in_transaction = False

    @abstractmethod
    def run(self, sql: str, values: Mapping[str, Any]) -> Result: ...

    @abstractmethod
    def stream(self, sql: str) -> Iterator[list[Row]]:
        """The rows in batches. Call it in a transaction."""

    @abstractmethod
    def insert(self, table: str, columns: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
        """Many rows at once. Their text must be `storable`."""

    @abstractmethod
    def format(self) -> int:
        """The version of the store's format; 0 if it has no tables yet."""

    @abstractmethod
    def migrating(self) -> AbstractContextManager[None]:
        """The transaction in which the format changes."""

    @abstractmethod
    def define(self, script: str) -> None:
        """Run a file of the schema."""

    @abstractmethod
    def index_words(self, pieces: Iterable[tuple[int, str]]) -> None:
        """Each piece's id, in rising order, with its words between spaces."""

    @abstractmethod
    def unindex_words(self, pieces: list[int]) -> None: ...

    @abstractmethod
    def spelled(self, term: Term) -> str:
        """The value that stands for a term in the next three."""

    @abstractmethod
    def pieces_with(self, term: str) -> str:
        """A query for the column `piece`, given the name of a term's value."""

    @abstractmethod
    def holders_with(self, term: str) -> str:
        """A query for the holders of those pieces, which a LIMIT after it stops early."""

    @abstractmethod
    def piece_has(self, piece: str, term: str) -> str:
        """The condition that one piece is among them."""

    @abstractmethod
    def analyze(self) -> None:
        """Let the engine plan for the rows that it has now."""

    @abstractmethod
    def scrub(self, thoroughly: bool = True) -> None:
        """Remove what deleted rows left behind, as far as the engine can; or as far as it can without much work."""

    @abstractmethod
    def scrub_is_quick(self) -> bool: ...

    @abstractmethod
    def claim(self, job: str) -> AbstractContextManager[bool]:
        """Whether this connection may run a job now. If so, no other server does meanwhile."""

    @abstractmethod
    def close(self) -> None: ...

    def rows(self, sql: str, /, **values: Any) -> list[Row]:
        return self.run(sql, values).rows

    def value(self, sql: str, /, **values: Any) -> Any:
        """The first column of the first row, or None."""
        return next((row[0] for row in self.run(sql, values).rows), None)

    def execute(self, sql: str, /, **values: Any) -> int:
        """The number of rows that it changed."""
        return self.run(sql, values).changed

    def reading(self) -> AbstractContextManager[None]:
        """Every query inside sees the store as it was at one moment."""
        return self._transaction(self.begin_reading)

    def writing(self) -> AbstractContextManager[None]:
        """All or nothing, and no other writer in between. Inside another transaction, it is part of that one."""
        return self._transaction(self.begin_writing)

    @contextmanager
    def _transaction(self, begin: str) -> Iterator[None]:
        if self.in_transaction:
            yield
            return
        self.in_transaction = True
        try:
            self.execute(begin)
            yield
            self.execute("COMMIT")
        except BaseException:
            with suppress(Exception):  # the failure may have ended the transaction, or the connection
                self.execute("ROLLBACK")
            raise
        finally:
            self.in_transaction = False


class Counters:
    """Gives out ids, within one writing transaction."""

    _NAMES = ("task", "span", "piece", "layout", "change")

    def __init__(self, db: Connection) -> None:
        self._db = db
        (row,) = db.rows(f"SELECT last_{', last_'.join(self._NAMES)} FROM state")
        self._last: dict[str, int] = dict(zip(self._NAMES, row, strict=True))

    def take(self, name: str, count: int = 1) -> int:
        """The first of `count` new ids."""
        self._last[name] += count
        return self._last[name] - count + 1

    def save(self) -> None:
        self._db.execute(f"UPDATE state SET {', '.join(f'last_{n} = :{n}' for n in self._NAMES)}", **self._last)


def quoted(columns: Iterable[str]) -> str:
    return ", ".join(f'"{name}"' for name in columns)


def storable(text: str) -> str:
    """Text without lone surrogates, which UTF-8 cannot hold, and without NUL, which PostgreSQL cannot."""
    return (text if text.isascii() else text.encode("utf-8", "replace").decode()).replace("\0", "\ufffd")


def label(text: str) -> str:
    """A name or id as lists show it and filters match it. A long one ends in its hash; its span keeps it whole."""
    text = storable(text)
    return text if len(text) <= MAX_LABEL else f"{text[: MAX_LABEL - 17]}…{sha256(text.encode()).hexdigest()[:16]}"
