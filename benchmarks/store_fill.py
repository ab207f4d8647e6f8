"""Fills PostgreSQL with millions of spans: it stores the runs once, then copies their rows inside the database.

Each copy has its own ids, times, sessions, users and pieces of content, and each piece a word of its own in the index.
What many conversations share, such as the system prompt, stays shared. A copy's spans show the first copy's text.
Every conversation has an outcome.
"""

import sys
import time
from dataclasses import replace
from itertools import cycle

from benchmarks.intake import BATCH
from spanloom.semconv import attributes as A
from spanloom.semconv.record import SpanRecord
from spanloom.workbench.intake.ingest import ingest
from spanloom.workbench.store import totals
from spanloom.workbench.store.connection import Connection, quoted
from spanloom.workbench.store.core import EVERYTHING, Store
from spanloom.workbench.store.queries import conversations, evaluations
from spanloom.workbench.store.tables import going_with

TENANT = "shop"
_PERIOD_NS = 30 * 86400 * 10**9
_SHARED = 40  # tasks that hold a piece; no conversation has so many
_WORKFLOWS = ("orders", "returns", "exchanges")


def fill(store: Store, spans: list[SpanRecord], wanted: int) -> None:
    copies, db = -(-wanted // len(spans)), store.connection
    first = _spread(with_ids(spans, "session"), time.time_ns() - _PERIOD_NS, _PERIOD_NS // copies)
    with store.transaction():
        for at in range(0, len(first), BATCH):
            ingest(store, first[at : at + BATCH])
        store.settle(again=True)
        keys = [each.key for each in conversations.find(store, EVERYTHING, limit=-1)]
        outcomes = cycle(conversations.Remark("reward", "application", score) for score in (1.0, 1.0, 1.0, 0.0))
        conversations.add_remarks(store, list(zip(keys, outcomes, strict=False)))
        _multiply(db, copies)
        for job in ("code", "model"):  # the server evaluates only what arrives
            evaluations.move_cursor(store, job, store.last_change())
    db.scrub()


def with_ids(spans: list[SpanRecord], prefix: str) -> list[SpanRecord]:
    """With the session, user and workflow that an application would give them."""
    runs = {span.trace_id: int(id[9:].split("x")[0]) for span in spans if (id := span.attributes.get(A.RESPONSE_ID))}

    def ids(run: int) -> dict[str, str]:
        return {A.SESSION_ID: f"{prefix}-{run}", A.USER_ID: f"user-{run}", A.WORKFLOW_ID: _WORKFLOWS[run % 3]}

    return [replace(span, attributes=span.attributes | ids(runs[span.trace_id])) for span in spans]


def _spread(spans: list[SpanRecord], since_ns: int, length_ns: int) -> list[SpanRecord]:
    """The traces evenly over a stretch of time."""
    starts = {span.trace_id: span.start_ns for span in spans if not span.parent_id}
    in_order = enumerate(sorted(starts, key=starts.__getitem__))
    shifts = {trace: since_ns + length_ns * at // len(starts) - starts[trace] for at, trace in in_order}
    return [
        replace(span, start_ns=span.start_ns + shifts[span.trace_id], end_ns=span.end_ns + shifts[span.trace_id])
        for span in spans
    ]


def _multiply(db: Connection, copies: int) -> None:
    (last,) = db.rows("SELECT last_task, last_span, last_piece, last_change FROM state")
    task, span, piece, change = (f"{{0}} + n * {count}" for count in last)
    db.execute(f"CREATE TEMP TABLE shared AS SELECT piece AS id FROM uses GROUP BY 1 HAVING count(*) > {_SHARED}")
    is_own = "{0} NOT IN (SELECT id FROM shared)"
    everywhere = dict.fromkeys(("start_ns", "end_ns", "dated_ns"), f"{{0}} + n * {_PERIOD_NS // copies}")
    everywhere |= {"task": task, "trace_id": "md5({0} || n)"}
    everywhere |= {"session": "{0} || '-' || n", "user": "{0} || '-' || n % 500"}
    changes = {
        "spans": {"id": span},
        "tasks": {"id": task, "change": change, "prompt_version": f"'v' || n * 10 / {copies}"},
        **{table: {} for table in going_with("spans", "session")},
        "pieces": {"id": piece, "hash": "hashint8extended({0}, n)"},
        "words": {"piece": piece, "words": f"{{0}} || CAST('ref' || {piece.format('piece')} AS tsvector)"},
        "uses": {"holder": task, "piece": f"CASE WHEN {is_own} THEN {piece} ELSE {{0}} END"},
    }
    only = {"pieces": is_own.format("id"), "words": is_own.format("piece")}
    db.execute("SET LOCAL maintenance_work_mem = '1GB'")
    for table, changed in changes.items():
        print(f"copying {table} {copies - 1:,} times", file=sys.stderr)
        columns = db.run(f"SELECT * FROM {table} LIMIT 0", {}).names
        values = ", ".join((everywhere | changed).get(name, "{0}").format(f'"{name}"') for name in columns)
        db.execute(f"CREATE TEMP TABLE first_{table} AS SELECT * FROM {table} WHERE {only.get(table, 'true')}")
        first = f"SELECT * FROM first_{table} WHERE n > 0 OFFSET 0"  # so that the copies are written one by one
        source = f"generate_series(1, CAST({copies - 1} AS bigint)) n, LATERAL ({first}) rows"
        _without_indexes(db, table, f"INSERT INTO {table} ({quoted(columns)}) SELECT {values} FROM {source}")
    counts = ", ".join(f"last_{name} = last_{name} * {copies}" for name in ("task", "span", "piece", "change"))
    db.execute(f"UPDATE state SET {counts}")
    for start in range(last[0] + 1, last[0] * copies + 1, 20_000):
        sums = totals.Change(db, TENANT)
        sums.put_in(range(start, start + 20_000))
        sums.save()


def _without_indexes(db: Connection, table: str, insert: str) -> None:
    """Building an index afterwards is several times quicker than keeping it up."""
    sql = "SELECT indexname, indexdef FROM pg_indexes WHERE schemaname = 'spanloom' AND tablename = :table"
    indexes = [(name, create) for name, create in db.rows(sql, table=table) if not name.endswith("_pkey")]
    for name, _ in indexes:
        db.execute(f"DROP INDEX {name}")
    db.execute(insert)
    for _, create in indexes:
        db.define(create)
