"""Rewrites Jaeger's own JSON, which its page downloads, as OTLP JSON. It undoes Jaeger's translation from OTLP."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from spanloom.core.frozen import parsed
from spanloom.semconv import attributes as A
from spanloom.workbench.intake.decoded import BadField, Refusals, place_of, quoted
from spanloom.workbench.intake.json_fields import Json, child, children, number, text, time, within

_VALUES = {"bool": "boolValue", "int64": "intValue", "float64": "doubleValue", "binary": "bytesValue"}
_KINDS = {"internal": 1, "server": 2, "client": 3, "producer": 4, "consumer": 5}
_STATUSES = {"OK": 1, "ERROR": 2}
_SCOPE = ("otel.scope.name", "otel.scope.version", "otel.library.name", "otel.library.version")
_FIELDS = ("span.kind", "error", "otel.status_code", "otel.status_description", "w3c.tracestate", *_SCOPE)


def resource_spans(reply: Json, refused: Refusals) -> Iterator[Json]:
    """Of one trace, or of those under `data`."""
    for trace in children(reply, "data") if "data" in reply else [reply]:
        yield from _of_trace(trace, refused)


def _of_trace(trace: Json, refused: Refusals) -> Iterator[Json]:
    if not (processes := child(trace, "processes")):
        raise BadField("processes", "is missing")
    by_process: defaultdict[str, list[Json]] = defaultdict(list)
    for span in children(trace, "spans"):
        try:
            if (key := text(span, "processID")) not in processes:
                raise BadField("processID", "is not among the trace's processes", quoted(key))
            by_process[key].append(_of_scope(span))
        except BadField as error:
            refused.note(error, place_of(span.get("traceID"), span.get("spanID")))
    for key, of_scopes in by_process.items():
        process = child(processes, key)
        tags = [{"key": "service.name", "value": text(process, "serviceName")}, *children(process, "tags")]
        yield {"resource": {"attributes": _attributes(tags)}, "scopeSpans": of_scopes}


def _of_scope(span: Json) -> Json:
    tags, references, trace_id = children(span, "tags"), children(span, "references"), text(span, "traceID")
    fields = {tag["key"]: str(tag.get("value")) for tag in tags if text(tag, "key") in _FIELDS}
    parents = [to for to in references if (to.get("refType"), to.get("traceID")) == ("CHILD_OF", trace_id)][:1]
    failed = fields.get("error") in ("True", "true")
    otlp = {
        "traceId": trace_id,
        "spanId": text(span, "spanID"),
        "parentSpanId": parents[0].get("spanID") if parents else "",
        "name": text(span, "operationName"),
        "kind": _KINDS.get(fields.get("span.kind", "internal"), 0),
        "startTimeUnixNano": (start_ns := time(span, "startTime", "microseconds")),
        "endTimeUnixNano": start_ns + int(number(span, "duration") * 1000),
        "attributes": _attributes([tag for tag in tags if tag.get("key") not in fields]),
        "events": [_event(log) for log in children(span, "logs")],
        "links": [{"traceId": to.get("traceID"), "spanId": to.get("spanID")} for to in references if to not in parents],
        "status": {
            "code": _STATUSES.get("ERROR" if failed else fields.get("otel.status_code", ""), 0),
            "message": fields.get("otel.status_description"),
        },
        "traceState": fields.get("w3c.tracestate"),
    }
    name, version, old_name, old_version = map(fields.get, _SCOPE)
    return {"scope": {"name": name or old_name, "version": version or old_version}, "spans": [otlp]}


def _event(log: Json) -> Json:
    with within("logs"):
        fields = children(log, "fields")
        name = next((str(field.get("value")) for field in fields if field.get("key") == "event"), "")
        attributes = _attributes([field for field in fields if field.get("key") != "event"])
        return {"name": name, "timeUnixNano": time(log, "timestamp", "microseconds"), "attributes": attributes}


def _attributes(tags: list[Json]) -> list[Json]:
    return [
        {"key": (key := text(tag, "key")), "value": _value(key, text(tag, "type"), tag.get("value"))} for tag in tags
    ]


def _value(key: str, kind: str, value: Any) -> Json:
    # Jaeger has no lists, and writes one as JSON. Content that looks like that was text to begin with.
    items = parsed(value) if key not in A.CONTENT else None
    kinds = {*map(type, items)} if isinstance(items, list) else None
    if items and (kinds == {str} or (kinds == {int} and key in A.STRUCTURAL)):
        return {"arrayValue": {"values": [{"stringValue" if kinds == {str} else "intValue": item} for item in items]}}
    return {_VALUES.get(kind, "stringValue"): value}
