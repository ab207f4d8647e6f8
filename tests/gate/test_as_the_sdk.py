"""Behind the gate, a provider behaves as the stock SDK does."""

import random
import threading
from itertools import count

import pytest
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan, SpanLimits, SpanProcessor, TracerProvider, sampling
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.sdk.trace.id_generator import IdGenerator

import spanloom
from spanloom.backends.encoding import encode_request
from spanloom.core.bounded import weigh
from spanloom.processors.engine.sdk_spans import DISTRO, from_readable, weigh_span
from spanloom.processors.gate import Gate
from spanloom.processors.recorder import GateRecorder
from spanloom.runtime import runtime

ours = spanloom.get_tracer()


class Counting(IdGenerator):
    def __init__(self):
        self.numbers = count(1)

    def generate_span_id(self):
        return next(self.numbers)

    generate_trace_id = generate_span_id


def recording(monkeypatch, *processors, **options):
    provider, exporter = TracerProvider(shutdown_on_exit=False, **options), InMemorySpanExporter()
    for processor in (*processors, SimpleSpanProcessor(exporter)):
        provider.add_span_processor(processor)
    monkeypatch.setattr(runtime, "recorder", GateRecorder(Gate.install(provider)))
    return provider, exporter


def random_spans(seed, gated):
    rng = random.Random(seed)

    def attributes():
        values = ["tea", "wörd " * 9, "", True, -3, 2.5, ["a", "bb" * 9], [1, 2], []]
        return {f"key{n}": rng.choice(values) for n in range(rng.randrange(6))}

    def context():
        state = trace.TraceState(rng.choice([[], [("a", "1"), ("b", "2")]]))
        return trace.SpanContext(
            rng.getrandbits(128), rng.getrandbits(64), rng.random() < 0.5, trace.TraceFlags(1), state
        )

    counts = "max_span_attributes", "max_events", "max_links", "max_event_attributes", "max_link_attributes"
    limits = {name: rng.choice([None, 2]) for name in counts}
    limits |= {name: rng.choice([None, 7]) for name in ("max_attribute_length", "max_span_attribute_length")}
    resource = Resource({**attributes(), **DISTRO}, rng.choice([None, "https://opentelemetry.io/schemas/1.30.0"]))
    provider = TracerProvider(None, resource, False, id_generator=Counting(), span_limits=SpanLimits(**limits))
    provider.add_span_processor(SimpleSpanProcessor(exporter := InMemorySpanExporter()))
    if gated:
        Gate.install(provider)
    for n in range(3):
        schema = rng.choice([None, "https://opentelemetry.io/schemas/1.29.0"])
        tracer = provider.get_tracer(f"shop.{n}", rng.choice([None, "1"]), schema, attributes())
        parent = rng.choice([None, trace.set_span_in_context(trace.NonRecordingSpan(context()))])
        links = [trace.Link(context(), attributes()) for _ in range(rng.randrange(4))]
        span = tracer.start_span("work", parent, rng.choice(list(trace.SpanKind)), attributes(), links, start_time=1)
        for time in range(rng.randrange(4)):
            span.add_event("event", attributes(), time + 1)
        span.set_status(rng.choice([trace.Status(trace.StatusCode.OK), trace.Status(trace.StatusCode.ERROR, "broke")]))
        span.end(9)
    return exporter.get_finished_spans()


def without_additions(request):
    for span in (span for group in request.resource_spans for scope in group.scope_spans for span in scope.spans):
        kept = [pair for pair in span.attributes if not pair.key.startswith("spanloom.")]
        span.ClearField("attributes")
        span.attributes.extend(kept)
    return request


def test_every_field_comes_through_the_gate_and_our_encoder():
    for seed in range(150):
        stock, gated = random_spans(seed, gated=False), random_spans(seed, gated=True)
        expected = encode_spans(stock)
        assert without_additions(encode_spans(gated)) == expected, seed
        assert [[link.context for link in span.links] for span in gated] == [
            [link.context for link in span.links] for span in stock
        ]
        encoded = ExportTraceServiceRequest.FromString(encode_request(map(from_readable, gated)))
        links = [link for scope in encoded.resource_spans[0].scope_spans for link in scope.spans[0].links]
        assert [link.trace_state for link in links] == [
            link.context.trace_state.to_header() for span in stock for link in span.links
        ]
        for link in links:  # the stock encoder leaves it out
            link.ClearField("trace_state")
        assert without_additions(encoded) == expected, seed


def test_processors_run_side_by_side_on_the_threads_that_end_the_spans(monkeypatch):
    together, ended_on = threading.Barrier(8, timeout=20), {}

    class Slow(SpanProcessor):
        def on_end(self, span):
            together.wait()
            ended_on[span.name] = threading.current_thread().name

    provider, _ = recording(monkeypatch, Slow())

    def work(n):
        ours.end_span(ours.start_span(str(n))) if n % 2 else provider.get_tracer("shop").start_span(str(n)).end()

    threads = [threading.Thread(target=work, args=(n,), name=str(n)) for n in range(8)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert ended_on == {str(n): str(n) for n in range(8)}


@pytest.mark.filterwarnings("ignore:You should use instrumentation_scope")
def test_our_open_span_has_all_that_the_sdk_s_has(monkeypatch):
    read = {}

    class Reader(SpanProcessor):
        def on_start(self, span, parent_context=None):
            span.add_event("begun", {"n": 1})
            read.update({name: getattr(span, name) for name in dir(ReadableSpan) if not name.startswith("_")})
            read["json"], read["readable"] = span.to_json(), isinstance(span, ReadableSpan)

    provider, _ = recording(monkeypatch, Reader())
    with ours.span("ours", input_snapshot="private"):
        assert read["readable"] and read["status"].status_code is trace.StatusCode.UNSET and read["end_time"] is None
        assert (read["events"][0].name, read["events"][0].attributes) == ("begun", {"n": 1})
        assert read["resource"].attributes["service.name"] == provider.resource.attributes["service.name"]
        assert '"ours"' in read["json"] and "private" not in read["json"]


@pytest.mark.skipif(not hasattr(SpanProcessor, "_on_ending"), reason="this release has no such hook")
def test_a_processor_can_change_any_span_as_it_ends(monkeypatch):
    class Last(SpanProcessor):
        def _on_ending(self, span):
            span.set_attribute("timed", span.end_time >= span.start_time)

    provider, exporter = recording(monkeypatch, Last())
    ours.end_span(ours.start_span("ours"))
    provider.get_tracer("shop").start_span("theirs").end()
    (stock := TracerProvider()).add_span_processor(Last())
    (alone := stock.get_tracer("shop").start_span("theirs")).end()  # OpenTelemetry 1.45 ignores such a change
    timed = [span.attributes.get("timed") for span in exporter.get_finished_spans()]
    assert timed == [True, alone.attributes.get("timed")]


def test_our_spans_get_the_sampler_s_attributes_and_the_provider_s_limits(monkeypatch):
    class Weighted(sampling.StaticSampler):
        def should_sample(self, *args, **kwargs):
            return sampling.SamplingResult(sampling.Decision.RECORD_AND_SAMPLE, {"sample.rate": 10})

    options = {"sampler": Weighted(None), "span_limits": SpanLimits(max_events=1), "id_generator": Counting()}
    _, exporter = recording(monkeypatch, **options)
    with ours.span("ours"):
        for name in ("first", "second"):
            trace.get_current_span().add_event(name)
    (span,) = exporter.get_finished_spans()
    assert (span.attributes["sample.rate"], span.events[0].name, span.dropped_events) == (10, "second", 1)
    assert {span.context.trace_id, span.context.span_id} == {1, 2}


def test_a_list_of_processors_that_a_library_resets_is_still_behind_the_gate(monkeypatch):
    provider, _ = recording(monkeypatch)
    provider._active_span_processor._span_processors = (SimpleSpanProcessor(exporter := InMemorySpanExporter()),)
    provider.get_tracer("shop").start_span("mail a@example.com").end()
    assert exporter.get_finished_spans()[0].name == "mail [REDACTED:email]"


def test_events_and_nested_values_count_towards_the_bytes_that_may_wait():
    gate = Gate([], sinks=[])
    provider = TracerProvider(active_span_processor=gate, shutdown_on_exit=False)
    for _ in range(40):
        span = provider.get_tracer("library").start_span("work", attributes={"lines": ["x" * 2**19] * 2})
        span.add_event("message", {"text": "y" * 2**20})
        span.end()
        assert sum(map(weigh_span, list(gate.worker._queue))) <= 16 * 2**20
    assert weigh_span(span) > 2**21 and weigh({"a": {"b": ["z" * 1000]}}) > 1000
    provider.shutdown()
