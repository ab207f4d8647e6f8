from opentelemetry import trace

import spanloom
from spanloom.semconv import attributes as A
from support.clients import HI, MODEL, function_tools, openai_client
from support.launch import launch
from support.provider import chat
from support.receiver import Receiver

OWN_SETUP = """
    import spanloom
    from opentelemetry import trace
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.resources import Resource
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    provider = TracerProvider(resource=Resource.create({"service.name": "shop"}))
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    trace.set_tracer_provider(provider)
    with spanloom.get_tracer().span("work"):
        pass
"""


def test_an_application_with_the_usual_setup_code_sends_each_span_once_under_its_own_name(tmp_path):
    with Receiver() as receiver:
        launch(tmp_path, OWN_SETUP, env=receiver.env)
    assert [(span.name, span.resource["service.name"]) for span in receiver.spans] == [("work", "shop")]


def test_a_failed_outcome_inside_a_request_keeps_the_snapshots(provider, spans, configure):
    configure(snapshot_on_failure=True)
    provider.queue(chat("Wrong."))
    with trace.get_tracer("app").start_as_current_span("POST /chat"):
        openai_client(provider).chat.completions.create(model=MODEL, messages=HI, tools=function_tools("weather"))
        spanloom.task_outcome("unhelpful", success=False)
    assert spans.of_type("llm_call")[0].attributes.get(A.SNAPSHOT) == "failure"


def test_its_exporter_is_flushed_at_sigterm(tmp_path):
    script = OWN_SETUP + "    import os; os.kill(os.getpid(), 15); import time; time.sleep(60)\n"
    with Receiver() as receiver:
        assert launch(tmp_path, script, env=receiver.env, check=False).returncode == -15
    assert [span.name for span in receiver.spans] == ["work"]


def test_setup_code_that_runs_twice_sends_nothing_twice(tmp_path):
    with Receiver() as receiver:
        launch(tmp_path, OWN_SETUP * 2, env=receiver.env)
    assert [span.name for span in receiver.spans] == ["work", "work"]


def test_its_sampler_reaches_tracers_that_were_made_before(tmp_path):
    script = """
        from opentelemetry import trace
        from opentelemetry.sdk.trace import TracerProvider, sampling

        tracer = trace.get_tracer("web")
        tracer.start_span("before").end()
        trace.set_tracer_provider(TracerProvider(sampler=sampling.ALWAYS_OFF))
        tracer.start_span("after").end()
    """
    with Receiver() as receiver:
        launch(tmp_path, script, env=receiver.env)
    assert [span.name for span in receiver.spans] == ["before"]
