"""Finds the spans that are another layer's copy of a call, and takes from them all that could be counted."""

from collections import defaultdict
from collections.abc import Container, Mapping, Sequence
from typing import Any, NamedTuple

from spanloom.core.bounded import Recent
from spanloom.core.same_call import COUNTED_MARK
from spanloom.processors.classify import tables as T
from spanloom.processors.classify.ancestry import work_of
from spanloom.processors.classify.metadata import remove_usage
from spanloom.processors.classify.wrapped import Wrapped
from spanloom.runtime.traces import LIMIT, TraceNotes, Work
from spanloom.semconv import attributes as A
from spanloom.semconv.record import SpanRecord
from spanloom.semconv.types import SpanType

_OURS = hash("spanloom")
_LONGEST_NAME = 200  # a sender chooses names and ids, so only this much of one is kept, or its hash


class _Seen(NamedTuple):
    work: Work
    scope: int
    start_ns: int
    end_ns: int


class _Below(NamedTuple):
    """What has ended under a span."""

    call: _Seen | None = None  # the last one, with only plumbing between
    wrapped: Wrapped | None = None


_NOTHING = _Below()


class Layers:
    """Remembers the calls that were counted. A span of ours keeps its call; among others, the first to end does."""

    def __init__(self, notes: TraceNotes, traced: Container[str] = (), limit: int = LIMIT) -> None:
        self._notes, self._traced = notes, traced
        self._below: Recent[tuple[int, int], _Below] = Recent(limit)
        self._ended: Recent[tuple[int, int], Wrapped] = Recent(limit)  # others' model spans that ended with none below
        self._by_id: Recent[int, _Seen] = Recent(limit)

    def note(self, record: SpanRecord, kind: SpanType) -> None:
        """Remember a span that counts, and what lies under it, for the layers that end after it."""
        call, wrapped = self._below.pop((record.trace_id, record.span_id), _NOTHING)
        if kind in T.COUNTED:
            call = _seen(record, kind)
            if (key := _identity(record, kind)) is not None:
                self._by_id.put(key, call)
            if kind == "llm_call":
                wrapped = _sum(wrapped, Wrapped.of_call(record.attributes))
            elif wrapped is not None:
                wrapped = wrapped.behind_a_tool()
        elif kind != "custom":
            call = None
        self._hand_up(record, call, wrapped)

    def is_copy(self, record: SpanRecord, kind: SpanType) -> bool:
        """Whether another layer counts this call. If not, this span does."""
        below = self._below.get((record.trace_id, record.span_id), _NOTHING)
        copy = self._in_rival_tree(record, kind) or (
            kind in T.COUNTED and (self._counted_above(record, kind) or self._counted_below(record, kind, below))
        )
        if kind == "llm_call" and below.wrapped is None and A.INPUT_TOKENS in record.attributes:
            outer = self._ended.get((record.trace_id, record.parent_id))  # a wrapper may end before its stream
            copy |= outer is not None and outer.is_repeated_by(record.attributes)
            self._ended.put((record.trace_id, record.span_id), Wrapped.of_call(record.attributes))
        if copy and kind == "llm_call" and below.wrapped is None:  # the next layer out repeats that call too
            self._hand_up(record, None, Wrapped.of_call(record.attributes))
        self.note(record, "custom" if copy else kind)
        return copy

    def _hand_up(self, record: SpanRecord, call: _Seen | None, wrapped: Wrapped | None) -> None:
        if record.parent_id and (call or wrapped):
            key = record.trace_id, record.parent_id
            earlier = self._below.get(key, _NOTHING)
            self._below.put(key, _Below(call or earlier.call, _sum(earlier.wrapped, wrapped)))

    def _in_rival_tree(self, record: SpanRecord, kind: SpanType) -> bool:
        library = T.RIVAL_SCOPES.get(record.scope.name)
        return library in self._traced and not (kind == "llm_call" and library in T.WITHOUT_MODEL_SPANS)

    def _counted_above(self, record: SpanRecord, kind: SpanType) -> bool:
        if kind == "tool_call" and f"{COUNTED_MARK}{record.parent_id:016x}" in record.trace_state:
            return True
        above = self._notes.ancestry.get(record.span_id)
        return above is not None and above.inside is not None and above.inside.includes(_work(kind, record.attributes))

    def _counted_below(self, record: SpanRecord, kind: SpanType, below: _Below) -> bool:
        work, scope, _, _ = _seen(record, kind)
        inner, wrapped = below
        if kind == "llm_call" and wrapped is not None:
            if wrapped.is_repeated_by(record.attributes):
                return True
            if wrapped.is_measured_only_by(record.attributes) and (inner is None or inner.scope != _OURS):
                return False
        if inner is not None and inner.work.kind == kind:
            if inner.scope != scope and work.includes(inner.work):
                return True
        elif kind != "tool_call" and self._notes.covered.get(record.span_id) == kind:
            return True  # ours is still open: a stream, or a retrieval that waits for the answer
        # Caches and test servers repeat ids, so the two must also overlap in time.
        twin = None if (key := _identity(record, kind)) is None else self._by_id.get(key)
        return (
            twin is not None
            and twin.scope != scope
            and twin.start_ns <= record.end_ns
            and record.start_ns <= twin.end_ns
        )


def copies(records: Sequence[SpanRecord]) -> set[int]:
    """The ids of the copies among one trace's classified spans, whatever their order and their clocks."""
    if all(record.scope.name == "spanloom" for record in records):
        return set()
    layers, found = Layers(TraceNotes(), limit=len(records)), set()
    for record, outer in reversed(_parents_first(records)):
        kind = record.attributes.get(A.SPAN_TYPE, "custom")
        if record.scope.name == "spanloom":
            layers.note(record, kind)
        elif _is_counted_by(outer, record, kind) or layers.is_copy(record, kind):
            found.add(record.span_id)
    return found


def _parents_first(records: Sequence[SpanRecord]) -> list[tuple[SpanRecord, SpanRecord | None]]:
    """Each span with the call of ours that it is within. Of siblings, the last to end comes first."""
    known, children = {record.span_id for record in records}, defaultdict(list)
    for record in sorted(records, key=lambda record: (record.end_ns, record.span_id)):
        children[record.parent_id if record.parent_id in known else None].append(record)
    stack: list[tuple[SpanRecord, SpanRecord | None]] = [(record, None) for record in children.pop(None, ())]
    ordered = []
    while stack:
        record, outer = stack.pop()
        ordered.append((record, outer))
        if (kind := record.attributes.get(A.SPAN_TYPE, "custom")) != "custom":
            outer = (
                record if record.scope.name == "spanloom" else outer if _is_counted_by(outer, record, kind) else None
            )
        stack += [(child, outer) for child in children.pop(record.span_id, ())]
    return ordered


def _is_counted_by(ours: SpanRecord | None, record: SpanRecord, kind: SpanType) -> bool:
    """Whether our span stands for one within it that another process made, such as a gateway or a tool's server."""
    if ours is None or kind not in T.COUNTED or (kind == "llm_call" and A.INPUT_TOKENS not in ours.attributes):
        return False
    return _work(ours.attributes[A.SPAN_TYPE], ours.attributes) == _work(kind, record.attributes)


def _sum(earlier: Wrapped | None, later: Wrapped | None) -> Wrapped | None:
    return earlier.plus(later) if earlier and later else earlier or later


def _seen(record: SpanRecord, kind: SpanType) -> _Seen:
    return _Seen(_work(kind, record.attributes), hash(record.scope.name), record.start_ns, record.end_ns)


def _work(kind: SpanType, attributes: Mapping[str, Any]) -> Work:
    return work_of(kind, attributes.get(A.OPERATION), str(attributes.get(A.TOOL_NAME))[-_LONGEST_NAME:])


def _identity(record: SpanRecord, kind: SpanType) -> int | None:
    attributes = record.attributes
    if kind == "llm_call" and attributes.get(A.RESPONSE_ID):
        return hash(str(attributes[A.RESPONSE_ID]))
    if kind == "tool_call" and attributes.get(A.TOOL_CALL_ID):
        return hash((record.trace_id, str(attributes[A.TOOL_CALL_ID]), str(attributes.get(A.TOOL_NAME))))
    return None


def demote(record: SpanRecord) -> None:
    """Leave a span that only holds its place in the tree."""
    attributes = record.attributes
    for name in T.COUNTED_BY:
        attributes.pop(name, None)
    remove_usage(attributes)
    attributes[A.SPAN_TYPE], attributes[A.DUPLICATE] = "custom", True
    record.content.clear()
