"""OTLP protobuf to records, and the checks that every span must pass."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from google.protobuf.message import DecodeError
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, KeyValue
from opentelemetry.proto.trace.v1.trace_pb2 import Span, TracesData

from spanloom.core.errors import UserError
from spanloom.semconv.record import Event, Link, Scope, SpanRecord

MAX_DEPTH = 24
TOO_DEEP = f"with an attribute nested deeper than {MAX_DEPTH}"
BAD_ID = "without a valid trace or span id"
_REMOTE_PARENT = 0x200


class BadSpan(Exception):
    """Completes "3 spans ...". It never quotes the span."""


@dataclass
class Decoded:
    records: list[SpanRecord] = field(default_factory=list)
    refused: Counter[str] = field(default_factory=Counter)

    def take(self, record: SpanRecord) -> None:
        """Keep a record whose `flags` are still OTLP's."""
        if not (record.trace_id and record.span_id):
            raise BadSpan(BAD_ID)
        record.remote_parent = bool(record.flags & _REMOTE_PARENT)
        record.flags = record.flags & 0xFF | 1  # it was exported, whether or not the sender set the bit
        self.records.append(record)


def decode_protobuf(body: bytes) -> Decoded:
    """An export request, which on the wire is the same as `TracesData`."""
    try:
        request = TracesData.FromString(body)
    except DecodeError:
        raise UserError("the body is not OTLP protobuf, or is cut short or nested too deeply") from None
    decoded = Decoded()
    for of_resource in request.resource_spans:
        try:
            resource = _attributes(of_resource.resource.attributes)
        except BadSpan as error:
            raise UserError(f"there is a resource {error}") from None
        for of_scope in of_resource.scope_spans:
            scope = Scope(of_scope.scope.name, of_scope.scope.version, of_scope.schema_url)
            for span in of_scope.spans:
                try:
                    decoded.take(_record(span, resource, scope))
                except BadSpan as error:
                    decoded.refused[str(error)] += 1
    return decoded


def _record(span: Span, resource: dict[str, Any], scope: Scope) -> SpanRecord:
    return SpanRecord(
        trace_id=_id(span.trace_id, 16),
        span_id=_id(span.span_id, 8),
        parent_id=_id(span.parent_span_id, 8),
        name=span.name,
        start_ns=span.start_time_unix_nano,
        end_ns=span.end_time_unix_nano,
        attributes=_attributes(span.attributes),
        resource=resource,
        scope=scope,
        kind=span.kind,
        events=tuple([Event(e.name, e.time_unix_nano, _attributes(e.attributes)) for e in span.events]),
        links=tuple([Link(_id(to.trace_id, 16), _id(to.span_id, 8), _attributes(to.attributes)) for to in span.links]),
        status_code=span.status.code,
        status_message=span.status.message,
        flags=span.flags,
        trace_state=span.trace_state,
        dropped=(span.dropped_attributes_count, span.dropped_events_count, span.dropped_links_count),
    )


def _id(data: bytes, size: int) -> int:
    if len(data) not in (0, size):
        raise BadSpan(BAD_ID)
    return int.from_bytes(data)


def _attributes(pairs: Iterable[KeyValue], depth: int = 0) -> dict[str, Any]:
    return {pair.key: (value := pair.value).string_value or _value(value, depth) for pair in pairs}


def _value(value: AnyValue, depth: int) -> Any:
    kind = value.WhichOneof("value")
    if kind not in ("array_value", "kvlist_value"):
        return getattr(value, kind) if kind else None
    if depth >= MAX_DEPTH:
        raise BadSpan(TOO_DEEP)
    if kind == "kvlist_value":
        return _attributes(value.kvlist_value.values, depth + 1)
    return tuple([_value(item, depth + 1) for item in value.array_value.values])
