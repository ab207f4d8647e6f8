"""A span as it is stored. Its content goes in a table of its own, so that it can expire first."""

import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import orjson

from spanloom.core.frozen import dumps
from spanloom.processors.classify import is_agent_span
from spanloom.processors.classify.content import is_private
from spanloom.semconv import attributes as A
from spanloom.semconv.record import Event, Link, Scope, SpanRecord
from spanloom.workbench.store.model import is_ours


def _split(attributes: Mapping[str, Any], foreign: bool = False) -> tuple[dict[str, Any], dict[str, Any]]:
    """Metadata and content. On another instrumentation's agent span, content may have kept a name of its own."""
    private = (
        [key for key in attributes if is_private(key, attributes[key])] if foreign else attributes.keys() & A.CONTENT
    )
    metadata = dict(attributes)
    return metadata, {key: metadata.pop(key) for key in private}


def without_content(record: SpanRecord) -> tuple[SpanRecord, str | None]:
    """The record's metadata, and the JSON of what was taken from it."""
    foreign = not is_ours(record) and is_agent_span(record)
    if not (foreign or record.events or record.status_message) and A.CONTENT.isdisjoint(record.attributes):
        return record, None
    metadata, content = _split(record.attributes, foreign)
    halves = [_split(event.attributes) for event in record.events]
    events = tuple(event._replace(attributes=half[0]) for event, half in zip(record.events, halves, strict=True))
    of_events = [half[1] for half in halves]
    if not (content or record.status_message or any(of_events)):
        return record, None
    bare = replace(record, attributes=metadata, events=events, status_message="")
    return bare, dumps([content, record.status_message, of_events]).decode()


def details(record: SpanRecord) -> str:
    """The fields that no query looks at."""
    events = [event[:3] for event in record.events]
    links = [(f"{link.trace_id:x}", f"{link.span_id:x}", link.attributes) for link in record.links]
    fields = (record.kind, record.status_code, record.flags, record.trace_state, record.dropped)
    return dumps([*fields, record.scope[:3], events, links]).decode()


def load(db: sqlite3.Connection, where: str, values: Sequence[Any], content: bool = False) -> Iterator[SpanRecord]:
    """The spans `s` that match a condition, which must keep to one tenant."""
    snapshot = "(SELECT content FROM all_snapshots WHERE span = s.id)" if content else "NULL"
    resources: dict[int, dict[str, Any]] = {}
    for row in db.execute(f"SELECT s.*, {snapshot} AS content FROM all_spans s WHERE {where}", values):
        if row["resource"] not in resources:
            (text,) = db.execute("SELECT attributes FROM all_resources WHERE id = ?", (row["resource"],)).fetchone()
            resources[row["resource"]] = orjson.loads(text)
        yield _record(row, resources[row["resource"]])


def _record(row: sqlite3.Row, resource: dict[str, Any]) -> SpanRecord:
    kind, status_code, flags, trace_state, dropped, scope, events, links = orjson.loads(row["details"])
    record = SpanRecord(
        trace_id=int(row["trace_id"], 16),
        span_id=int(row["span_id"], 16),
        parent_id=int(row["parent_id"] or "0", 16),
        name=row["name"],
        start_ns=row["start_ns"],
        end_ns=row["end_ns"],
        attributes=orjson.loads(row["attributes"]),
        resource=resource,
        scope=Scope(*scope),
        kind=kind,
        events=tuple(Event(*event) for event in events),
        links=tuple(Link(int(trace, 16), int(span, 16), attributes) for trace, span, attributes in links),
        status_code=status_code,
        flags=flags,
        trace_state=trace_state,
        remote_parent=bool(row["remote_parent"]),
        dropped=tuple(dropped),
    )
    if row["content"]:
        content, record.status_message, of_events = orjson.loads(row["content"])
        record.attributes.update(content)
        for event, private in zip(record.events, of_events, strict=True):
            event.attributes.update(private)
    return record
