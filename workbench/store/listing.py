"""A task as JSON and CSV show it."""

from dataclasses import fields
from typing import Any

from spanloom.workbench.store.model import StoredSpan, Summary, Task, has_failed
from spanloom.workbench.store.times import format_time

_INTERNAL = ("id", "owner", "trace_id", "change", "changed_ns", "dated_ns")
_SHOWN = [field.name for field in fields(Summary) if field.name not in _INTERNAL]
COLUMNS = ["trace_id", "ref", "start", *_SHOWN, "failed"]


def as_row(summary: Summary) -> dict[str, Any]:
    known_by = {"trace_id": summary.trace_id, "ref": summary.ref, "start": format_time(summary.start_ns)}
    return known_by | {name: getattr(summary, name) for name in _SHOWN} | {"failed": has_failed(summary)}


def as_trace(tasks: list[Task], spans: list[StoredSpan]) -> dict[str, Any]:
    summaries = [as_row(task.summary) for task in tasks]
    return {"trace_id": f"{spans[0].record.trace_id:032x}", "tasks": summaries, "spans": [*map(_as_json, spans)]}


def _as_json(span: StoredSpan) -> dict[str, Any]:
    record = span.record
    return {
        "span_id": span.id,
        "parent_id": f"{record.parent_id:016x}" if record.parent_id else None,
        "name": span.name,
        "type": span.type,
        "status": span.status,
        "status_message": record.status_message or None,
        "start_ns": span.start_ns,
        "end_ns": span.end_ns,
        "attributes": span.attributes,
        "events": [{"name": it.name, "time_ns": it.time_ns, "attributes": it.attributes} for it in record.events],
        "links": [
            {"trace_id": f"{link.trace_id:032x}", "span_id": f"{link.span_id:016x}", "attributes": link.attributes}
            for link in record.links
        ],
        "resource": record.resource,
        "scope": record.scope.name,
    }
