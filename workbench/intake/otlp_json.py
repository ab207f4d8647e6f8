"""OTLP JSON to records. It also reads what plain protobuf libraries write: base64 ids, enum names and snake_case."""

from collections.abc import Iterator
from typing import Any

from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status

from spanloom.core.errors import UserError
from spanloom.semconv.record import Event, Link, Scope, ScopeAttributes, SpanRecord
from spanloom.workbench.intake import jaeger_json
from spanloom.workbench.intake.decoded import REMOTE_FLAG, BadField, Decoded, place_of, shared
from spanloom.workbench.intake.json_fields import (
    Json,
    attributes,
    child,
    children,
    choice,
    count,
    identifier,
    number,
    text,
    time,
    within,
)

_OTHER_SIGNALS = {"resourceMetrics", "resourceLogs", "resource_metrics", "resource_logs"}


def decode_request(request: Json) -> Decoded:
    """An export request, within the limits of one."""
    return _decode(_resources(request), Decoded(limited=True))


def decode_json(document: Any) -> Decoded:
    """A request or a list of them, also as Jaeger (`result`) or Tempo (`trace`, `batches`) wraps one."""
    decoded = Decoded()
    for request in document if isinstance(document, list) else [document]:
        if isinstance(request, dict):
            request = request.get("result", request.get("trace", request))
        if not isinstance(request, dict):
            raise UserError("this is not OTLP JSON, which is an object with `resourceSpans`")
        is_jaegers = "data" in request or "processes" in request
        _decode(jaeger_json.resource_spans(request, decoded.refused) if is_jaegers else _resources(request), decoded)
    return decoded


def _resources(request: Json) -> Iterator[Json]:
    if key := next((key for key in ("resourceSpans", "resource_spans", "batches") if key in request), None):
        yield from children(request, key)
    elif request and _OTHER_SIGNALS.isdisjoint(request):
        raise UserError("this is not OTLP JSON: it has no `resourceSpans`")


def _decode(resources: Iterator[Json], decoded: Decoded) -> Decoded:
    try:
        for of_resource in resources:
            _decode_resource(of_resource, decoded)
    except BadField as error:
        raise UserError(f"this is not OTLP JSON: `{error.name}` {error.problem}") from None
    return decoded


def _decode_resource(of_resource: Json, decoded: Decoded) -> None:
    scopes = children(of_resource, "scopeSpans") or children(of_resource, "instrumentationLibrarySpans")
    lists = [children(of_scope, "spans") for of_scope in scopes]
    decoded.reserve(1 + len(scopes) + (total := sum(map(len, lists))))
    with decoded.under("resource", total):
        resource = shared("resource", attributes(child(of_resource, "resource")))
        schema_url = shared("schemaUrl", text(of_resource, "schemaUrl"))
        for of_scope, spans in zip(scopes, lists, strict=True):
            with decoded.under("scope", len(spans)):
                scope = _scope(of_scope)
                for span in spans:
                    try:
                        decoded.reserve(len(children(span, "events")) + len(children(span, "links")))
                        decoded.take(_record(span, resource, scope, schema_url))
                    except BadField as error:
                        ids = (span.get(f"{of}Id") or span.get(f"{of}_id") for of in ("trace", "span"))
                        decoded.refused.note(error, place_of(*ids))


def _scope(of_scope: Json) -> Scope:
    named = child(of_scope, "scope") or child(of_scope, "instrumentationLibrary")
    details = ScopeAttributes(attributes(named)) or None
    return shared("scope", Scope(text(named, "name"), text(named, "version"), text(of_scope, "schemaUrl"), details))


def _record(span: Json, resource: dict[str, Any], scope: Scope, schema_url: str) -> SpanRecord:
    status = child(span, "status")
    return SpanRecord(
        trace_id=identifier(span, "traceId", 16),
        span_id=identifier(span, "spanId", 8),
        parent_id=identifier(span, "parentSpanId", 8),
        name=text(span, "name"),
        start_ns=time(span, "startTimeUnixNano"),
        end_ns=time(span, "endTimeUnixNano"),
        attributes=attributes(span),
        resource=resource,
        scope=scope,
        kind=choice(span, "kind", Span.SpanKind),
        events=tuple(map(_event, children(span, "events"))),
        links=tuple(map(_link, children(span, "links"))),
        status_code=choice(status, "code", Status.StatusCode),
        status_message=text(status, "message"),
        flags=count(span, "flags"),
        trace_state=text(span, "traceState"),
        dropped=(
            count(span, "droppedAttributesCount"),
            count(span, "droppedEventsCount"),
            count(span, "droppedLinksCount"),
        ),
        resource_schema_url=schema_url,
    )


def _event(event: Json) -> Event:
    with within("events"):
        time_ns = time(event, "timeUnixNano") if number(event, "timeUnixNano") else 0
        return Event(text(event, "name"), time_ns, attributes(event), count(event, "droppedAttributesCount"))


def _link(link: Json) -> Link:
    with within("links"):
        flags = count(link, "flags")
        return Link(
            identifier(link, "traceId", 16),
            identifier(link, "spanId", 8),
            attributes(link),
            text(link, "traceState"),
            flags & 0xFF,
            bool(flags & REMOTE_FLAG),
            count(link, "droppedAttributesCount"),
        )
