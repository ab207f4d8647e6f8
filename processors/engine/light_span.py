"""A span of ours while it is open. It does the least that the API allows; the gate does the rest later, in batches."""

from collections.abc import Mapping
from time import time_ns
from traceback import format_exception
from typing import Any

from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace import Span, SpanContext, SpanKind, Status, StatusCode, TraceFlags, TraceState

from spanloom.core.guard import lost
from spanloom.core.recorder import Ids
from spanloom.semconv import attributes as A
from spanloom.semconv.operation import Operation, encode
from spanloom.semconv.record import CLIENT, ERROR, INTERNAL, Event, Link, Scope, SpanRecord
from spanloom.version import __version__

SCOPE = Scope("spanloom", __version__)
SAMPLED = 1  # a W3C trace flag
_MAX_ITEMS = 128  # attributes, events or links that the application adds
_NO_STATE = TraceState()


class LightSpan(Span):
    """What `trace.get_current_span()` gives inside an operation. Only the driver ends it."""

    parent_id = 0
    remote_parent = False
    trace_state = _NO_STATE
    end_ns = 0
    has_content = False
    is_parent = False
    events: tuple[Event, ...] = ()
    links: tuple[Link, ...] = ()
    instrumentation_scope = InstrumentationScope(SCOPE.name, SCOPE.version)
    resource = Resource.get_empty()
    _added: dict[str, Any] | None = None
    _context: SpanContext | None = None

    def __init__(self, op: Operation, ids: Ids, trace_id: int, span_id: int, flags: int, start_ns: int) -> None:
        self.op = op
        self.ids = ids
        self.trace_id = trace_id
        self.span_id = span_id
        self.flags = flags
        self.start_time = start_ns

    def to_record(self, resource: Mapping[str, Any]) -> SpanRecord:
        op = self.op
        attributes, content = encode(op)
        if self.ids:
            attributes.update(self.ids)
        if self._added:
            for key, value in self._added.items():
                (content if key in A.CONTENT else attributes).setdefault(key, value)
        record = SpanRecord(
            self.trace_id,
            self.span_id,
            self.parent_id,
            op.name,
            self.start_time,
            self.end_ns,
            attributes,
            resource,
            SCOPE,
            CLIENT if op.client else INTERNAL,
            content,
            self.events,
            self.links,
            ERROR if op.status == "failed" else 0,
            "",
            self.flags,
            "" if self.trace_state is _NO_STATE else self.trace_state.to_header(),
            self.remote_parent,
            True,
        )
        # Other records link to this span; it must not keep their private text alive.
        self.op, self._added = _ENDED, None
        return record

    def move_under(self, parent: "LightSpan") -> None:
        """It can change its trace only while no other span has taken that trace's id from it."""
        if self.trace_id != parent.trace_id:
            if self.is_parent:
                return
            self.trace_id, self.flags, self._context = parent.trace_id, parent.flags, None
        self.parent_id, self.remote_parent = parent.span_id, False

    def get_span_context(self) -> SpanContext:
        if self._context is None:
            self._context = SpanContext(self.trace_id, self.span_id, False, TraceFlags(self.flags), self.trace_state)
        return self._context

    def is_recording(self) -> bool:
        return not self.end_ns

    def set_attribute(self, key: str, value: Any) -> None:
        if self.end_ns:
            return
        if self._added is None:
            self._added = {}
        if key in self._added or len(self._added) < _MAX_ITEMS:
            self._added[str(key)] = _copy(value)
        else:
            lost("attribute", "too many on a span")

    def set_attributes(self, attributes: Mapping[str, Any]) -> None:
        for key, value in attributes.items():
            self.set_attribute(key, value)

    def add_event(self, name: str, attributes: Any = None, timestamp: int | None = None) -> None:
        if len(self.events) >= _MAX_ITEMS:
            lost("event", "too many on a span")
        elif not self.end_ns:
            self.events += (Event(str(name), timestamp or time_ns(), _copy(attributes or {})),)

    def add_link(self, context: SpanContext, attributes: Any = None) -> None:
        if len(self.links) >= _MAX_ITEMS:
            lost("link", "too many on a span")
        elif not self.end_ns and context.is_valid:
            self.links += (Link(context.trace_id, context.span_id, _copy(attributes or {})),)

    def update_name(self, name: str) -> None:
        if not self.end_ns:
            self.op.name = str(name)

    def set_status(self, status: Status | StatusCode, description: str | None = None) -> None:
        if isinstance(status, Status):
            description, status = status.description, status.status_code
        if status is StatusCode.ERROR and not self.end_ns:
            self.op.status, self.op.error_message = "failed", description

    def record_exception(
        self, exception: BaseException, attributes: Any = None, timestamp: int | None = None, escaped: bool = False
    ) -> None:
        details = {
            A.EXCEPTION_TYPE: type(exception).__qualname__,
            A.EXCEPTION_MESSAGE: str(exception),
            A.EXCEPTION_STACKTRACE: "".join(format_exception(exception)),
        }
        self.add_event(A.EXCEPTION_EVENT, {**details, **(attributes or {})}, timestamp)

    def end(self, end_time: int | None = None) -> None:
        """The operation is not over because the application says so."""

    # What span processors and logging integrations commonly read from the SDK's spans.

    @property
    def name(self) -> str:
        return self.op.name

    @property
    def context(self) -> SpanContext:
        return self.get_span_context()

    @property
    def parent(self) -> SpanContext | None:
        flags = TraceFlags(self.flags)
        return SpanContext(self.trace_id, self.parent_id, self.remote_parent, flags) if self.parent_id else None

    @property
    def kind(self) -> SpanKind:
        return SpanKind.CLIENT if self.op.client else SpanKind.INTERNAL

    @property
    def attributes(self) -> Mapping[str, Any]:
        return {**(self._added or {}), **encode(self.op)[0]}


_ENDED = Operation(type="custom", name="ended")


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
