"""The gate in a provider of the user's own."""

import json
import threading

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import SpanProcessor, TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.sdk.trace.sampling import ALWAYS_OFF

import spanloom
from spanloom.core import guard
from spanloom.instrumentation.plain import PlainRecorder
from spanloom.processors import redaction
from spanloom.processors.gate import Gate
from spanloom.processors.limits import Limit
from spanloom.processors.recorder import GateRecorder
from spanloom.processors.redaction import Redact
from spanloom.runtime import runtime

tracer = spanloom.get_tracer()


def exporting(**options):
    provider, exporter = TracerProvider(shutdown_on_exit=False, **options), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    return provider, exporter


def test_an_exporter_from_before_the_gate_and_one_from_after_get_only_clean_spans(monkeypatch, configure):
    configure(snapshot_rate=1)
    provider, before = exporting()
    old_tracer = provider.get_tracer("app")
    monkeypatch.setattr(runtime, "recorder", GateRecorder(Gate.install(provider)))
    assert Gate.install(provider).worker is runtime.recorder.worker
    provider.add_span_processor(SimpleSpanProcessor(after := InMemorySpanExporter()))

    with old_tracer.start_as_current_span("mail a@example.com"), tracer.span("ours", input_snapshot="b@example.com"):
        pass

    for exporter in (before, after):
        ours, theirs = exporter.get_finished_spans()
        assert (theirs.name, ours.attributes["spanloom.input"]) == ("mail [REDACTED:email]", "[REDACTED:email]")
        assert ours.parent.span_id == theirs.context.span_id
        assert json.loads(ours.to_json())["kind"] == "SpanKind.INTERNAL"


def test_the_application_s_processor_can_enrich_our_spans(monkeypatch):
    class Enrich(SpanProcessor):
        def on_start(self, span, parent_context=None):
            span.set_attribute("app.seen", f"{span.name} from {span.instrumentation_scope.name}")

    provider, exporter = exporting()
    provider.add_span_processor(Enrich())
    monkeypatch.setattr(runtime, "recorder", GateRecorder(Gate.install(provider)))
    tracer.end_span(tracer.start_span("ours"))
    assert exporter.get_finished_spans()[0].attributes["app.seen"] == "ours from spanloom"


def test_stages_work_alone(configure):
    configure(max_content_bytes=256)
    provider, exporter = exporting(active_span_processor=Gate([Redact(), Limit()]))
    provider.get_tracer("app").start_span("x", attributes={"note": "a@example.com " + "word " * 100}).end()
    note = exporter.get_finished_spans()[0].attributes["note"]
    assert note.startswith("[REDACTED:email] word") and len(note.encode()) <= 256


def test_if_a_stage_fails_the_text_is_dropped_and_the_span_is_not():
    def broken(record):
        if record.name != "fine":
            raise RuntimeError

    provider, exporter = exporting(active_span_processor=Gate([broken]))
    for name in ("private", "fine"):
        provider.get_tracer("app").start_span(name, attributes={"note": name, "gen_ai.usage.input_tokens": 3}).end()
    stripped, fine = exporter.get_finished_spans()
    assert "private" not in stripped.to_json()
    assert (stripped.attributes["gen_ai.usage.input_tokens"], fine.attributes["note"]) == (3, "fine")
    guard.recent_faults.clear()


def test_unsampled_spans_reach_the_stages_but_no_exporter(monkeypatch):
    seen = []
    provider, exporter = exporting(
        sampler=ALWAYS_OFF, active_span_processor=Gate([lambda record: seen.append(record.name)])
    )
    monkeypatch.setattr(runtime, "recorder", GateRecorder(Gate.install(provider)))
    with tracer.span("unsampled"):
        assert not trace.get_current_span().get_span_context().trace_flags.sampled
    assert (seen, exporter.get_finished_spans()) == (["unsampled"], ())


def test_with_no_gate_there_is_no_content(monkeypatch, configure):
    configure(snapshot_rate=1)
    provider, exporter = exporting()
    monkeypatch.setattr(runtime, "recorder", PlainRecorder(provider, redaction.current().attributes))
    with pytest.raises(ValueError), spanloom.context(user_id="a@example.com"):
        spanloom.tool("lookup")(lambda order: int(order))("private")
    result, tool = exporter.get_finished_spans()
    assert (tool.name, result.parent.span_id) == ("execute_tool lookup", tool.context.span_id)
    assert "private" not in tool.to_json() and "example.com" not in tool.to_json()


def test_an_agent_s_exception_does_not_leak_through_the_web_span(spans):
    with pytest.raises(ValueError), trace.get_tracer("web").start_as_current_span("POST /"):
        spanloom.tool("lookup")(lambda order: int(order))("pri" + "vate")
    with pytest.raises(ValueError), trace.get_tracer("web").start_as_current_span("GET /health"):
        raise ValueError("disk full")
    assert "private" not in repr(spans.all())
    assert spans.named("GET /health")[0].status_message == "ValueError: disk full"


def test_users_who_share_a_trace_keep_their_own_ids(spans):
    with trace.get_tracer("jobs").start_as_current_span("batch"):
        for user in ("a", "b"):
            with spanloom.context(user_id=user, tenant_id="acme"), tracer.span(user):
                pass
    assert [(span.attributes.get("user.id"), span.attributes["spanloom.tenant.id"]) for span in spans.all()] == [
        (None, "acme"),
        ("a", "acme"),
        ("b", "acme"),
    ]


def test_a_burst_from_many_threads_loses_nothing(spans, configure):
    configure(snapshot_rate=1)

    def burst():
        for _ in range(1000):
            tracer.end_span(tracer.start_span("x", input_snapshot="word " * 1000))

    threads = [threading.Thread(target=burst) for _ in range(6)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert len({span.span_id for span in spans.all()}) == len(spans.all()) == 6000
