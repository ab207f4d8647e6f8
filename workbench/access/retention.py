"""Deletes what is older than its period. With no period set, nothing is deleted."""

import sqlite3
import time
from collections import Counter
from typing import Any, NamedTuple

from spanloom.core.errors import UserError
from spanloom.workbench.store import database
from spanloom.workbench.store.core import Store
from spanloom.workbench.store.times import counted, format_period

EVERY_TENANT = ""
_STEP = 500  # rows in a transaction, so that intake never waits long


class Periods(NamedTuple):
    """In seconds; None keeps for good."""

    content: float | None = None
    metadata: float | None = None

    def words(self) -> dict[str, str]:
        return {name: format_period(period) if period else "forever" for name, period in self._asdict().items()}


def periods(store: Store) -> dict[str, Periods]:
    return {row[0]: Periods(*row[1:]) for row in store.unscoped.execute("SELECT * FROM retention ORDER BY tenant")}


def set_periods(store: Store, tenant: str, changes: dict[str, float | None]) -> None:
    """A tenant that gets periods of its own starts from those of every tenant."""
    with store.transaction():
        known = periods(store)
        tenants = store.unscoped.execute("SELECT tenant FROM tokens UNION SELECT owner FROM all_resources").fetchall()
        if tenant not in (EVERY_TENANT, database.DEFAULT_TENANT, *known, *(row[0] for row in tenants)):
            raise UserError(f"no token or import has the tenant {tenant}; a label on spans cannot have its own periods")
        chosen = known.get(tenant, known.get(EVERY_TENANT, Periods()))._replace(**changes)
        if 0 in chosen:
            raise UserError("a period must be longer than zero; write `forever` to keep everything")
        if chosen.content and chosen.metadata and chosen.content > chosen.metadata:
            raise UserError("content cannot be kept longer than metadata")
        store.unscoped.execute("INSERT OR REPLACE INTO retention VALUES (?, ?, ?)", (tenant, *chosen))
        subject = "content {content}, metadata {metadata}".format(**chosen.words())
        store.audit("retention", subject if tenant else f"{subject}, for every tenant", tenant)


def apply(store: Store) -> Counter[str]:
    """Counts of the tasks, snapshots and spans outside tasks that were deleted."""
    deleted: Counter[str] = Counter()
    if not (known := periods(store)):
        return deleted
    store.settle()
    db = store.unscoped
    for (owner,) in db.execute("SELECT DISTINCT owner FROM all_resources").fetchall():
        content, metadata = known.get(owner, known.get(EVERY_TENANT, Periods()))
        gone: Counter[str] = Counter()
        if metadata:
            old = (owner, _ago(metadata))
            gone["task"] = _delete(db, "all_tasks", "start_ns < ?2 AND end_ns < ?2", old)
            gone["other span"] = _delete(db, "all_spans", "task IS NULL AND end_ns < ?2", old)
        if content:
            gone["snapshot"] = _expire_content(db, (owner, _ago(content)))
        if gone := +gone:
            store.audit("retention", f"deleted {described(gone)}", owner)
            deleted += gone
    if deleted.keys() - {"snapshot"}:
        drop_unused_resources(db)
    if deleted:
        db.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    return deleted


def described(deleted: Counter[str]) -> str:
    return ", ".join(counted(count, what) for what, count in deleted.items())


def drop_unused_resources(db: sqlite3.Connection) -> None:
    db.execute("DELETE FROM all_resources WHERE id NOT IN (SELECT resource FROM all_spans)")


def _ago(seconds: float) -> int:
    return max(0, time.time_ns() - int(seconds * 1e9))


def _delete(db: sqlite3.Connection, table: str, condition: str, values: tuple[Any, ...]) -> int:
    due = f"SELECT rowid FROM {table} WHERE owner = ?1 AND {condition} LIMIT {_STEP}"
    total = 0
    while count := db.execute(f"DELETE FROM {table} WHERE rowid IN ({due})", values).rowcount:
        total += count
        time.sleep(0.02)  # SQLite's lock is not fair: leave a gap for a writer that waits
    return total


def _expire_content(db: sqlite3.Connection, old: tuple[str, int]) -> int:
    count = _delete(db, "all_snapshots", "end_ns < ?2", old)
    of_old_tasks = "SELECT id FROM all_tasks WHERE owner = ?1 AND start_ns < ?2"
    # An evaluation may be much younger than its task, and quote it.
    late = (
        "end_ns >= ?2 AND (SELECT t.end_ns FROM all_spans s JOIN all_tasks t ON t.id = s.task WHERE s.id = span) < ?2"
    )
    count += _delete(db, "all_snapshots", late, old)
    db.execute(
        "UPDATE all_tasks SET has_content = 0 WHERE has_content AND owner = ?1 AND start_ns < ?2 AND NOT EXISTS"
        " (SELECT 1 FROM all_spans s JOIN all_snapshots n ON n.span = s.id WHERE s.task = all_tasks.id)",
        old,
    )
    for table in database.owned_tables(db):
        for name in [column["name"] for column in database.columns(db, table) if column["type"] == "CONTENT_TEXT"]:
            expired = f"{name} IS NOT NULL AND task IN ({of_old_tasks} AND end_ns < ?2)"
            count += db.execute(f"UPDATE all_{table} SET {name} = NULL WHERE {expired}", old).rowcount
    return count
