"""Erases a user or a session, so that no byte of it stays in the file or its log."""

import sqlite3
from collections import Counter
from typing import NamedTuple

from spanloom.core.errors import UserError
from spanloom.core.frozen import dumps
from spanloom.semconv import attributes as A
from spanloom.workbench.access.retention import drop_unused_resources
from spanloom.workbench.store.core import Store
from spanloom.workbench.store.database import StoreBusy, storable
from spanloom.workbench.store.search import alias
from spanloom.workbench.store.times import counted

KEYS = {"user": (A.USER_ID,), "session": (A.SESSION_ID, A.CONVERSATION_ID)}


class Erased(NamedTuple):
    tasks: int
    spans: int


def erase(store: Store, kind: str, raw_id: str, tenant: str | None = None) -> Erased:
    """Delete every task with a span that carries the id. `tenant` narrows a scope as `Filter.tenant` does."""
    if not (raw_id := storable(raw_id)).strip():
        raise UserError(f"the {kind} id is empty")
    db, forms = store.unscoped, {"raw": raw_id, "stored": alias(raw_id)}
    # The quoted forms let SQLite skip a span without parsing its JSON.
    values = forms | {f"{name}_json": dumps(form).decode()[1:-1] for name, form in forms.items()}
    values |= {"owner": store.tenant or "", "tenant": tenant or "", "alias": alias(tenant or "")}
    spans = (
        "FROM all_spans s LEFT JOIN all_tasks t ON t.id = s.task"
        " WHERE :owner IN ('', s.owner) AND (:tenant IN ('', s.owner)"
        f" OR coalesce(t.tenant, json_extract(s.attributes, '$.\"{A.TENANT_ID}\"')) IN (:tenant, :alias))"
    )
    resources = f"SELECT id FROM all_resources r WHERE {_carries('r', KEYS[kind])}"
    with store.transaction():
        store.settle(again=True)
        found = db.execute(
            f"SELECT DISTINCT s.owner, s.trace_id, s.task {spans}"
            f" AND ({_carries('s', KEYS[kind])} OR s.resource IN ({resources}))",
            values,
        ).fetchall()
        if not store.tenant and not tenant and len(owners := sorted({row["owner"] for row in found})) > 1:
            raise UserError(f"that {kind} id is in the tenants {', '.join(owners)}; name one with --tenant")
        erased = _delete(db, kind, found)
        if kind == "user":  # in other people's tasks, only the mention goes
            db.execute(
                f"UPDATE all_spans SET attributes = json_remove(attributes, '$.\"{A.APPROVER}\"')"
                f" WHERE id IN (SELECT s.id {spans} AND {_carries('s', (A.APPROVER,))})",
                values,
            )
        drop_unused_resources(db)
        subject = f"a {kind}: {counted(erased.tasks, 'task')}, {counted(erased.spans, 'span')}"
        store.audit("erase", subject, found[0]["owner"] if found else tenant)
    _rewrite_file(store)
    return erased


def _carries(table: str, keys: tuple[str, ...]) -> str:
    attributes = f"{table}.attributes"
    equal = " OR ".join(f"CAST(json_extract({attributes}, '$.\"{key}\"') AS TEXT) IN (:raw, :stored)" for key in keys)
    return f"((instr({attributes}, :raw_json) OR instr({attributes}, :stored_json)) AND ({equal}))"


def _delete(db: sqlite3.Connection, kind: str, found: list[sqlite3.Row]) -> Erased:
    count: Counter[str] = Counter()
    for owner, trace_id, task in found:
        # Spans around the tasks, such as the HTTP request, go with any of them. If one of those
        # carries the id, so do the tasks under it that name nobody else.
        in_trace = "owner = ?1 AND trace_id = ?2"
        tasks = f"SELECT id FROM all_tasks WHERE {in_trace} AND (id = ?3 OR ?3 IS NULL AND {kind} IS NULL)"
        spans = f"DELETE FROM all_spans WHERE {in_trace} AND (task IS NULL OR task IN ({tasks}))"
        count["spans"] += db.execute(spans, (owner, trace_id, task)).rowcount
        count["tasks"] += db.execute(f"DELETE FROM all_tasks WHERE id IN ({tasks})", (owner, trace_id, task)).rowcount
    return Erased(count["tasks"], count["spans"])


def _rewrite_file(store: Store) -> None:
    """Deleting overwrites rows, but not the copies that SQLite left behind when it moved them between pages."""
    store.unscoped.execute("VACUUM")
    if store.unscoped.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]:
        raise StoreBusy(f"the rows are deleted, but a reader keeps old pages in {store.path}-wal; erase again")
