"""The only way to the stored data. A scope sees one tenant's rows, whatever SQL it is given."""

import sqlite3
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import fields
from pathlib import Path
from typing import Any, Literal

from spanloom.core.errors import UserError
from spanloom.semconv.record import SpanRecord
from spanloom.workbench.store import database, rows
from spanloom.workbench.store.database import DEFAULT_TENANT, storable
from spanloom.workbench.store.model import StoredSpan, Summary, Task, tree
from spanloom.workbench.store.search import SORTS, Filter
from spanloom.workbench.store.times import counted
from spanloom.workbench.store.writer import Receipt, Writer

Action = Literal["view", "export", "share", "erase", "retention", "token"]
_FIELDS = [column.name for column in fields(Summary)]
_SUMMARY = ", ".join(f"tasks.{name}" for name in _FIELDS)
_EVERYTHING = Filter()


class NotFound(UserError):
    """There is no such thing in this scope. It may or may not exist in another."""


@contextmanager
def open_store(
    path: Path, tenant: str | None = None, *, actor: str = "", create: bool = False, patience: float = database.PATIENCE
) -> Iterator["Store"]:
    """One tenant's scope; or, with None, every tenant's, which is for the file's owner and background jobs."""
    with database.explained(path):
        db = database.connect(path, create, patience)
        try:
            yield Store(db, path, tenant, actor)
        finally:
            db.close()


class Store:
    """For one thread at a time."""

    def __init__(self, db: sqlite3.Connection, path: Path, tenant: str | None, actor: str) -> None:
        self.path = path
        self.tenant = tenant
        self.actor = actor
        self.unscoped = db
        """For the store and access packages alone; a test sees to that."""
        self._checking = self._settled = False
        # The + keeps SQLite from building an index on `owner`, which tells it next to nothing.
        mine = "1" if tenant is None else db.execute("SELECT '+owner = ' || quote(?)", (tenant,)).fetchone()[0]
        for name in database.owned_tables(db):
            db.execute(f"CREATE TEMP VIEW {name} AS SELECT * FROM all_{name} WHERE {mine}")
        db.set_authorizer(self._authorize)

    def _authorize(self, action: int, table: str | None, column: str | None, _: str | None, view: str | None) -> int:
        if not self._checking or action in (sqlite3.SQLITE_SELECT, sqlite3.SQLITE_FUNCTION, sqlite3.SQLITE_RECURSIVE):
            return sqlite3.SQLITE_OK
        if table == "sqlite_master":  # json_each() declares itself through it; SQLite lets nobody write there
            return sqlite3.SQLITE_OK
        if action != sqlite3.SQLITE_READ or table is None:
            return sqlite3.SQLITE_DENY
        if table.startswith("all_"):
            # A view of every tenant's rows that is only counted arrives here as a read of no column, from no view.
            allowed = view == table[4:] or (not column and self.tenant is None)
        else:
            allowed = table not in ("tokens", "retention", "last_change") and not table.startswith("sqlite_")
        return sqlite3.SQLITE_OK if allowed else sqlite3.SQLITE_DENY

    def query(self, sql: str, values: Sequence[Any] | Mapping[str, Any] = ()) -> sqlite3.Cursor:
        """Run a SELECT on the views. Naming a table behind them, or writing, is an error."""
        self.settle()
        self._checking = True
        try:
            return self.unscoped.execute(sql, values)
        finally:
            self._checking = False

    def settle(self, again: bool = False) -> None:
        """Bring the tasks of long traces up to date. Intake leaves that to a scope's first query."""
        if self._settled and not again:
            return
        sql = "SELECT DISTINCT owner, trace_id FROM all_spans WHERE waiting IS NOT NULL AND ? IN ('', owner)"
        for owner, trace_id in self.unscoped.execute(sql, (self.tenant or "",)).fetchall():
            with self.transaction():
                Writer(self.unscoped, owner).settle(trace_id)
        self._settled = True

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Read, decide and write with no other writer in between. Keep it short: intake waits for it."""
        with database.transaction(self.unscoped):
            yield

    def find(self, wanted: Filter = _EVERYTHING, sort: str = "time", limit: int = 50, offset: int = 0) -> list[Summary]:
        if sort not in SORTS:
            raise UserError(f"cannot sort by {sort!r}; choose from {', '.join(SORTS)}")
        where, values = wanted.where()
        order = f"ORDER BY {SORTS[sort]}, id DESC"
        # Sorting ids alone is several times quicker than sorting whole rows.
        page = f"SELECT id FROM tasks WHERE {where} {order} LIMIT ? OFFSET ?"
        return self.summaries(f"WHERE id IN ({page}) {order}", [*values, min(limit, 2**62), min(offset, 2**62)])

    def count(self, wanted: Filter = _EVERYTHING) -> int:
        where, values = wanted.where()
        return int(self.query(f"SELECT count(*) FROM tasks WHERE {where}", values).fetchone()[0])

    def summaries(self, clauses: str, values: Sequence[Any] = ()) -> list[Summary]:
        """The tasks that `SELECT ... FROM tasks` yields when these clauses follow it."""
        cursor = self.query(f"SELECT {_SUMMARY} FROM tasks {clauses}", values)
        found = [Summary(**dict(zip(_FIELDS, row, strict=True))) for row in cursor]
        for summary in found:
            summary.has_content = bool(summary.has_content)
        return found

    def matching(self, ref: str, tenant: str | None = None) -> list[Summary]:
        """The tasks, oldest first, that a `Summary.ref`, a trace id or its first digits name."""
        trace, _, number = ref.strip().partition(".")
        if not trace:
            raise UserError("the trace id is empty")
        found = self.find(Filter(trace=trace, tenant=tenant), limit=-1)
        return [summary for summary in reversed(found) if number in ("", str(summary.id))]

    def locate(self, ref: str, tenant: str | None = None) -> Summary:
        """The one task that `ref` names."""
        found = self.matching(ref, tenant)
        if not found:
            raise NotFound(f"no task has the trace id {ref}")
        if len(found) > 1:
            raise UserError(f"{ref} names {len(found)} tasks; choose one, such as {found[0].ref} or {found[1].ref}")
        return found[0]

    def changed(self, after: int = 0, quiet: float = 0.0, limit: int = 200) -> list[Summary]:
        """Tasks that changed after a cursor, then not for `quiet` seconds. The last `change` is the next cursor."""
        found = self.summaries("WHERE change > ? ORDER BY change LIMIT ?", (after, limit))
        calm_ns = time.time_ns() - quiet * 1e9
        return found[: next((at for at, task in enumerate(found) if task.changed_ns > calm_ns), len(found))]

    def task(self, task_id: int, content: bool = False) -> Task:
        """A task with its spans. For content that a person will see, use `view`."""
        self.settle()
        with database.transaction(self.unscoped, "DEFERRED"):
            if not (found := self.summaries("WHERE id = ?", (task_id,))):
                raise NotFound("there is no such task")
            return Task(found[0], tree(rows.load(self.unscoped, "s.task = ?", (task_id,), content)))

    def view(self, task_id: int, action: Action = "view") -> Task:
        """A task with its content, and an entry in the audit log if it has any."""
        task = self.task(task_id, content=True)
        if task.summary.has_content or action != "view":
            self.audit(action, task.summary.trace_id, task.summary.owner)
        return task

    def view_span(self, task: Summary, span_id: str) -> StoredSpan:
        """One span of a task with its content, audited as `view` is."""
        where = "s.task = ? AND s.span_id = ? AND +s.owner = ?"
        if not (found := list(rows.load(self.unscoped, where, (task.id, span_id, self._owner(task.owner)), True))):
            raise NotFound("the task has no such span")
        if task.has_content:
            self.audit("view", task.trace_id, task.owner)
        return StoredSpan(found[0])

    def outside_tasks(self, trace_id: str, tenant: str | None = None) -> list[StoredSpan]:
        """The metadata of a trace's spans that are in no task. It takes a whole id."""
        self.settle()
        values = (storable(trace_id).strip().lower(), self._owner(tenant))
        return tree(rows.load(self.unscoped, "s.trace_id = ? AND s.owner = ? AND +s.task IS NULL", values))

    def audit(self, action: Action, subject: str, owner: str | None = None) -> None:
        """Log what the actor did. The subject outlives erasure: trace ids and counts, never user ids or text."""
        self.put("audit", owner=owner, time_ns=time.time_ns(), actor=self.actor, action=action, subject=subject)

    def audit_export(self, tasks: Iterable[Summary], form: str) -> None:
        """Log a listing that leaves, once for each tenant in it."""
        for owner, count in sorted(Counter(task.owner for task in tasks).items()):
            self.audit("export", f"{counted(count, 'task')} as {form}", owner)

    def add(self, records: Iterable[SpanRecord], owner: str | None = None) -> Receipt:
        """Store redacted records durably. `owner` is heeded only by a scope of every tenant."""
        self._settled = False
        with self.transaction():
            return Writer(self.unscoped, self._owner(owner)).write(records)

    def put(self, table: str, *, owner: str | None = None, **row: Any) -> None:
        """Insert a row; or, if its primary key is taken, set the columns that are given."""
        with self.transaction():
            if row.get("task") is not None:
                if not (task := self.query("SELECT owner FROM tasks WHERE id = ?", (row["task"],)).fetchone()):
                    raise NotFound("there is no such task")
                owner = task["owner"]
            row["owner"] = self._owner(owner)
            key = [column["name"] for column in database.columns(self.unscoped, table) if column["pk"]]
            if key and row.keys() >= set(key):
                match = " AND ".join(f"{name} = :{name}" for name in (*key, "owner"))
                changes = ", ".join(f"{name} = :{name}" for name in row)
                if self.unscoped.execute(f"UPDATE all_{table} SET {changes} WHERE {match}", row).rowcount:
                    return
            self.unscoped.execute(f"INSERT INTO all_{table} ({', '.join(row)}) VALUES (:{', :'.join(row)})", row)

    def delete(self, table: str, **match: Any) -> int:
        """Delete the rows whose columns have these values, and count them."""
        if self.tenant is not None:
            match["owner"] = self.tenant
        where = " AND ".join(f"{name} = :{name}" for name in match)
        return self.unscoped.execute(f"DELETE FROM all_{table} WHERE {where}", match).rowcount

    def _owner(self, asked: str | None) -> str:
        return self.tenant or asked or DEFAULT_TENANT
