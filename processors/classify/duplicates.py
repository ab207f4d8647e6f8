"""Finds the spans that are another layer's copy of a call, and takes from them all that could be counted."""

from collections.abc import Container
from typing import Any, NamedTuple

from spanloom.core.bounded import Recent
from spanloom.processors.classify import tables as T
from spanloom.processors.classify.metadata import remove_usage
from spanloom.semconv import attributes as A
from spanloom.semconv.record import SpanRecord
from spanloom.semconv.types import SpanType

_LIMIT = 10_000

covered: Recent[int, SpanType] = Recent(_LIMIT)
"""By the id of another instrumentation's span: the type of the span of ours that started directly under it."""


class _Seen(NamedTuple):
    scope: str
    start_ns: int
    end_ns: int


class Layers:
    """Remembers the calls that were counted. The layer that ends first, which is the innermost, keeps the call."""

    def __init__(self, traced: Container[str]) -> None:
        self._traced = traced
        self._below: Recent[tuple[int, int, SpanType, Any], str] = Recent(_LIMIT)
        self._calls: Recent[tuple[Any, ...], _Seen] = Recent(_LIMIT)

    def is_copy(self, record: SpanRecord, kind: SpanType) -> bool:
        beneath = covered.pop(record.span_id, None)
        if T.RIVAL_SCOPES.get(record.scope.name) in self._traced:
            return True
        if kind not in T.COUNTED:
            return False
        return beneath == kind or self._wraps_one(record, kind) or self._seen_by_another(record, kind)

    def note(self, record: SpanRecord, kind: SpanType) -> None:
        """Remember a call, or a copy of one, for the layers that end after it."""
        if kind in T.COUNTED:
            scope = record.scope.name
            self._below.put((record.trace_id, record.parent_id, kind, _subject(record, kind)), scope)
            if key := _identity(record, kind):
                self._calls.put(key, _Seen(scope, record.start_ns, record.end_ns))

    def _wraps_one(self, record: SpanRecord, kind: SpanType) -> bool:
        inner = self._below.get((record.trace_id, record.span_id, kind, _subject(record, kind)))
        return inner is not None and inner != record.scope.name

    def _seen_by_another(self, record: SpanRecord, kind: SpanType) -> bool:
        # Caches and test servers repeat ids, so the two must also overlap in time.
        seen = self._calls.get(_identity(record, kind))
        if seen is None or seen.scope == record.scope.name:
            return False
        return seen.start_ns <= record.end_ns and record.start_ns <= seen.end_ns


def _subject(record: SpanRecord, kind: SpanType) -> Any:
    """What a nested span must share to be the same call: a tool may call another, and a chat may embed."""
    return str(record.attributes.get(A.TOOL_NAME if kind == "tool_call" else A.OPERATION))


def _identity(record: SpanRecord, kind: SpanType) -> tuple[Any, ...]:
    attributes = record.attributes
    if kind == "llm_call" and attributes.get(A.RESPONSE_ID):
        return (str(attributes[A.RESPONSE_ID]),)
    if kind == "tool_call" and attributes.get(A.TOOL_CALL_ID):
        return record.trace_id, str(attributes[A.TOOL_CALL_ID]), _subject(record, kind)
    return ()


def demote(record: SpanRecord) -> None:
    """Leave a span that only holds its place in the tree."""
    attributes = record.attributes
    for name in T.COUNTED_BY:
        attributes.pop(name, None)
    remove_usage(attributes)
    attributes[A.SPAN_TYPE], attributes[A.DUPLICATE] = "custom", True
    record.content.clear()
