"""A span of ours while it is open. It does the least that the API allows; the gate does the rest later, in batches."""

import sys
from collections.abc import Mapping
from time import time_ns
from typing import Any

from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan, SpanLimits
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace import Span, SpanContext, Status, StatusCode, TraceFlags, TraceState

from spanloom.core.bounded import weigh
from spanloom.core.guard import contained, lost
from spanloom.core.recorder import Ids
from spanloom.processors.classify import authors, labels
from spanloom.processors.classify.tables import WITHHELD_NAME
from spanloom.processors.engine.sdk_spans import exception_attributes, link_to, resource_attributes, to_readable
from spanloom.semconv import attributes as A
from spanloom.semconv.operation import Operation, encode
from spanloom.semconv.record import CLIENT, ERROR, INTERNAL, Author, Event, Link, Scope, SpanRecord
from spanloom.version import __version__

SCOPE = Scope("spanloom", __version__)
SAMPLED = 1  # a W3C trace flag
_NO_STATE = TraceState()


def _as_sdk(name: str) -> Any:
    return property(lambda span: getattr(to_readable(span.to_record(span.source)), name))


class LightSpan(Span, ReadableSpan):
    """What `trace.get_current_span()` gives inside an operation. Only the driver ends it."""

    parent_id = 0
    remote_parent = False
    trace_state = _NO_STATE
    start_time = end_ns = 0
    has_content = is_parent = announced = is_ending = False
    recorded = True
    added_bytes = 0
    source = Resource.get_empty()
    limits: SpanLimits
    _added: dict[str, Any] | None = None
    _added_events: tuple[Event, ...] = ()
    _added_links: tuple[Link, ...] = ()
    _library_keys: frozenset[str] = frozenset()
    _author: Author | None = None
    _dropped = (0, 0, 0)
    _span_context: SpanContext | None = None

    def __init__(self, op: Operation, ids: Ids, trace_id: int, span_id: int, flags: int, start_ns: int) -> None:
        self.op = op
        self.ids = ids
        self.trace_id = trace_id
        self.span_id = span_id
        self.flags = flags
        self.start_time = start_ns

    def to_record(self, resource: Resource) -> SpanRecord:
        op = self.op
        attributes, content = encode(op)
        if self.ids:
            attributes.update(self.ids)
        if self._added:
            for key, value in self._added.items():
                (content if key in A.CONTENT else attributes).setdefault(key, value)
        return SpanRecord(
            self.trace_id,
            self.span_id,
            self.parent_id,
            op.name,
            self.start_time,
            self.end_ns,
            attributes,
            resource_attributes(resource),
            SCOPE,
            CLIENT if op.client else INTERNAL,
            content,
            self._added_events,
            self._added_links,
            ERROR if op.status == "failed" else 0,
            "",
            self.flags,
            "" if self.trace_state is _NO_STATE else self.trace_state.to_header(),
            self.remote_parent,
            True,
            self._dropped,
            self.recorded,
            resource.schema_url,
        )

    def hand_in(self, resource: Resource) -> SpanRecord:
        """The ended span's record. Other records link to the span, so it must not keep private text alive."""
        record = self.to_record(resource)
        record.request, record.inferred_session = self.op.request, self.op.inferred_session
        if record.content and not self.has_content:
            record.unsent_error = record.content.pop(A.EXCEPTION_MESSAGE, None)
        if self._author or self._library_keys:
            record.author, record.library_keys = self._author, self._library_keys
        self.op = Operation(type=self.op.type, name=self.op.name, status=self.op.status) if self.announced else _ENDED
        self._added = None
        if self._added_events:
            self._added_events = ()
        return record

    def move_under(self, parent: "LightSpan") -> None:
        """It can change its trace only while no other span has taken that trace's id from it."""
        if self.trace_id != parent.trace_id:
            if self.is_parent:
                return
            self.trace_id, self.flags, self._span_context = parent.trace_id, parent.flags, None
            self.recorded = parent.recorded
        self.parent_id, self.remote_parent = parent.span_id, False

    def get_span_context(self) -> SpanContext:
        if (context := self._span_context) is None:
            flags = TraceFlags(self.flags)
            context = self._span_context = SpanContext(self.trace_id, self.span_id, False, flags, self.trace_state)
        return context

    def is_recording(self) -> bool:
        return not self.end_ns or self.is_ending

    def set_attribute(self, key: str, value: Any) -> None:
        if not self.is_recording():
            return
        if self._added is None:
            self._added = {}
        if key in self._added or (limit := self.limits.max_span_attributes) is None or len(self._added) < limit:
            self._added[str(key)] = self._kept(value)
            if _is_library_calling():
                self._library_keys |= {str(key)}
        else:
            self._drop(0, "attribute")

    def set_attributes(self, attributes: Mapping[str, Any]) -> None:
        for key, value in attributes.items():
            self.set_attribute(key, value)

    def add_event(self, name: str, attributes: Any = None, timestamp: int | None = None) -> None:
        if self.is_recording():
            self._added_events += (Event(str(name), timestamp or time_ns(), self._kept(attributes or {})),)
            self._note_author()
            if (limit := self.limits.max_events) is not None and len(self._added_events) > limit:
                self._added_events = self._added_events[1:]
                self._drop(1, "event")

    def add_link(self, context: SpanContext, attributes: Any = None) -> None:
        if self.is_recording() and context.is_valid:
            self._added_links += (link_to(context, self._kept(attributes or {})),)
            self._note_author()
            if (limit := self.limits.max_links) is not None and len(self._added_links) > limit:
                self._added_links = self._added_links[1:]
                self._drop(2, "link")

    def _note_author(self) -> None:
        if _is_library_calling():
            self._author = "ai library"

    def _kept(self, value: Any) -> Any:
        value = _copy(value)
        self.added_bytes += weigh(value)
        return value

    def _drop(self, place: int, thing: str) -> None:
        attributes, events, links = (count + (index == place) for index, count in enumerate(self._dropped))
        self._dropped = attributes, events, links
        lost(thing, "too many on a span")

    def update_name(self, name: str) -> None:
        if _is_library_calling() and not labels.is_plain_name(str(name), labels.Writer.LIBRARY):
            self.set_attribute(WITHHELD_NAME, str(name))
        elif self.is_recording():
            self.op.name = str(name)

    def set_status(self, status: Status | StatusCode, description: str | None = None) -> None:
        if isinstance(status, Status):
            description, status = status.description, status.status_code
        if status is StatusCode.ERROR and self.is_recording():
            self.op.status, self.op.error_message = "failed", description

    def record_exception(
        self, exception: BaseException, attributes: Any = None, timestamp: int | None = None, escaped: bool = False
    ) -> None:
        self.add_event(A.EXCEPTION_EVENT, {**exception_attributes(exception), **(attributes or {})}, timestamp)

    def end(self, end_time: int | None = None) -> None:
        """The operation is not over because the application says so."""

    # What span processors and logging integrations read from the SDK's spans.

    @property
    def name(self) -> str:
        return self.op.name

    @property
    def context(self) -> SpanContext:
        return self.get_span_context()

    @property
    def attributes(self) -> Mapping[str, Any]:
        return {**(self._added or {}), **encode(self.op)[0], **self.ids}

    instrumentation_scope = InstrumentationScope(SCOPE.name, SCOPE.version)
    parent, kind, status, end_time, resource = map(_as_sdk, ("parent", "kind", "status", "end_time", "resource"))
    events, links, to_json, instrumentation_info = map(_as_sdk, ("events", "links", "to_json", "instrumentation_info"))
    dropped_attributes, dropped_events, dropped_links = (
        _as_sdk(f"dropped_{things}") for things in ("attributes", "events", "links")
    )


_ENDED = Operation(type="custom", name="ended")


def _is_library_calling() -> bool:
    """Whether an AI library is writing to what it takes for its own current span."""
    with contained:
        frame = sys._getframe(1)
        while frame.f_back is not None and frame.f_globals is globals():
            frame = frame.f_back
        is_ours = str(frame.f_globals.get("__name__")).startswith("spanloom.")
        return not is_ours and authors.of_file(frame.f_code.co_filename) == "ai library"
    return True


def _copy(value: Any, depth: int = 0) -> Any:
    """An attribute value that the application can no longer change."""
    if value is None or type(value) in (str, int, float, bool, bytes):
        return value
    if isinstance(value, Mapping) and depth < 16:
        return {str(key): _copy(item, depth + 1) for key, item in value.items()}
    if isinstance(value, list | tuple) and depth < 16:
        return tuple([_copy(item, depth + 1) for item in value])
    if isinstance(value, str):
        return str.__str__(value)
    return int(value) if isinstance(value, int) else float(value) if isinstance(value, float) else type(value).__name__
