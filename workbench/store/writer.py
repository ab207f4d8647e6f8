"""Adds spans, and brings the tasks that they touch up to date."""

import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import NamedTuple

from spanloom.core.guard import contained
from spanloom.semconv import attributes as A
from spanloom.semconv.record import SpanRecord
from spanloom.workbench.store import contents, rows, task_rows
from spanloom.workbench.store.connection import Connection, Counters
from spanloom.workbench.store.contents import Piece, holder_of
from spanloom.workbench.store.detection.annotate import annotate
from spanloom.workbench.store.grouping import Member, group, part_of
from spanloom.workbench.store.model import DEFAULT_TENANT, StoredSpan, tree
from spanloom.workbench.store.pieces import label_piece
from spanloom.workbench.store.rows import Encoded, SpanRow
from spanloom.workbench.store.summarize import dated_ns, labels, summarize
from spanloom.workbench.store.task_rows import TaskRows

MAX_TRACE_SPANS = 50_000
_LONG_TRACE = 64
_OF_TRACES = "trace_id IN :traces AND owner = :owner"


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


class _Length(NamedTuple):
    spans: int
    has_root: int


class Writer:
    """Writes one batch for one tenant, with a few statements however many traces it has."""

    def __init__(self, db: Connection, owner: str) -> None:
        self._db, self._owner, self._now = db, owner, time.time_ns()
        self._receipt = Receipt()
        self._encoder = rows.Encoder(db, owner)
        self._fresh: dict[Member, Encoded] = {}
        self._summaries: dict[frozenset[Member], tuple[TaskRows, list[Piece]]] = {}
        # What the batch changes:
        self._admitted: list[Member] = []
        self._tasks: dict[int, list[Member]] = {}
        self._moved: dict[Member, int | None] = {}  # with the task that each was in
        self._heirs: dict[int, int | None] = {}  # of the tasks that are no more

    def write(self, records: Iterable[SpanRecord]) -> Receipt:
        traces = self._encode(records)
        # Writers take turns, so what can be is worked out before: the tasks of new traces, and new pieces.
        known = self._db.rows(f"SELECT trace_id FROM tasks WHERE {_OF_TRACES}", traces=list(traces), owner=self._owner)
        for trace_id in traces.keys() - {trace_id for (trace_id,) in known}:
            for members in group(traces[trace_id]):
                self._summary(members, {})
        self._encoder.contents.prepare()
        with self._db.writing():
            self._counters = Counters(self._db)
            self._admit(traces)
            self._save()
        return self._receipt

    def settle(self, trace_id: str) -> None:
        """Give a trace's waiting spans to their tasks."""
        with self._db.writing():
            if self._db.execute(f"DELETE FROM waiting WHERE {_OF_TRACES}", traces=[trace_id], owner=self._owner):
                self._counters = Counters(self._db)
                self._regroup(self._members([trace_id])[trace_id])
                self._save()

    def _encode(self, records: Iterable[SpanRecord]) -> dict[str, list[Member]]:
        traces: defaultdict[int, dict[int, SpanRecord]] = defaultdict(dict)
        for record in records:
            if not (0 < record.start_ns < 2**63 and record.end_ns < 2**63):
                self._receipt.refused["without a valid start and end time"] += 1
            elif record.span_id in (trace := traces[record.trace_id]):
                self._receipt.repeated += 1
            else:
                trace[record.span_id] = record
        return {f"{trace_id:032x}": [*map(self._member, trace.values())] for trace_id, trace in traces.items()}

    def _member(self, sent: SpanRecord) -> Member:
        record, private = rows.without_content(sent)
        record.end_ns = max(record.start_ns, record.end_ns)  # a clock may have been set back
        if self._owner != DEFAULT_TENANT:
            record.attributes[A.TENANT_ID] = self._owner
        ids = f"{record.span_id:016x}", f"{record.parent_id:016x}" if record.parent_id else None
        member = Member(0, *ids, int(part_of(StoredSpan(record))), record.remote_parent, record.start_ns)
        self._fresh[member] = self._encoder.encode(record, private)
        return member

    def _admit(self, traces: dict[str, list[Member]]) -> None:
        sql = f"SELECT trace_id, spans, has_root FROM waiting WHERE {_OF_TRACES}"
        waiting = {row[0]: _Length(*row[1:]) for row in self._db.rows(sql, traces=list(traces), owner=self._owner)}
        members = self._members([trace_id for trace_id in traces if trace_id not in waiting])
        for trace_id, arrived in traces.items():
            if length := waiting.get(trace_id):
                known = self._known(trace_id, arrived)
            else:
                known = {member.span_id for member in members[trace_id]}
                length = _Length(len(known), _has_root(members[trace_id]))
            if not (new := self._new(arrived, known, MAX_TRACE_SPANS - length.spans)):
                continue
            if trace_id in waiting:
                self._db.execute(f"DELETE FROM waiting WHERE {_OF_TRACES}", traces=[trace_id], owner=self._owner)
            # Summarising a long trace for each batch takes quadratic time, so that waits for its root or a reader.
            if length.spans >= _LONG_TRACE and (length.has_root or not _has_root(new)):
                row = (self._owner, trace_id, length.spans + len(new), length.has_root, self._now)
                self._db.insert("waiting", ("owner", "trace_id", "spans", "has_root", "changed_ns"), [row])
            else:
                self._regroup((self._members([trace_id]) if trace_id in waiting else members)[trace_id] + new)

    def _new(self, arrived: list[Member], known: set[str], room: int) -> list[Member]:
        new = [member for member in arrived if member.span_id not in known]
        self._receipt.repeated += len(arrived) - len(new)
        if len(new) > room:
            self._receipt.refused[f"past the limit of {MAX_TRACE_SPANS:,} spans in a trace"] += len(new) - room
            del new[room:]
        for number, member in enumerate(new, self._counters.take("span", len(new))):
            member.row = number
        self._admitted += new
        self._receipt.stored += len(new)
        return new

    def _members(self, traces: list[str]) -> defaultdict[str, list[Member]]:
        found = defaultdict(list)
        columns = "trace_id, id, span_id, parent_id, part, remote_parent, start_ns, task"
        sql = f"SELECT {columns} FROM spans WHERE {_OF_TRACES}"
        for trace_id, *row in self._db.rows(sql, traces=traces, owner=self._owner):
            found[trace_id].append(Member(*row))
        return found

    def _known(self, trace_id: str, arrived: list[Member]) -> set[str]:
        sql = "SELECT span_id FROM spans WHERE trace_id = :trace AND span_id IN :ids AND owner = :owner"
        found = self._db.rows(sql, trace=trace_id, ids=[member.span_id for member in arrived], owner=self._owner)
        return {span_id for (span_id,) in found}

    def _regroup(self, trace: list[Member]) -> None:
        """A task keeps its id as it grows, splits or absorbs another, so that its reviews stay with it."""
        before = {member: member.task for member in trace}
        unclaimed = Counter(task for task in before.values() if task)
        for member in trace:
            member.task = None
        for members in group(trace):
            earlier = Counter(before[member] for member in members)
            task = min((task for task in earlier if task in unclaimed and task), default=None)
            size = unclaimed.pop(task) if task else 0
            if not size == earlier[task] == len(members):
                task = task or self._counters.take("task")
                self._tasks[task] = members
            for member in members:
                member.task = task
        moved = {each: task for each, task in before.items() if each.task != task and each not in self._fresh}
        heirs = {task: member.task for member, task in moved.items() if member.task}
        self._moved |= moved
        self._heirs |= {task: heirs.get(task) for task in unclaimed}

    def _summary(
        self, members: list[Member], older: dict[int, tuple[SpanRow, SpanRecord]]
    ) -> tuple[TaskRows, list[Piece]]:
        """A task's rows, and the labels by which a search finds it."""
        if known := self._summaries.get(key := frozenset(members)):
            return known
        fresh = [self._fresh[member] for member in members if member in self._fresh]
        stored = [older[member.row] for member in members if member not in self._fresh]
        task, derived = summarize(tree([span.record for span in fresh] + [record for _, record in stored]))
        with contained:  # a fault in the analysis must not cost the spans
            derived |= annotate(task)
        summary = task.summary
        summary.owner = self._owner
        summary.has_content = any(span.content for span in fresh) or any(row.content for row, _ in stored)
        dates = {span.record.span_id: min(span.record.end_ns, self._now) for span in fresh}
        summary.dated_ns = dated_ns(task, dates | {record.span_id: row.dated_ns for row, record in stored})
        searched = [self._encoder.contents.piece(label_piece(text)) for text in labels(task)]
        for span in task.spans:  # nothing reads the tree again, and without cycles it is freed with no collection
            span.parent = None
        found = self._summaries[key] = TaskRows.of(summary, derived), searched
        return found

    def _save(self) -> None:
        db = self._db
        ids = [each.row for each in {*chain(*self._tasks.values()), *self._moved} if each not in self._fresh]
        stored = rows.select(db, "id IN :ids", ids=ids) if ids else []
        older = {row.id: (row, record) for row, record in zip(stored, rows.decode_with_errors(db, stored), strict=True)}
        tasks = {task: self._summary(members, older) for task, members in self._tasks.items()}
        spans = [self._fresh[member] for member in self._admitted]
        self._encoder.store(spans, (piece for _, searched in tasks.values() for piece in searched), self._counters)
        new = [
            self._encoder.row(span, member.row, member.task, member.part, min(span.record.end_ns, self._now))
            for member, span in zip(self._admitted, spans, strict=True)
        ]
        db.insert("spans", SpanRow._fields, new)
        self._move()
        held = self._held(stored)
        for task, (_, searched) in tasks.items():
            held[task].update(piece.id for piece in searched)
        holders = {holder_of(row.task, row.id) for row in stored if row.task or row.content}
        contents.rehold(db, contents.held_by(db, holders), held)
        rewritten = {task: found for task, (found, _) in tasks.items()}
        outdated = {row.task for row in stored if row.task}
        task_rows.replace(db, self._owner, outdated, self._heirs, rewritten, self._counters.take("change", len(tasks)))
        self._counters.save()

    def _move(self) -> None:
        moves = defaultdict(list)
        for member in self._moved:
            moves[member.task].append(member.row)
        for task, ids in moves.items():
            self._db.execute("UPDATE spans SET task = :task WHERE id IN :ids", task=task, ids=ids)

    def _held(self, stored: Sequence[SpanRow]) -> defaultdict[int, set[int]]:
        """The pieces of content that each holder has now."""
        fresh: defaultdict[int, set[Piece]] = defaultdict(set)
        for member in self._admitted:
            if content := self._fresh[member].content:
                fresh[holder_of(member.task, member.row)].update(*content)
        held = defaultdict(set, {holder: {piece.id for piece in found} for holder, found in fresh.items()})
        moved = {member.row: member.task for member in self._moved}
        for row in stored:
            if row.content:
                held[holder_of(moved.get(row.id, row.task), row.id)] |= contents.ids_in([row.content])
        return held


def _has_root(members: list[Member]) -> int:
    return int(any(member.parent_id is None for member in members))
