"""Opens a store by its address: a file's path, or a PostgreSQL URL."""

import os
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from threading import BoundedSemaphore

from spanloom.settings import is_url
from spanloom.workbench.store import migration
from spanloom.workbench.store.connection import PATIENCE, Connection, StoreBusy, StoreError
from spanloom.workbench.store.core import Store
from spanloom.workbench.store.migration import Progress
from spanloom.workbench.store.sqlite import SqliteConnection

Address = str | os.PathLike[str]
CONNECTIONS = 16
"""The most that a server has open."""


class Database:
    """Lends connections, and keeps them between uses until it is closed. Any thread may call it."""

    def __init__(self, address: Address, patience: float = PATIENCE, progress: Progress | None = None) -> None:
        self._patience, self._progress = patience, progress
        self._idle: list[Connection] = []
        self._room = BoundedSemaphore(CONNECTIONS)
        self._connect: Callable[[bool, float], Connection]
        if not is_url(address):
            path = Path(os.path.expanduser(address))
            self.name, self._connect = str(path), partial(SqliteConnection, path)
        elif str(address).startswith(("postgresql://", "postgres://")):
            try:
                from spanloom.workbench.store.postgres import Server
            except ImportError:
                advice = "install the postgres extra: pip install '.[postgres]' in a checkout"
                raise StoreError(f"psycopg is missing; {advice}") from None
            server = Server(str(address))
            self.name, self._connect = server.name, server.connect
        else:
            raise StoreError("a store's address is a file's path, or postgresql://USER:PASSWORD@HOST:PORT/DATABASE")

    @contextmanager
    def open(self, tenant: str | None = None, *, actor: str = "", create: bool = False) -> Iterator[Store]:
        """One tenant's store; or, with None, every tenant's, which is for the store's owner and background jobs."""
        if not self._room.acquire(timeout=self._patience):
            raise StoreBusy(f"all {CONNECTIONS} connections to {self.name} are in use")
        try:
            db = self._kept() or self._new(create)
            try:
                yield Store(db, tenant, actor)
            finally:
                self._idle.append(db)
        finally:
            self._room.release()

    def check(self) -> None:
        """Raise StoreError unless the engine answers. It creates nothing."""
        with closing(self._connect(False, self._patience)) as db:
            migration.format_of(db)

    def close(self) -> None:
        while db := self._take_idle():
            db.close()

    def _take_idle(self) -> Connection | None:
        try:
            return self._idle.pop()
        except IndexError:
            return None

    def _kept(self) -> Connection | None:
        """One that still works: its server may have restarted, or a newer Spanloom have changed the format."""
        while db := self._take_idle():
            try:
                if migration.format_of(db) == migration.FORMAT:
                    return db
            except StoreError:
                self.close()  # the others would each take as long to fail
            db.close()
        return None

    def _new(self, create: bool) -> Connection:
        db = self._connect(create, self._patience)
        try:
            migration.bring_up_to_date(db, create, self._progress or (lambda _: None))
        except BaseException:
            db.close()
            raise
        return db


@contextmanager
def open_store(
    address: Address,
    tenant: str | None = None,
    *,
    actor: str = "",
    create: bool = False,
    progress: Progress | None = None,
) -> Iterator[Store]:
    """`Database.open`, for one use."""
    database = Database(address, progress=progress)
    with closing(database), database.open(tenant, actor=actor, create=create) as store:
        yield store
