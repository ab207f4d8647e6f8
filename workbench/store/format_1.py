"""Moves a SQLite file's rows from format 1 to format 2. Summaries, ids and cursors stay as they were."""

import time
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import orjson

from spanloom.semconv.record import Event, Link, Scope, SpanRecord
from spanloom.workbench.store import contents, conversation_rows, rows, totals
from spanloom.workbench.store.connection import Connection, Counters
from spanloom.workbench.store.contents import Piece, holder_of
from spanloom.workbench.store.detection.annotate import described
from spanloom.workbench.store.model import Summary, Task, tree
from spanloom.workbench.store.pieces import label_piece
from spanloom.workbench.store.rows import IN_STATUS, ON_SPAN, Private, SpanRow
from spanloom.workbench.store.summarize import dated_ns, labels, summarize
from spanloom.workbench.store.task_rows import fitted

_OF_TASKS = ("scores", "findings", "memories", "evaluated", "reviews", "cases")
_COPIED = ("cursors", "judge_spend", "audit", "tokens", "retention")
_DROPPED = (*_OF_TASKS, *_COPIED, "calls", "snapshots", "spans", "tasks", "resources")
_VERBATIM = ("line", "expected", "skipped")
_COUNTS = ("input_tokens", "output_tokens", "tokens", "cache_read_tokens")
_WHOLE = (*_COUNTS, "documents", "documents_in_prompt", "documents_cited")
_SPANS = """SELECT s.*, r.attributes AS of_resource, n.content FROM all_spans s
    JOIN all_resources r ON r.id = s.resource LEFT JOIN all_snapshots n ON n.span = s.id"""
_STEP = 1000  # spans
_SECONDS_BETWEEN_REPORTS = 2


def set_aside(db: Connection) -> None:
    """Free the names that format 2 has too."""
    for table in ("tokens", "retention"):
        db.execute(f"ALTER TABLE {table} RENAME TO all_{table}")


def move(db: Connection, progress: Callable[[str], None]) -> None:
    db.execute(
        """UPDATE state SET last_change = (SELECT change FROM last_change),
            last_task = coalesce((SELECT seq FROM sqlite_sequence WHERE name = 'all_tasks'), 0),
            last_span = (SELECT coalesce(max(id), 0) FROM all_spans),
            locked = EXISTS (SELECT 1 FROM all_tokens UNION ALL SELECT 1 FROM all_audit WHERE action = 'token')"""
    )
    counters, done, total = Counters(db), 0, db.value("SELECT count(*) FROM all_spans")
    reported = time.monotonic()
    for condition, ids in _steps(db):
        spans = _read(db, f"{_SPANS} WHERE s.{condition} IN :ids", ids=ids)
        for owner in {span["owner"] for span in spans}:
            _move_spans(db, owner, [span for span in spans if span["owner"] == owner], counters)
        done += len(spans)
        if time.monotonic() - reported > _SECONDS_BETWEEN_REPORTS:
            reported = time.monotonic()
            progress(f"{done:,} of {total:,} spans ({done / total:.0%})")
    counters.save()
    db.execute(
        """INSERT INTO waiting SELECT owner, trace_id, max(waiting), 0, 0 FROM all_spans
        WHERE waiting IS NOT NULL GROUP BY owner, trace_id"""
    )
    for table in _COPIED:
        db.execute(f"INSERT INTO {table} SELECT * FROM all_{table}")
    db.execute("PRAGMA secure_delete = OFF")  # it would write the whole file to the log, and a scrub follows anyway
    for table in (*(f"all_{name}" for name in _DROPPED), "last_change"):
        db.execute(f"DROP TABLE {table}")
    db.execute("PRAGMA secure_delete = ON")


def _steps(db: Connection) -> list[tuple[str, list[int]]]:
    """Whole tasks, then the spans in none."""
    steps: list[tuple[str, list[int]]] = []
    size = _STEP
    for task, spans in db.rows("SELECT id, spans FROM all_tasks ORDER BY id"):
        if size >= _STEP:
            steps.append(("task", []))
            size = 0
        steps[-1][1].append(task)
        size += spans + 1
    others = [number for (number,) in db.rows("SELECT id FROM all_spans WHERE task IS NULL")]
    return steps + [("id", others[at : at + _STEP]) for at in range(0, len(others), _STEP)]


def _read(db: Connection, sql: str, **values: Any) -> list[dict[str, Any]]:
    result = db.run(sql, values)
    return [dict(zip(result.names, row, strict=True)) for row in result.rows]


def _move_spans(db: Connection, owner: str, spans: list[dict[str, Any]], counters: Counters) -> None:
    ids = list({span["task"] for span in spans} - {None})
    tasks = {row["id"]: row for row in _read(db, "SELECT * FROM all_tasks WHERE id IN :ids", ids=ids)}
    encoder, now = rows.Encoder(db, owner), time.time_ns()
    encoded = [encoder.encode(*_record(span)) for span in spans]
    # Format 1 did not note when a span arrived, but none came after its task's last change.
    dates = [min(span["end_ns"], tasks[span["task"]]["changed_ns"] if span["task"] else now) for span in spans]
    members = defaultdict(list)
    held: defaultdict[int, set[Piece]] = defaultdict(set)
    for span, each, date in zip(spans, encoded, dates, strict=True):
        members[span["task"]].append((each.record, date))
        held[holder_of(span["task"], span["id"])].update(*each.content)
    derived: defaultdict[str, list[dict[str, Any]]] = defaultdict(list)  # format 1 lacked these, or some figures
    for number, row in tasks.items():
        del row["words"]
        task = Task(Summary(**row), tree(record for record, _ in members[number]))
        row["dated_ns"] = dated_ns(task, {record.span_id: date for record, date in members[number]})
        anew, of_task = summarize(task.spans)
        row |= {"result": anew.summary.result, "judged_by": anew.summary.judged_by}
        for table, found in {"calls": of_task["calls"], **described(task)}.items():
            derived[table] += [{"task": number, "owner": owner} | each for each in found]
        held[number].update(encoder.contents.piece(label_piece(text)) for text in labels(task))
    encoder.store(encoded, set().union(*held.values()), counters)
    new = [
        encoder.row(each, span["id"], span["task"], span["part"], date)
        for span, each, date in zip(spans, encoded, dates, strict=True)
    ]
    db.insert("spans", SpanRow._fields, new)
    contents.rehold(db, {}, {holder: {piece.id for piece in pieces} for holder, pieces in held.items()})
    for table, found in derived.items():
        _insert(db, table, found)
    _move_tasks(db, owner, tasks)


def _move_tasks(db: Connection, owner: str, tasks: dict[int, dict[str, Any]]) -> None:
    _insert(db, "tasks", list(tasks.values()))
    for table in _OF_TASKS:
        found = _read(db, f"SELECT * FROM all_{table} WHERE task IN :ids", ids=list(tasks))
        for row in found if table == "findings" else ():
            row["start_ns"] = tasks[row["task"]]["start_ns"]
        _insert(db, table, found)
    change = totals.Change(db, owner)
    change.put_in(tasks)
    change.save()
    conversation_rows.follow(db, owner, {}, conversation_rows.shares_of(db, tasks))


def _insert(db: Connection, table: str, found: list[dict[str, Any]]) -> None:
    """A sender may have written a count as 12.5, or a name too long to index."""
    for row in found:
        row |= fitted({name: value for name, value in row.items() if name not in _VERBATIM})
        row |= {name: round(row[name]) for name in _WHOLE if row.get(name) is not None}
    if found:
        db.insert(table, list(found[0]), [tuple(row.values()) for row in found])


def _record(row: dict[str, Any]) -> tuple[SpanRecord, Private]:
    kind, status_code, flags, trace_state, dropped, scope, events, links = orjson.loads(row["details"])
    record = SpanRecord(
        int(row["trace_id"], 16),
        int(row["span_id"], 16),
        int(row["parent_id"] or "0", 16),
        row["name"],
        row["start_ns"],
        row["end_ns"],
        orjson.loads(row["attributes"]),
        orjson.loads(row["of_resource"]),
        Scope(*scope[:3]),
        kind,
        events=tuple(Event(*event) for event in events),
        links=tuple(Link(int(trace, 16), int(span, 16), attributes) for trace, span, attributes in links),
        status_code=status_code,
        flags=flags,
        trace_state=trace_state,
        remote_parent=bool(row["remote_parent"]),
        dropped=tuple(dropped),
    )
    content, status, of_events = orjson.loads(row["content"] or '[{}, "", []]')
    private = {
        (at, key): value for at, part in [(ON_SPAN, content), *enumerate(of_events)] for key, value in part.items()
    }
    return record, private | ({(IN_STATUS, ""): status} if status else {})
