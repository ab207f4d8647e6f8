"""OTLP as an agent in another language sends it: no Spanloom code has seen it."""

import os
import time
import urllib.request

from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, KeyValue
from opentelemetry.proto.logs.v1.logs_pb2 import LogRecord
from opentelemetry.proto.trace.v1.trace_pb2 import Span

NODE = {"service.name": "node-agent", "telemetry.sdk.language": "nodejs"}
SPANLOOM = {"service.name": "python-agent", "telemetry.distro.name": "spanloom"}
CHAT = {
    "gen_ai.operation.name": "chat",
    "gen_ai.provider.name": "openai",
    "gen_ai.request.model": "gpt-4o-mini",
    "gen_ai.usage.input_tokens": 100,
    "gen_ai.usage.output_tokens": 20,
}


def value(data):
    if isinstance(data, dict):
        return AnyValue(kvlist_value={"values": pairs(data)})
    if isinstance(data, list):
        return AnyValue(array_value={"values": map(value, data)})
    field = {bool: "bool", int: "int", float: "double", str: "string", bytes: "bytes"}[type(data)]
    return AnyValue(**{f"{field}_value": data})


def pairs(attributes):
    return [KeyValue(key=key, value=value(data)) for key, data in attributes.items()]


def span(name, attributes=None, *, parent=None, error=None, events=None, links=(), kind=Span.SPAN_KIND_INTERNAL):
    now = time.time_ns()
    return Span(
        name=name,
        kind=kind,
        trace_id=parent.trace_id if parent else os.urandom(16),
        span_id=os.urandom(8),
        parent_span_id=parent.span_id if parent else b"",
        start_time_unix_nano=now - 500_000_000,
        end_time_unix_nano=now,
        attributes=pairs(attributes or {}),
        status=None if error is None else {"code": 2, "message": error},
        events=[{"name": event, "attributes": pairs(fields)} for event, fields in (events or {}).items()],
        links=[{"trace_id": os.urandom(16), "span_id": os.urandom(8), "attributes": pairs(each)} for each in links],
    )


def log(body, attributes=None, event_name=""):
    return LogRecord(body=value(body), attributes=pairs(attributes or {}), event_name=event_name)


def span_request(spans, resource=NODE, scope="agent"):
    group = {"resource": {"attributes": pairs(resource)}, "scope_spans": [{"scope": {"name": scope}, "spans": spans}]}
    return ExportTraceServiceRequest(resource_spans=[group]).SerializeToString()


def post(url, body, headers=None, context=None):
    request = urllib.request.Request(url, body, {"Content-Type": "application/x-protobuf", **(headers or {})})
    urllib.request.urlopen(request, timeout=60, context=context).close()


def send(collector, spans, **source):
    post(f"{collector.url}/v1/traces", span_request(spans, **source))


def send_logs(collector, records, resource=NODE, scope=""):
    logs = {"scope": {"name": scope}, "log_records": records}
    group = {"resource": {"attributes": pairs(resource)}, "scope_logs": [logs]}
    post(f"{collector.url}/v1/logs", ExportLogsServiceRequest(resource_logs=[group]).SerializeToString())


def send_counter(collector, name, total, labels=None, resource=NODE):
    exemplar = {"as_int": 1, "trace_id": os.urandom(16), "filtered_attributes": pairs(labels or {})}
    point = {
        "as_int": total,
        "time_unix_nano": time.time_ns(),
        "attributes": pairs(labels or {}),
        "exemplars": [exemplar],
    }
    metric = {"name": name, "sum": {"aggregation_temporality": 2, "is_monotonic": True, "data_points": [point]}}
    group = {"resource": {"attributes": pairs(resource)}, "scope_metrics": [{"metrics": [metric]}]}
    post(f"{collector.url}/v1/metrics", ExportMetricsServiceRequest(resource_metrics=[group]).SerializeToString())


def ids(spans):
    """The ids of spans that were sent, or of those that a Receiver got."""
    return {each.span_id.hex() if isinstance(each.span_id, bytes) else each.span_id for each in spans}
