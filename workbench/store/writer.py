"""Adds spans, and brings the tasks that they touch up to date, within the caller's transaction."""

import sqlite3
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from operator import attrgetter
from typing import Any

from spanloom.core.frozen import dumps
from spanloom.core.guard import contained
from spanloom.semconv import attributes as A
from spanloom.semconv.record import SpanRecord
from spanloom.workbench.analysis.annotate import annotate
from spanloom.workbench.store import rows
from spanloom.workbench.store.database import DEFAULT_TENANT, columns, owned_tables, storable
from spanloom.workbench.store.grouping import Member, group, part_of
from spanloom.workbench.store.model import StoredSpan, Summary, tree
from spanloom.workbench.store.summarize import summarize, words

MAX_TRACE_SPANS = 50_000
_LONG_TRACE = 64
_OF_TRACE = "all_spans WHERE trace_id = ? AND owner = ?"
_COLUMNS = [column.name for column in fields(Summary)]
_values = attrgetter(*_COLUMNS)
_INSERT_TASK = f"INSERT INTO all_tasks ({', '.join(_COLUMNS)}, words) VALUES ({'?, ' * len(_COLUMNS)}?)"
_UPDATE_TASK = f"UPDATE all_tasks SET {' = ?, '.join(_COLUMNS[1:])} = ?, words = ? WHERE id = ?"


@dataclass
class Receipt:
    stored: int = 0
    repeated: int = 0
    refused: Counter[str] = field(default_factory=Counter)  # spans, by reason

    def add(self, other: "Receipt") -> None:
        self.stored += other.stored
        self.repeated += other.repeated
        self.refused += other.refused

    @property
    def reasons(self) -> str:
        return "; ".join(f"{count} {reason}" for reason, count in self.refused.items())


class Writer:
    """Writes one batch for one tenant."""

    def __init__(self, db: sqlite3.Connection, owner: str) -> None:
        self.db = db
        self.owner = owner
        self.receipt = Receipt()
        self._resources: dict[int, tuple[int, Mapping[str, Any]]] = {}
        self._fresh: dict[Member, tuple[SpanRecord, str | None]] = {}
        self._derived: defaultdict[tuple[str, tuple[str, ...]], list[tuple[Any, ...]]] = defaultdict(list)
        self._tables: list[str] = []  # those that are rebuilt from spans
        self._row = db.execute("SELECT coalesce(max(id), 0) FROM all_spans").fetchone()[0]
        self._change = db.execute("SELECT change FROM last_change").fetchone()[0]

    def write(self, records: Iterable[SpanRecord]) -> Receipt:
        traces: defaultdict[int, list[SpanRecord]] = defaultdict(list)
        for record in records:
            traces[record.trace_id].append(record)
        for trace_id, arrived in traces.items():
            self._write_trace(f"{trace_id:032x}", arrived)
        self._finish()
        return self.receipt

    def settle(self, trace_id: str) -> None:
        """Give a trace's waiting spans to their tasks."""
        self._regroup(trace_id, self._nodes(trace_id))
        self._finish()

    def _finish(self) -> None:
        for (table, names), values in self._derived.items():
            marks = ", ?" * len(names)
            sql = f"INSERT OR REPLACE INTO all_{table} (task, owner, {', '.join(names)}) VALUES (?, ?{marks})"
            self.db.executemany(sql, values)
        self.db.execute("UPDATE last_change SET change = ?", (self._change,))

    def _write_trace(self, trace_id: str, arrived: list[SpanRecord]) -> None:
        stored = self._nodes(trace_id, _LONG_TRACE)
        is_long = len(stored) == _LONG_TRACE
        known = self._known(trace_id, arrived) if is_long else {node.span_id for node in stored}
        size = self._size(trace_id) if is_long else len(stored)
        self._fresh.clear()
        for record in arrived:
            if (span_id := f"{record.span_id:016x}") in known:
                self.receipt.repeated += 1
            elif not (0 < record.start_ns < 2**63 and record.end_ns < 2**63):
                self.receipt.refused["without a valid start and end time"] += 1
            elif size + len(self._fresh) >= MAX_TRACE_SPANS:
                self.receipt.refused[f"past the limit of {MAX_TRACE_SPANS:,} spans in a trace"] += 1
            else:
                known.add(span_id)
                self._admit(span_id, record)
        if not self._fresh:
            return
        # To summarise a long trace for each batch would take quadratic time, so that waits for its root or a reader.
        if is_long and all(node.parent_id for node in self._fresh):
            self._insert_spans(trace_id, waiting=size + len(self._fresh))
        else:
            self._regroup(trace_id, [*(self._nodes(trace_id) if is_long else stored), *self._fresh])
            self._insert_spans(trace_id)

    def _nodes(self, trace_id: str, limit: int = -1) -> list[Member]:
        sql = f"SELECT id, span_id, parent_id, part, remote_parent, start_ns, task FROM {_OF_TRACE} LIMIT ?"
        return [Member(*row) for row in self.db.execute(sql, (trace_id, self.owner, limit))]

    def _known(self, trace_id: str, arrived: list[SpanRecord]) -> set[str]:
        sql = f"SELECT span_id FROM {_OF_TRACE} AND span_id IN (SELECT value FROM json_each(?))"
        ids = dumps([f"{record.span_id:016x}" for record in arrived]).decode()
        return {span_id for (span_id,) in self.db.execute(sql, (trace_id, self.owner, ids))}

    def _size(self, trace_id: str) -> int:
        sql = f"SELECT max(waiting) FROM {_OF_TRACE} AND waiting IS NOT NULL"
        (size,) = self.db.execute(sql, key := (trace_id, self.owner)).fetchone()
        return int(size or self.db.execute(f"SELECT count(*) FROM {_OF_TRACE}", key).fetchone()[0])

    def _admit(self, span_id: str, record: SpanRecord) -> None:
        if self.owner != DEFAULT_TENANT:
            record = replace(record, attributes={**record.attributes, A.TENANT_ID: self.owner})
        if record.end_ns < record.start_ns:  # a clock was set back
            record = replace(record, end_ns=record.start_ns)
        self._row += 1
        parent_id = f"{record.parent_id:016x}" if record.parent_id else None
        node = Member(
            self._row, span_id, parent_id, int(part_of(StoredSpan(record))), record.remote_parent, record.start_ns
        )
        self._fresh[node] = rows.without_content(record)

    def _regroup(self, trace_id: str, nodes: list[Member]) -> None:
        """A task keeps its id as it grows, splits or absorbs another, so that its reviews stay with it."""
        before = {node: node.task for node in nodes}
        unclaimed = Counter(task for task in before.values() if task)
        for node in nodes:
            node.task = None
        for members in group(nodes):
            earlier = Counter(before[node] for node in members)
            task = min((task for task in earlier if task in unclaimed and task), default=None)
            size = unclaimed.pop(task) if task else 0
            if not size == earlier[task] == len(members):
                task = self._write_task(task, members)
            for node in members:
                node.task = task
        moved = [node for node in nodes if node.task != before[node] and node not in self._fresh]
        self.db.executemany("UPDATE all_spans SET task = ? WHERE id = ?", [(node.task, node.row) for node in moved])
        heirs = {before[node]: node.task for node in moved if node.task}
        for task in unclaimed:
            self._retire(task, heirs.get(task))
        if len(nodes) > len(self._fresh):
            settled = f"SELECT id FROM {_OF_TRACE} AND waiting IS NOT NULL"
            self.db.execute(f"UPDATE all_spans SET waiting = NULL WHERE id IN ({settled})", (trace_id, self.owner))

    def _write_task(self, task_id: int | None, members: list[Member]) -> int:
        fresh = [self._fresh[node] for node in members if node in self._fresh]
        records = [record for record, _ in fresh]
        has_content = any(content for _, content in fresh)
        if older := [node.row for node in members if node not in self._fresh]:
            listed, ids = "IN (SELECT value FROM json_each(?))", (str(older),)
            records += rows.load(self.db, f"s.id {listed}", ids)
            has_content |= bool(self.db.execute(f"SELECT 1 FROM all_snapshots WHERE span {listed}", ids).fetchone())
        task, derived = summarize(tree(records))
        with contained:  # a fault in the analysis must not cost the spans
            derived |= annotate(task)
        self._change += 1
        summary = task.summary
        summary.owner, summary.has_content = self.owner, has_content
        summary.change, summary.changed_ns = self._change, time.time_ns()
        values = _storable((*_values(summary)[1:], words(task)))
        if task_id:
            self.db.execute(_UPDATE_TASK, (*values, task_id))
            for table in derived:
                self.db.execute(f"DELETE FROM all_{table} WHERE task = ?", (task_id,))
        else:
            task_id = self.db.execute(_INSERT_TASK, (None, *values)).lastrowid or 0
        self._tables = list(derived)
        for table, found in derived.items():
            for row in found:
                self._derived[table, tuple(row)].append((task_id, self.owner, *_storable(row.values())))
        return task_id

    def _retire(self, task: int, heir: int | None) -> None:
        for table in owned_tables(self.db) if heir else ():
            if table not in self._tables and any(column["name"] == "task" for column in columns(self.db, table)):
                self.db.execute(f"UPDATE OR IGNORE all_{table} SET task = ? WHERE task = ?", (heir, task))
        self.db.execute("DELETE FROM all_tasks WHERE id = ?", (task,))

    def _insert_spans(self, trace_id: str, waiting: int | None = None) -> None:
        spans = [
            (
                *(node.row, self.owner, trace_id, node.span_id, node.parent_id, node.part, node.remote_parent),
                *(node.task, record.start_ns, record.end_ns, self._resource(record.resource), storable(record.name)),
                *(dumps(record.attributes).decode(), rows.details(record), waiting),
            )
            for node, (record, _) in self._fresh.items()
        ]
        self.db.executemany(f"INSERT INTO all_spans VALUES (?{', ?' * 14})", spans)
        snapshots = [(node.row, self.owner, r.end_ns, content) for node, (r, content) in self._fresh.items() if content]
        self.db.executemany("INSERT INTO all_snapshots VALUES (?, ?, ?, ?)", snapshots)
        self.receipt.stored += len(spans)

    def _resource(self, resource: Mapping[str, Any]) -> int:
        if id(resource) not in self._resources:
            key = (self.owner, dumps(resource, sort_keys=True).decode())
            self.db.execute("INSERT OR IGNORE INTO all_resources (owner, attributes) VALUES (?, ?)", key)
            (row,) = self.db.execute("SELECT id FROM all_resources WHERE owner = ? AND attributes = ?", key).fetchone()
            self._resources[id(resource)] = (row, resource)  # held, so that its id() is not given to another
        return self._resources[id(resource)][0]


def _storable(values: Iterable[Any]) -> Sequence[Any]:
    return [storable(value) if type(value) is str and not value.isascii() else value for value in values]
