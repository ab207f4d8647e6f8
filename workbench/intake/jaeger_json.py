"""Rewrites Jaeger's own JSON, which its page downloads, as OTLP JSON. It undoes Jaeger's translation from OTLP."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from spanloom.core.frozen import parsed
from spanloom.semconv import attributes as A

Json = dict[str, Any]
_VALUES = {"bool": "boolValue", "int64": "intValue", "float64": "doubleValue", "binary": "bytesValue"}
_KINDS = {"internal": 1, "server": 2, "client": 3, "producer": 4, "consumer": 5}
_STATUSES = {"OK": 1, "ERROR": 2}
_SCOPE = ("otel.scope.name", "otel.scope.version", "otel.library.name", "otel.library.version")
_FIELDS = ("span.kind", "error", "otel.status_code", "otel.status_description", "w3c.tracestate", *_SCOPE)


def resource_spans(trace: Json) -> Iterator[Json]:
    by_process: defaultdict[str, list[Json]] = defaultdict(list)
    for span in trace["spans"]:
        by_process[span["processID"]].append(_of_scope(span))
    for key, of_scopes in by_process.items():
        process = trace["processes"][key]
        tags = [{"key": "service.name", "value": process["serviceName"]}, *(process.get("tags") or ())]
        yield {"resource": {"attributes": _attributes(tags)}, "scopeSpans": of_scopes}


def _of_scope(span: Json) -> Json:
    tags, references = span.get("tags") or (), list(span.get("references") or ())
    fields = {tag["key"]: tag["value"] for tag in tags if tag["key"] in _FIELDS}
    parents = [each for each in references if each["refType"] == "CHILD_OF" and each["traceID"] == span["traceID"]]
    failed = fields.get("error") in (True, "true")
    otlp = {
        "traceId": span["traceID"],
        "spanId": span["spanID"],
        "parentSpanId": parents[0]["spanID"] if parents else "",
        "name": span["operationName"],
        "kind": _KINDS.get(fields.get("span.kind", "internal"), 0),
        "startTimeUnixNano": int(span["startTime"]) * 1000,
        "endTimeUnixNano": (int(span["startTime"]) + int(span["duration"])) * 1000,
        "attributes": _attributes([tag for tag in tags if tag["key"] not in fields]),
        "events": [_event(log) for log in span.get("logs") or ()],
        "links": [{"traceId": to["traceID"], "spanId": to["spanID"]} for to in references if to not in parents[:1]],
        "status": {
            "code": _STATUSES.get("ERROR" if failed else fields.get("otel.status_code", ""), 0),
            "message": fields.get("otel.status_description"),
        },
        "traceState": fields.get("w3c.tracestate"),
    }
    name, version, old_name, old_version = map(fields.get, _SCOPE)
    return {"scope": {"name": name or old_name, "version": version or old_version}, "spans": [otlp]}


def _event(log: Json) -> Json:
    name = next((str(field["value"]) for field in log["fields"] if field["key"] == "event"), "")
    attributes = _attributes([field for field in log["fields"] if field["key"] != "event"])
    return {"name": name, "timeUnixNano": int(log["timestamp"]) * 1000, "attributes": attributes}


def _attributes(tags: list[Json]) -> list[Json]:
    return [{"key": tag["key"], "value": _value(tag)} for tag in tags]


def _value(tag: Json) -> Json:
    value = tag["value"]
    # Jaeger has no lists, and writes one as JSON. Content that looks like that was text to begin with.
    items = parsed(value) if tag["key"] not in A.CONTENT else None
    if items and isinstance(items, list) and all(isinstance(item, str) for item in items):
        return {"arrayValue": {"values": [{"stringValue": item} for item in items]}}
    return {_VALUES.get(tag.get("type", ""), "stringValue"): value}
