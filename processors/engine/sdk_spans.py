"""Converts between the SDK's finished spans and our records."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from opentelemetry import trace
from opentelemetry.attributes import BoundedAttributes
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import Event as SdkEvent
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.util import BoundedList
from opentelemetry.sdk.util.instrumentation import InstrumentationScope

from spanloom.core.bounded import Recent
from spanloom.semconv.record import ERROR, Event, Link, Scope, SpanRecord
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


def from_readable(span: ReadableSpan) -> SpanRecord:
    context, parent, scope = span.context, span.parent, span.instrumentation_scope
    return SpanRecord(
        context.trace_id,
        context.span_id,
        parent.span_id if parent else 0,
        str(span.name),
        span.start_time or 0,
        span.end_time or 0,
        dict(span.attributes or {}),
        resource_attributes(span.resource),
        Scope(scope.name, scope.version or "", scope.schema_url or "") if scope else Scope(""),
        kind=span.kind.value + 1,
        events=tuple([Event(each.name, each.timestamp, dict(each.attributes or {})) for each in span.events]),
        links=tuple([Link(to.context.trace_id, to.context.span_id, dict(to.attributes or {})) for to in span.links]),
        status_code=span.status.status_code.value,
        status_message=span.status.description or "",
        flags=int(context.trace_flags),
        trace_state=context.trace_state.to_header() if context.trace_state else "",
        remote_parent=bool(parent and parent.is_remote),
        dropped=(span.dropped_attributes, span.dropped_events, span.dropped_links),
    )


def to_readable(record: SpanRecord) -> ReadableSpan:
    flags = trace.TraceFlags(record.flags & 0xFF)
    state = trace.TraceState.from_header([record.trace_state]) if record.trace_state else None
    parent = trace.SpanContext(record.trace_id, record.parent_id, record.remote_parent, flags, state)
    attributes = BoundedAttributes(attributes=record.attributes)
    events = BoundedList.from_seq(None, [SdkEvent(name, details, time) for name, time, details in record.events])
    links = BoundedList.from_seq(
        None, [trace.Link(trace.SpanContext(to.trace_id, to.span_id, False), to.attributes) for to in record.links]
    )
    attributes.dropped, events.dropped, links.dropped = record.dropped
    description = record.status_message if record.status_code == ERROR else None
    key = id(record.resource)
    resource = _converted.get(key) or _converted.put(key, (record.resource, Resource(record.resource)))
    return ReadableSpan(
        name=record.name,
        context=trace.SpanContext(record.trace_id, record.span_id, False, flags, state),
        parent=parent if record.parent_id else None,
        resource=resource[1],
        attributes=attributes,
        events=events,
        links=links,
        kind=trace.SpanKind(max(record.kind - 1, 0)),
        status=trace.Status(trace.StatusCode(record.status_code), description or None),
        start_time=record.start_ns,
        end_time=record.end_ns,
        instrumentation_scope=_scope(record.scope),
    )


@lru_cache(maxsize=256)
def _scope(scope: Scope) -> InstrumentationScope:
    return InstrumentationScope(*scope)
