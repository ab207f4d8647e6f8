"""`opentelemetry-instrument python app.py`, as a user runs it."""

import json

import pytest

from support.launch import ROOT, launch
from support.provider import chat
from support.receiver import Receiver

ONE_CALL = """
    import sys, openai
    client = openai.OpenAI(base_url=sys.argv[1], api_key="k")
    client.chat.completions.create(model="gpt-4o-mini", messages=[{"role": "user", "content": "Hi"}])
"""


@pytest.mark.parametrize("protocol", ["http", "grpc"])
def test_the_example_is_one_trace_over_otlp(tmp_path, protocol):
    with Receiver(protocol) as receiver:
        env = {**receiver.env, "OTEL_RESOURCE_ATTRIBUTES": "deployment.environment.name=development"}
        launch(tmp_path, ROOT / "examples" / "support_agent.py", env=env)
    assert len({span.trace_id for span in receiver.spans}) == 1
    assert [span.name for span in receiver.spans if not span.parent_id] == ["invoke_agent answer"]
    types = {span.attributes["spanloom.span.type"] for span in receiver.spans}
    assert types == {"agent_step", "llm_call", "tool_call", "tool_result", "rag_query"}
    assert b"arrived damaged" in receiver.raw and b"[REDACTED:card]" in receiver.raw
    assert b"4242 4242" not in receiver.raw and b"customer@example.com" not in receiver.raw
    assert receiver.metrics


def test_start_up_imports_no_traced_library(tmp_path):
    done = launch(
        tmp_path, "import sys, json; print(json.dumps(list(sys.modules)))", env={"OTEL_TRACES_EXPORTER": "tree"}
    )
    heavy = {"openai", "anthropic", "langchain_core", "pydantic", "grpc", "genai_prices", "sqlite3"}
    assert (heavy & set(json.loads(done.stdout)), done.stderr) == (set(), "")


@pytest.mark.parametrize(
    "env",
    [
        {"OTEL_TRACES_EXPORTER": "none"},
        {"OTEL_SDK_DISABLED": "true"},
        {"OTEL_PYTHON_DISABLED_INSTRUMENTATIONS": "openai,models"},
    ],
)
def test_switched_off_patches_nothing(tmp_path, env):
    source = "import openai; print(hasattr(openai.OpenAI.request, '__wrapped__'))"
    assert launch(tmp_path, source, env=env).stdout == "False\n"


def test_the_exit_status_is_the_application_s(tmp_path, provider):
    provider.queue(chat())
    done = launch(tmp_path, ONE_CALL + "    sys.exit(3)", provider.url, check=False)
    assert done.returncode == 3
    assert "chat gpt-4o-mini" in done.stderr


def test_a_wrong_setting_gets_one_message(tmp_path):
    done = launch(tmp_path, "pass", env={"SPANLOOM_SNAPSHOT_RATE": "10%"})
    assert done.stderr == "spanloom: SPANLOOM_SNAPSHOT_RATE='10%' is not a number from 0 to 1; using 0.0\n"


def test_a_stream_left_open_at_exit_is_reported(tmp_path, provider):
    from support.provider import chat_stream

    provider.queue(chat_stream())
    with Receiver() as receiver:
        launch(
            tmp_path,
            ONE_CALL.replace("client.chat", "kept = client.chat").replace("}])", "}], stream=True)"),
            provider.url,
            env=receiver.env,
        )
    assert [span.attributes["spanloom.status"] for span in receiver.spans] == ["cancelled"]


def test_an_application_that_builds_its_own_provider(tmp_path, provider):
    """Under the launcher the global provider is taken, but the application's exporter must still get its spans."""
    provider.queue(chat())
    source = """
    from opentelemetry import trace
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import ConsoleSpanExporter, SimpleSpanProcessor
    own = TracerProvider()
    own.add_span_processor(SimpleSpanProcessor(ConsoleSpanExporter()))
    trace.set_tracer_provider(own)
    own.get_tracer("app").start_span("direct a@example.com").end()
    """
    done = launch(tmp_path, source + ONE_CALL, provider.url)
    assert (
        done.stdout.count('"name": "direct [REDACTED:email]"') == done.stdout.count('"name": "chat gpt-4o-mini"') == 1
    )
    assert "example.com" not in done.stdout


def test_instrument_from_code_twice_after_the_import(tmp_path, provider):
    import subprocess
    import sys
    import textwrap

    provider.queue(chat())
    source = """
    import openai, spanloom
    spanloom.instrument(exporters="tree")
    spanloom.instrument(snapshot_rate=1)
    """
    done = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(source + ONE_CALL), provider.url], capture_output=True, text=True
    )
    assert done.stderr.count("chat gpt-4o-mini") == 1
    assert "Hello there." in done.stderr and "spanloom:" not in done.stderr
