"""Converts between the SDK's finished spans and our records."""

from collections.abc import Mapping
from functools import lru_cache
from traceback import format_exception
from typing import Any

from opentelemetry import trace
from opentelemetry.attributes import BoundedAttributes
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import Event as SdkEvent
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.util import BoundedList
from opentelemetry.sdk.util.instrumentation import InstrumentationScope

from spanloom.core.bounded import Recent, weigh
from spanloom.processors.engine import otel
from spanloom.processors.engine.sampling import DROPPED
from spanloom.semconv import attributes as A
from spanloom.semconv.record import ERROR, Event, Link, Scope, ScopeAttributes, SpanRecord
from spanloom.version import __version__

# A Collector tells by this that a process has a gate, and so neither counts its calls again nor strips its snapshots.
DISTRO = {"telemetry.distro.name": "spanloom", "telemetry.distro.version": __version__}
# Each side of a conversion is kept, so that its id cannot be reused.
_converted: Recent[int, tuple[Any, Any]] = Recent(64)


def resource_attributes(resource: Resource) -> Mapping[str, Any]:
    """The same mapping each time for the same resource, so that later stages can cache by identity."""
    known = _converted.get(id(resource)) or _converted.put(id(resource), (resource, {**resource.attributes, **DISTRO}))
    attributes: Mapping[str, Any] = known[1]
    return attributes


def exception_attributes(error: BaseException) -> dict[str, Any]:
    """As the SDK describes an exception."""
    kind = type(error)
    return {
        A.EXCEPTION_TYPE: f"{kind.__module__}.{kind.__qualname__}".removeprefix("builtins."),
        A.EXCEPTION_MESSAGE: str(error),
        A.EXCEPTION_STACKTRACE: "".join(format_exception(error)),
    }


def link_to(context: trace.SpanContext, attributes: dict[str, Any], dropped: int = 0) -> Link:
    state, flags = _header(context), int(context.trace_flags)
    return Link(context.trace_id, context.span_id, attributes, state, flags, context.is_remote, dropped)


def _header(context: trace.SpanContext) -> str:
    return context.trace_state.to_header() if context.trace_state else ""


def weigh_span(span: ReadableSpan) -> int:
    parts: tuple[Any, ...] = *span.events, *span.links
    return weigh(span.attributes) + sum([256 + weigh(part.attributes) for part in parts])


def from_readable(span: ReadableSpan) -> SpanRecord:
    context, parent, scope = span.context, span.parent, span.instrumentation_scope
    attributes = dict(span.attributes or {})
    for name, id_ in (otel.note_on(span) or {}).items():
        attributes.setdefault(name, id_)
    return SpanRecord(
        context.trace_id,
        context.span_id,
        parent.span_id if parent else 0,
        str(span.name),
        span.start_time or 0,
        span.end_time or 0,
        attributes,
        resource_attributes(span.resource),
        _from_scope(scope) if scope else Scope(""),
        kind=span.kind.value + 1,
        events=tuple(
            [Event(it.name, it.timestamp, dict(it.attributes or {}), it.dropped_attributes) for it in span.events]
        ),
        links=tuple([link_to(to.context, dict(to.attributes or {}), to.dropped_attributes) for to in span.links]),
        status_code=span.status.status_code.value,
        status_message=span.status.description or "",
        flags=int(context.trace_flags),
        trace_state=_header(context),
        remote_parent=bool(parent and parent.is_remote),
        dropped=(span.dropped_attributes, span.dropped_events, span.dropped_links),
        recorded=not attributes.pop(DROPPED, False),
        resource_schema_url=span.resource.schema_url,
        unread=otel.unread_fields(span),
    )


def _from_scope(scope: InstrumentationScope) -> Scope:
    attributes = ScopeAttributes(scope.attributes) if scope.attributes else None
    return Scope(scope.name, scope.version or "", scope.schema_url or "", attributes)


def to_readable(record: SpanRecord) -> ReadableSpan:
    own = _context(record.trace_id, record.span_id, False, record.flags, record.trace_state)
    parent = trace.SpanContext(
        record.trace_id, record.parent_id, record.remote_parent, own.trace_flags, own.trace_state
    )
    events = BoundedList.from_seq(
        None, [SdkEvent(it.name, _bounded(it.attributes, it.dropped), it.time_ns) for it in record.events]
    )
    links = BoundedList.from_seq(None, [_to_link(link) for link in record.links])
    _, events.dropped, links.dropped = record.dropped
    description = record.status_message if record.status_code == ERROR else None
    key = id(record.resource)
    if (resource := _converted.get(key)) is None:
        resource = _converted.put(key, (record.resource, Resource(record.resource, record.resource_schema_url)))
    return ReadableSpan(
        name=record.name,
        context=own,
        parent=parent if record.parent_id else None,
        resource=resource[1],
        attributes=_bounded(record.attributes, record.dropped[0]),
        events=events,
        links=links,
        kind=trace.SpanKind(max(record.kind - 1, 0)),
        status=trace.Status(trace.StatusCode(record.status_code), description or None),
        start_time=record.start_ns,
        end_time=record.end_ns or None,
        instrumentation_scope=_to_scope(record.scope),
        **record.unread or {},
    )


def _bounded(attributes: Mapping[str, Any], dropped: int) -> BoundedAttributes:
    bounded = BoundedAttributes(attributes=attributes, immutable=False)  # some processors write to an ended span
    bounded.dropped = dropped
    return bounded


def _context(trace_id: int, span_id: int, remote: bool, flags: int, header: str) -> trace.SpanContext:
    state = trace.TraceState.from_header([header]) if header else None
    return trace.SpanContext(trace_id, span_id, remote, trace.TraceFlags(flags & 0xFF), state)


def _to_link(to: Link) -> trace.Link:
    context = _context(to.trace_id, to.span_id, to.remote, to.flags, to.trace_state)
    return trace.Link(context, _bounded(to.attributes, to.dropped))


@lru_cache(maxsize=256)
def _to_scope(scope: Scope) -> InstrumentationScope:
    return InstrumentationScope(*scope)
