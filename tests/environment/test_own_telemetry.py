"""An application's own telemetry is the same with and without Spanloom, apart from our additions."""

import json
import subprocess
import sys
from functools import cache
from pathlib import Path

import pytest

from support.launch import launch
from support.receiver import Receiver

APP = Path(__file__).with_name("telemetry_app.py")


@cache
def alone():
    return json.loads(subprocess.run([sys.executable, APP, "plain"], capture_output=True, check=True).stdout)


@pytest.fixture(scope="module", params=["launcher", "instrument"])
def beside(request, tmp_path_factory):
    with Receiver() as receiver:
        if request.param == "launcher":
            return json.loads(launch(tmp_path_factory.mktemp("app"), APP, env=receiver.env).stdout)
        done = subprocess.run([sys.executable, APP, "instrument"], capture_output=True, check=True, env=receiver.env)
        return json.loads(done.stdout)


def without_additions(value):
    if isinstance(value, dict):
        added = ("spanloom.", "telemetry.distro.")
        return {key: without_additions(item) for key, item in value.items() if not key.startswith(added)}
    if isinstance(value, list):
        return [without_additions(item) for item in value if not is_ours(item)]
    return value


def is_ours(item):
    scope = item.get("scope") if isinstance(item, dict) else item
    return isinstance(scope, list) and scope[:1] == ["spanloom"]


def test_its_spans_metrics_and_logs_are_unchanged(beside):
    assert [span["name"] for span in alone()["spans"]] == ["full", "long", "request"]
    assert without_additions(beside) == alone()


def test_our_spans_follow_its_sampler_ids_limits_and_processors(beside):
    (tool,) = [span for span in beside["spans"] if span["name"] == "execute_tool look_up"]
    assert tool["context"]["trace_id"].startswith("0x" + "0" * 25 + "def")
    assert tool["context"]["span_id"].startswith("0x" + "0" * 9 + "abc")
    assert "shop" in tool["context"]["trace_state"]
    assert len(tool["attributes"]) == 6 and tool["attributes"]["spanloom.span.type"] == "tool_call"
    assert ["spanloom", "execute_tool look_up", "INTERNAL", "UNSET", None, 0, 0, 0] in beside["started"]


def test_its_reader_gets_our_metrics(beside):
    assert "spanloom.tool.calls" in [name for _, name, _ in beside["metrics"]]


OWN_METRICS = """
    import spanloom
    from opentelemetry import metrics
    from opentelemetry.exporter.otlp.proto.http.metric_exporter import OTLPMetricExporter
    from opentelemetry.sdk.metrics import MeterProvider
    from opentelemetry.sdk.metrics.export import PeriodicExportingMetricReader

    metrics.set_meter_provider(MeterProvider([PeriodicExportingMetricReader(OTLPMetricExporter())]))
    spanloom.tool("look_up")(lambda: None)()
    metrics.get_meter("shop").create_counter("sold").add(1)
"""


def test_where_its_metrics_go_to_our_receiver_nothing_counts_twice(tmp_path):
    with Receiver() as receiver:
        launch(tmp_path, OWN_METRICS, env=receiver.env)
    sources = {
        (metric.name, metric.resource.get("service.instance.id"), metric.resource.get("telemetry.distro.name"))
        for metric in receiver.metrics
        if metric.name in ("sold", "spanloom.tool.calls")
    }
    assert sorted(name for name, *_ in sources) == ["sold", "spanloom.tool.calls"]


def test_with_no_trace_exporter_its_metrics_logs_and_span_contexts_go_on(tmp_path):
    script = """
        import logging
        import spanloom
        from opentelemetry import metrics, trace

        with trace.get_tracer("shop").start_as_current_span("request") as span:
            assert span.get_span_context().is_valid
            spanloom.tool("look_up")(lambda: None)()
            metrics.get_meter("shop").create_counter("sold").add(1)
            logging.getLogger("shop").warning("sold out")
    """
    with Receiver() as receiver:
        launch(tmp_path, script, env={**receiver.env, "OTEL_TRACES_EXPORTER": "none", "OTEL_LOGS_EXPORTER": "otlp"})
    assert receiver.spans == []
    assert {metric.name for metric in receiver.metrics} == {"sold"}
    assert [(log.body, bool(log.trace_id)) for log in receiver.logs] == [("sold out", True)]


def test_a_second_provider_given_in_code_gets_the_spans_and_the_metrics_go_on(tmp_path):
    script = """
        import spanloom
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import SimpleSpanProcessor
        from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

        spanloom.tool("first")(lambda: None)()
        provider = TracerProvider()
        provider.add_span_processor(SimpleSpanProcessor(exporter := InMemorySpanExporter()))
        spanloom.instrument(tracer_provider=provider)
        spanloom.tool("second")(lambda: None)()
        assert exporter.get_finished_spans()[-1].name == "execute_tool second"
    """
    with Receiver() as receiver:
        launch(tmp_path, script, env=receiver.env)
    calls = [point for metric in receiver.metrics if metric.name == "spanloom.tool.calls" for point in metric.points]
    assert {point.attributes["gen_ai.tool.name"] for point in calls} == {"first", "second"}
    assert "execute_tool first" in [span.name for span in receiver.spans]


def test_the_span_s_length_limit_wins_over_the_general_one_and_cuts_after_redaction(tmp_path):
    script = """
        import spanloom
        from opentelemetry import trace

        span = trace.get_tracer("shop").start_span("theirs", attributes={"note": "." * 290 + "someone@example.com"})
        span.add_event("event", {"note": "." * 400})
        span.end()
        with spanloom.get_tracer().span("ours", input_snapshot={"text": "word " * 200}):
            pass
    """
    limits = {"OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT": 100, "OTEL_SPAN_ATTRIBUTE_VALUE_LENGTH_LIMIT": 300}
    with Receiver() as receiver:
        launch(tmp_path, script, env={**receiver.env, **limits, "SPANLOOM_SNAPSHOT_RATE": 1})
    theirs, ours = sorted(receiver.spans, key=lambda span: span.start_ns)
    assert len(theirs.attributes["note"]) <= 300 and "some" not in theirs.attributes["note"]
    assert theirs.events[0].attributes["note"] == "." * 100
    assert 100 < len(ours.attributes["spanloom.input"]) <= 300
    assert json.loads(ours.attributes["spanloom.input"])["text"].startswith("word word")


def test_a_provider_made_while_instrumentation_is_suppressed_has_the_gate_too(tmp_path):
    script = """
        from opentelemetry.instrumentation.utils import suppress_instrumentation
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import ConsoleSpanExporter, SimpleSpanProcessor

        with suppress_instrumentation():
            provider = TracerProvider()
        provider.add_span_processor(SimpleSpanProcessor(ConsoleSpanExporter()))
        provider.get_tracer("shop").start_span("mail to ann@example.com").end()
    """
    with Receiver() as receiver:
        assert "mail to [REDACTED:email]" in launch(tmp_path, script, env=receiver.env).stdout
