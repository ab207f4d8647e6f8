"""Only redacted text crosses from content into a span, whatever stages a user lists."""

from itertools import permutations
from unittest.mock import Mock

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

import spanloom
from spanloom.processors.classify import Classify
from spanloom.processors.exceptions import WithholdExceptionText
from spanloom.processors.gate import Gate
from spanloom.processors.limits import Limit
from spanloom.processors.recorder import GateRecorder
from spanloom.processors.redaction import Redact
from spanloom.processors.render import Render
from spanloom.runtime import runtime

TEXT = "write to ann@example.com"


def own_stage():
    def add_note(record):
        record.content["app.note"] = TEXT

    return add_note


@pytest.fixture
def exported(monkeypatch, configure):
    configure(snapshot_rate=1)

    def through(kinds):
        gate = Gate([kind() for kind in kinds], [sink := Mock()])
        provider = TracerProvider(active_span_processor=gate, shutdown_on_exit=False)
        provider.add_span_processor(SimpleSpanProcessor(exporter := InMemorySpanExporter()))
        monkeypatch.setattr(runtime, "recorder", GateRecorder(Gate.install(provider)))
        with pytest.raises(ValueError), spanloom.get_tracer().span("ours", input_snapshot=TEXT):
            raise ValueError(TEXT)
        if Classify in kinds:  # without it, another library's attributes never become content
            theirs = {"gen_ai.operation.name": "chat", "gen_ai.input.messages": TEXT}
            provider.get_tracer("library").start_span("chat", attributes=theirs).end()
        provider.shutdown()
        assert {bool(record.content) for call in sink.accept.call_args_list for record in call.args[0]} == {False}
        return exporter.get_finished_spans()

    return through


@pytest.mark.parametrize("count", range(5))
def test_no_list_of_stages_lets_raw_content_out(exported, count):
    for kinds in permutations((Classify, WithholdExceptionText, Render, Redact, Limit, own_stage), count):
        spans = exported(kinds)
        assert len(spans) == 1 + (Classify in kinds)
        text = "".join(span.to_json() for span in spans)
        assert "ann@example.com" not in text, kinds
        assert Render in kinds or "write to" not in text, kinds


@pytest.mark.parametrize("middle", [(Render,), (Render, Render), (Render, own_stage)])
def test_rendered_content_crosses(exported, middle):
    ours, theirs = exported((Classify, *middle, Redact, Limit))
    crossed = ours.attributes["spanloom.input"], ours.status.description, theirs.attributes["gen_ai.input.messages"]
    assert set(crossed) == {"write to [REDACTED:email]"}
    assert "app.note" not in ours.attributes
