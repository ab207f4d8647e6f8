"""OTLP protobuf to records."""

from collections.abc import Iterable
from typing import Any

from google.protobuf.message import DecodeError
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, KeyValue
from opentelemetry.proto.trace.v1.trace_pb2 import ScopeSpans, Span, TracesData

from spanloom.semconv import attributes as A
from spanloom.semconv.record import Event, Link, Scope, ScopeAttributes, SpanRecord
from spanloom.workbench.intake.decoded import (
    MAX_DEPTH,
    REMOTE_FLAG,
    BadField,
    Decoded,
    nanoseconds,
    place_of,
    shared,
    too_deep,
)
from spanloom.workbench.intake.limits import NotProtobuf

# One object for each known name: every later look-up of it then compares addresses, and no text.
_shared_name = {name: name for name in A.REGISTRY}.get


def decode_protobuf(body: bytes) -> Decoded:
    """An export request, which on the wire is the same as `TracesData`."""
    try:
        request = TracesData.FromString(body)
    except DecodeError:
        raise NotProtobuf from None
    decoded = Decoded(limited=True)
    decoded.reserve(len(request.resource_spans))
    for of_resource in request.resource_spans:
        decoded.reserve(len(scopes := of_resource.scope_spans))
        decoded.reserve(spans := sum(len(of_scope.spans) for of_scope in scopes))
        with decoded.under("resource", spans):
            resource = shared("resource", _attributes(of_resource.resource.attributes))
            schema_url = shared("schemaUrl", of_resource.schema_url)
            for of_scope in scopes:
                with decoded.under("scope", len(of_scope.spans)):
                    _decode_scope(of_scope, resource, schema_url, decoded)
    return decoded


def _decode_scope(of_scope: ScopeSpans, resource: dict[str, Any], schema_url: str, decoded: Decoded) -> None:
    named = of_scope.scope
    attributes = ScopeAttributes(_attributes(named.attributes)) or None
    scope = shared("scope", Scope(named.name, named.version, of_scope.schema_url, attributes))
    for span in of_scope.spans:
        try:
            record = _record(span, resource, scope, schema_url)
            if parts := len(span.events) + len(span.links):
                decoded.reserve(parts)
                record.events, record.links = tuple(map(_event, span.events)), tuple(map(_link, span.links))
            decoded.take(record)
        except BadField as error:
            decoded.refused.note(error, place_of(span.trace_id.hex(), span.span_id.hex()))


def _record(span: Span, resource: dict[str, Any], scope: Scope, schema_url: str) -> SpanRecord:
    status = span.status
    return SpanRecord(
        trace_id=_id("traceId", span.trace_id, 16),
        span_id=_id("spanId", span.span_id, 8),
        parent_id=_id("parentSpanId", span.parent_span_id, 8),
        name=span.name,
        start_ns=nanoseconds("startTimeUnixNano", span.start_time_unix_nano),
        end_ns=nanoseconds("endTimeUnixNano", span.end_time_unix_nano),
        attributes=_attributes(span.attributes),
        resource=resource,
        scope=scope,
        kind=span.kind,
        status_code=status.code,
        status_message=status.message,
        flags=span.flags,
        trace_state=span.trace_state,
        dropped=(span.dropped_attributes_count, span.dropped_events_count, span.dropped_links_count),
        resource_schema_url=schema_url,
    )


def _event(event: Span.Event) -> Event:
    time_ns = event.time_unix_nano and nanoseconds("events.timeUnixNano", event.time_unix_nano)
    return Event(event.name, time_ns, _attributes(event.attributes), event.dropped_attributes_count)


def _link(link: Span.Link) -> Link:
    return Link(
        _id("links.traceId", link.trace_id, 16),
        _id("links.spanId", link.span_id, 8),
        _attributes(link.attributes),
        link.trace_state,
        link.flags & 0xFF,
        bool(link.flags & REMOTE_FLAG),
        link.dropped_attributes_count,
    )


def _id(name: str, data: bytes, size: int) -> int:
    if len(data) not in (0, size):
        raise BadField(name, f"is not {size} bytes long", f"{len(data)} bytes")
    return int.from_bytes(data)


def _attributes(pairs: Iterable[KeyValue], depth: int = 0) -> dict[str, Any]:
    return {
        _shared_name(key := pair.key, key): (value := pair.value).string_value or _value(value, depth) for pair in pairs
    }


def _value(value: AnyValue, depth: int) -> Any:
    kind = value.WhichOneof("value")
    if kind not in ("array_value", "kvlist_value"):
        return getattr(value, kind) if kind else None
    if depth >= MAX_DEPTH:
        raise too_deep()
    if kind == "kvlist_value":
        return _attributes(value.kvlist_value.values, depth + 1)
    return tuple([_value(item, depth + 1) for item in value.array_value.values])
