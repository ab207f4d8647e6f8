"""Finds the spans that are another layer's copy of a call, and takes from them all that could be counted."""

from collections.abc import Container, Mapping
from typing import Any, NamedTuple

from spanloom.core.bounded import Recent
from spanloom.core.same_call import COUNTED_MARK
from spanloom.processors.classify import tables as T
from spanloom.processors.classify.metadata import remove_usage
from spanloom.processors.classify.places import LIMIT, Work, covered, places, work_of
from spanloom.semconv import attributes as A
from spanloom.semconv.record import SpanRecord
from spanloom.semconv.types import SpanType


class _Seen(NamedTuple):
    work: Work
    scope: str
    start_ns: int
    end_ns: int


class Layers:
    """Remembers the calls that were counted. A span of ours keeps its call; among others, the first to end does."""

    def __init__(self, traced: Container[str]) -> None:
        self._traced = traced
        self._below: Recent[tuple[int, int], _Seen] = Recent(LIMIT)
        self._by_id: Recent[tuple[object, ...], _Seen] = Recent(LIMIT)

    def note(self, record: SpanRecord, kind: SpanType) -> None:
        """Remember a call for the layers that end after it."""
        if kind in T.COUNTED:
            seen = _Seen(_work(kind, record.attributes), record.scope.name, record.start_ns, record.end_ns)
            self._below.put((record.trace_id, record.parent_id), seen)
            if key := _identity(record, kind):
                self._by_id.put(key, seen)

    def is_copy(self, record: SpanRecord, kind: SpanType) -> bool:
        """Whether another layer counts this call. If not, this span does."""
        inner = self._below.get((record.trace_id, record.span_id))
        copy = self._in_rival_tree(record, kind) or (
            kind in T.COUNTED and (_counted_above(record, kind) or self._counted_below(record, kind, inner))
        )
        if not copy:
            self.note(record, kind)
        if inner is not None and (copy or kind == "custom"):  # the next layer out wraps that call too
            self._below.put((record.trace_id, record.parent_id), inner)
        return copy

    def _in_rival_tree(self, record: SpanRecord, kind: SpanType) -> bool:
        library = T.RIVAL_SCOPES.get(record.scope.name)
        return library in self._traced and not (kind == "llm_call" and library in T.WITHOUT_MODEL_SPANS)

    def _counted_below(self, record: SpanRecord, kind: SpanType, inner: _Seen | None) -> bool:
        scope, work = record.scope.name, _work(kind, record.attributes)
        if inner is not None and inner.work.kind == kind:
            if inner.scope != scope and work.includes(inner.work):
                return True
        elif kind != "tool_call" and covered.get(record.span_id) == kind:
            return True  # ours is still open: a stream, or a retrieval that waits for the answer
        # Caches and test servers repeat ids, so the two must also overlap in time.
        twin = self._by_id.get(_identity(record, kind))
        return (
            twin is not None
            and twin.scope != scope
            and twin.start_ns <= record.end_ns
            and record.start_ns <= twin.end_ns
        )


def _counted_above(record: SpanRecord, kind: SpanType) -> bool:
    if kind == "tool_call" and f"{COUNTED_MARK}{record.parent_id:016x}" in record.trace_state:
        return True
    place = places.get(record.span_id)
    return place is not None and place.inside is not None and place.inside.includes(_work(kind, record.attributes))


def _work(kind: SpanType, attributes: Mapping[str, Any]) -> Work:
    return work_of(kind, attributes.get(A.OPERATION), attributes.get(A.TOOL_NAME))


def _identity(record: SpanRecord, kind: SpanType) -> tuple[object, ...]:
    attributes = record.attributes
    if kind == "llm_call" and attributes.get(A.RESPONSE_ID):
        return (str(attributes[A.RESPONSE_ID]),)
    if kind == "tool_call" and attributes.get(A.TOOL_CALL_ID):
        return record.trace_id, str(attributes[A.TOOL_CALL_ID]), str(attributes.get(A.TOOL_NAME))
    return ()


def demote(record: SpanRecord) -> None:
    """Leave a span that only holds its place in the tree."""
    attributes = record.attributes
    for name in T.COUNTED_BY:
        attributes.pop(name, None)
    remove_usage(attributes)
    attributes[A.SPAN_TYPE], attributes[A.DUPLICATE] = "custom", True
    record.content.clear()
