"""An application with a telemetry set-up of its own, which prints all that its exporters got."""

import json
import logging
import sys
from itertools import count

from opentelemetry import metrics, trace
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.metrics.view import View
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import SpanLimits, SpanProcessor, TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.sdk.trace.id_generator import IdGenerator
from opentelemetry.sdk.trace.sampling import Decision, Sampler, SamplingResult

try:
    from opentelemetry import logs
    from opentelemetry.sdk import logs as sdk_logs
except ImportError:
    from opentelemetry import _logs as logs
    from opentelemetry.sdk import _logs as sdk_logs

early_tracer = trace.get_tracer("shop.early", "3", attributes={"team": "checkout"})
seen = {"started": [], "ended": [], "logs": [], "complaints": []}


class Complaints(logging.Handler):
    def emit(self, record):
        if "provider" in record.getMessage().lower() or record.exc_info:
            seen["complaints"].append(record.getMessage())


class Ids(IdGenerator):
    numbers = count(1)

    def generate_span_id(self):
        return 0xABC0000 + next(self.numbers)

    def generate_trace_id(self):
        return 0xDEF0000 + next(self.numbers)


class ByName(Sampler):
    def should_sample(self, parent_context, trace_id, name, kind=None, attributes=None, links=None, trace_state=None):
        decision = {"dropped": Decision.DROP, "counted": Decision.RECORD_ONLY}.get(name, Decision.RECORD_AND_SAMPLE)
        return SamplingResult(decision, {**(attributes or {}), "rule": "by name"}, trace.TraceState([("shop", "1")]))

    def get_description(self):
        return "by name"


class Watcher(SpanProcessor):
    def on_start(self, span, parent_context=None):
        state = span.status.status_code.name, span.end_time, len(span.events), len(span.links), span.dropped_attributes
        seen["started"].append([span.instrumentation_scope.name, span.name, span.kind.name, *state])
        span.set_attribute("region", "eu")

    def on_end(self, span):
        seen["ended"].append([span.instrumentation_scope.name, span.name])

    def force_flush(self, timeout_millis=30_000):
        return True


class LogWatcher(sdk_logs.LogRecordProcessor):
    def on_emit(self, item):
        record = item.log_record
        seen["logs"].append([item.instrumentation_scope.name, record.body, dict(record.attributes)])

    def shutdown(self, *args, **kwargs):
        pass

    def force_flush(self, *args, **kwargs):
        return True


logging.getLogger().addHandler(Complaints())
resource = Resource({"service.name": "shop"}, "https://opentelemetry.io/schemas/1.30.0")
limits = SpanLimits(max_span_attributes=6, max_events=2, max_event_attributes=1, max_span_attribute_length=40)
tracers = TracerProvider(ByName(), resource, id_generator=Ids(), span_limits=limits)
tracers.add_span_processor(Watcher())
tracers.add_span_processor(BatchSpanProcessor(exporter := InMemorySpanExporter()))
meters = MeterProvider([reader := InMemoryMetricReader()], resource, views=[View(instrument_name="sold", name="sales")])
loggers = sdk_logs.LoggerProvider(resource)
loggers.add_log_record_processor(LogWatcher())
trace.set_tracer_provider(tracers)
metrics.set_meter_provider(meters)
logs.set_logger_provider(loggers)
if "instrument" in sys.argv:
    import spanloom

    spanloom.instrument()

tracer = trace.get_tracer("shop", "1", schema_url="https://opentelemetry.io/schemas/1.29.0")
remote = trace.SpanContext(7, 8, True, trace.TraceFlags(1), trace.TraceState([("other", "2")]))
with early_tracer.start_as_current_span("request", kind=trace.SpanKind.SERVER, links=[trace.Link(remote, {"a": 1})]):
    with tracer.start_as_current_span("full", attributes={f"key{n}": n for n in range(9)}) as span:
        for n in range(3):
            span.add_event(f"event {n}", {"first": n, "second": [1, 2]})
        span.set_status(trace.StatusCode.OK)
    with tracer.start_as_current_span("long", attributes={"note": "wörd " * 20}) as span:
        span.set_status(trace.StatusCode.ERROR, "out of stock")
        metrics.get_meter("shop").create_counter("sold").add(3, {"item": "tea"})
        logs.get_logger("shop").emit(body="sold out", attributes={"item": "tea"})
    tracer.start_span("counted").end()
    tracer.start_span("dropped", attributes={"gen_ai.operation.name": "chat"}).end()
if "plain" not in sys.argv:
    import spanloom

    spanloom.tool("look_up")(lambda: None)()


def described(span):
    scope = span.instrumentation_scope
    links = [[link.context.is_remote, int(link.context.trace_flags)] for link in span.links]
    return json.loads(span.to_json()) | {
        "scope": [scope.name, scope.version, scope.schema_url, dict(scope.attributes or {})],
        "dropped": [span.dropped_events, [event.dropped_attributes for event in span.events]],
        "link_flags": links,
        "events": [[event.name, dict(event.attributes)] for event in span.events],
        "start_time": None,
        "end_time": None,
    }


seen["flushed"] = tracers.force_flush()
seen["globals"] = [trace.get_tracer_provider() is tracers, metrics.get_meter_provider() is meters]
seen["spans"] = [described(span) for span in exporter.get_finished_spans()]
seen["metrics"] = [
    [scope.scope.name, metric.name, [[dict(p.attributes), getattr(p, "value", 0)] for p in metric.data.data_points]]
    for group in reader.get_metrics_data().resource_metrics
    for scope in group.scope_metrics
    for metric in scope.metrics
]
print(json.dumps(seen))
