"""A task as JSON and CSV show it."""

from dataclasses import fields
from typing import Any

from spanloom.workbench.store.model import Summary
from spanloom.workbench.store.times import format_time

_INTERNAL = ("id", "owner", "trace_id", "change", "changed_ns")
_SHOWN = [field.name for field in fields(Summary) if field.name not in _INTERNAL]
COLUMNS = ["trace_id", "ref", "start", *_SHOWN]


def as_row(summary: Summary) -> dict[str, Any]:
    known_by = {"trace_id": summary.trace_id, "ref": summary.ref, "start": format_time(summary.start_ns)}
    return known_by | {name: getattr(summary, name) for name in _SHOWN}
