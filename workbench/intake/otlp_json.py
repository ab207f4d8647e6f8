"""OTLP JSON to records. It also reads what plain protobuf libraries write: base64 ids, enum names and snake_case."""

import re
from base64 import b64decode
from functools import cache
from typing import Any

from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status

from spanloom.core.errors import UserError
from spanloom.semconv.record import Event, Link, Scope, SpanRecord
from spanloom.workbench.intake import jaeger_json
from spanloom.workbench.intake.otlp import BAD_ID, MAX_DEPTH, TOO_DEEP, BadSpan, Decoded

_MISSHAPEN = (AttributeError, LookupError, OverflowError, TypeError, ValueError)
_HEX = re.compile("[0-9a-fA-F]*")
_OTHER_SIGNALS = {"resourceMetrics", "resourceLogs", "resource_metrics", "resource_logs"}


def decode_json(document: Any) -> Decoded:
    """A request or a list of them, also as Jaeger (`result`) or Tempo (`trace`, `batches`) wraps one."""
    decoded = Decoded()
    for request in document if isinstance(document, list) else [document]:
        try:
            for of_resource in _resources(request):
                _decode_resource(of_resource, decoded)
        except UserError:
            raise
        except (BadSpan, *_MISSHAPEN):
            raise UserError("this is not OTLP JSON: a resource, a scope or a list of them is misshapen") from None
    return decoded


def _resources(request: Any) -> list[Any]:
    if not isinstance(request, dict):
        raise UserError("this is not OTLP JSON, which is an object with `resourceSpans`")
    request = request.get("result", request.get("trace", request))
    if key := next((key for key in ("resourceSpans", "resource_spans", "batches") if key in request), None):
        return list(_list(request, key))
    if "data" in request or "processes" in request:  # Jaeger's own format
        traces = _list(request, "data") if "data" in request else [request]
        return [of_resource for trace in traces for of_resource in jaeger_json.resource_spans(trace)]
    if request and _OTHER_SIGNALS.isdisjoint(request):
        raise UserError("this is not OTLP JSON: it has no `resourceSpans`")
    return []


def _decode_resource(of_resource: Any, decoded: Decoded) -> None:
    resource = _attributes(of_resource.get("resource") or {})
    for of_scope in _list(of_resource, "scopeSpans") or _list(of_resource, "instrumentationLibrarySpans"):
        named = of_scope.get("scope") or _get(of_scope, "instrumentationLibrary") or {}
        scope = Scope(_text(named, "name"), _text(named, "version"), _text(of_scope, "schemaUrl"))
        for span in _list(of_scope, "spans"):
            try:
                decoded.take(_record(span, resource, scope))
            except BadSpan as error:
                decoded.refused[str(error)] += 1
            except _MISSHAPEN:
                decoded.refused["with a field of the wrong type"] += 1


def _record(span: Any, resource: dict[str, Any], scope: Scope) -> SpanRecord:
    status = span.get("status") or {}
    return SpanRecord(
        trace_id=_id(span, "traceId", 16),
        span_id=_id(span, "spanId", 8),
        parent_id=_id(span, "parentSpanId", 8),
        name=_text(span, "name"),
        start_ns=_count(span, "startTimeUnixNano"),
        end_ns=_count(span, "endTimeUnixNano"),
        attributes=_attributes(span),
        resource=resource,
        scope=scope,
        kind=_choice(span, "kind", Span.SpanKind),
        events=tuple(Event(_text(e, "name"), _count(e, "timeUnixNano"), _attributes(e)) for e in _list(span, "events")),
        links=tuple(Link(_id(to, "traceId", 16), _id(to, "spanId", 8), _attributes(to)) for to in _list(span, "links")),
        status_code=_choice(status, "code", Status.StatusCode),
        status_message=_text(status, "message"),
        flags=_count(span, "flags"),
        trace_state=_text(span, "traceState"),
        dropped=(
            _count(span, "droppedAttributesCount"),
            _count(span, "droppedEventsCount"),
            _count(span, "droppedLinksCount"),
        ),
    )


@cache
def _snake(name: str) -> str:
    return re.sub("[A-Z]", lambda capital: "_" + capital[0].lower(), name)


def _get(parent: Any, name: str) -> Any:
    return parent.get(name) or parent.get(_snake(name))


def _typed(value: Any, kind: type) -> Any:
    if type(value) is not kind:
        raise TypeError
    return value


def _text(parent: Any, name: str) -> Any:
    return _typed(_get(parent, name) or "", str)


def _list(parent: Any, name: str) -> Any:
    return _typed(_get(parent, name) or [], list)


def _integer(value: Any, lowest: int) -> int:
    if not lowest <= (number := int(value)) < lowest + 2**64:
        raise OverflowError
    return number


def _count(parent: Any, name: str) -> int:
    return _integer(_get(parent, name) or 0, 0)


def _choice(parent: Any, name: str, choices: Any) -> Any:
    value = parent.get(name)
    return choices.Value(value) if isinstance(value, str) and not value.isdigit() else _count(parent, name)


def _id(parent: Any, name: str, size: int) -> int:
    text = _text(parent, name)
    if len(text) in (0, 16, 2 * size) and _HEX.fullmatch(text):  # Jaeger shortens a trace id whose first half is zero
        return int(text or "0", 16)
    if text.endswith("=") and len(data := b64decode(text, "-_")) == size:
        return int.from_bytes(data)
    raise BadSpan(BAD_ID)


def _attributes(parent: Any, name: str = "attributes", depth: int = 0) -> dict[str, Any]:
    return {_text(pair, "key"): _value(pair.get("value") or {}, depth) for pair in _list(parent, name)}


def _value(wrapped: Any, depth: int) -> Any:
    for kind, value in wrapped.items():
        if value is None:
            continue
        if kind in ("stringValue", "string_value"):
            return _typed(value, str)
        if kind in ("intValue", "int_value"):
            return _integer(value, -(2**63))
        if kind in ("doubleValue", "double_value"):
            return float(value)
        if kind in ("boolValue", "bool_value"):
            return _typed(value, bool)
        if kind in ("bytesValue", "bytes_value"):
            return b64decode(_typed(value, str) + "==", "-_")
        if depth >= MAX_DEPTH:
            raise BadSpan(TOO_DEEP)
        if kind in ("arrayValue", "array_value"):
            return tuple(_value(item, depth + 1) for item in _list(value, "values"))
        if kind in ("kvlistValue", "kvlist_value"):
            return _attributes(value, "values", depth + 1)
    return None
