"""Logs and events as a backend gets them from an application under the launcher."""

from importlib.metadata import version

import pytest
from metrics.launched import run

from support.provider import Provider, ToolCall, chat, error
from support.receiver import Receiver

pytestmark = pytest.mark.end_to_end

LOGS = {"SPANLOOM_EXPORT_LOGS": "true"}
MODE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
PREAMBLE = """
import logging, os
from importlib import import_module
from opentelemetry import trace
from spanloom.processors.engine.otel import logs, sdk_logs
LoggerProvider, export = sdk_logs.LoggerProvider, import_module(sdk_logs.__name__ + ".export")
log, tracer = logging.getLogger("app"), trace.get_tracer("app")
"""
# On a busy machine, the flush at exit may run out of time.
FLUSH = "\ngetattr(trace.get_tracer_provider(), 'force_flush', bool)()"
OPENAI = """
import openai
client = openai.OpenAI(base_url=os.environ["PROVIDER"] + "/v1", api_key="test", max_retries=0)
def ask(prompt="MARKER a@example.com"):
    client.chat.completions.create(model="gpt-4o-mini", messages=[{"role": "user", "content": prompt}])
"""


def exported(app, *replies, **env):
    with Receiver() as receiver, Provider(*replies) as provider:
        receiver.done = run(PREAMBLE + app + FLUSH, receiver, PROVIDER=provider.url, **env)
    return receiver


@pytest.mark.parametrize(
    ("env", "bodies"),
    [
        ({}, []),
        (LOGS, ["hello"]),
        ({"OTEL_LOGS_EXPORTER": "otlp"}, ["hello"]),
        ({"OTEL_LOGS_EXPORTER": "otlp", "SPANLOOM_EXPORT_LOGS": "false"}, []),
    ],
)
def test_logs_leave_only_on_request(env, bodies):
    assert [log.body for log in exported("log.warning('hello')", **env).logs] == bodies


def test_a_record_has_its_span_ids_and_fields():
    app = """
with tracer.start_as_current_span("request"):
    with tracer.start_as_current_span("chat", attributes={"gen_ai.operation.name": "chat", "session.id": "s-1"}):
        pass
    trace.get_tracer_provider().force_flush()
    log.error("order %d \\ud800", 7, extra={"cart": {"items": ["a", "b"]}, "thing": object(), "big": 10**30})
"""
    receiver = exported(app, SPANLOOM_USER_ID="ann@example.com", **LOGS)
    [log], [request] = receiver.logs, [span for span in receiver.spans if span.name == "request"]
    assert (log.body, log.severity, log.scope) == ("order 7 ?", 17, "app")
    assert (log.trace_id, log.span_id) == (request.trace_id, request.span_id)
    assert log.attributes["session.id"] == log.attributes["gen_ai.conversation.id"] == "s-1"
    assert (log.attributes["cart"], log.attributes["thing"]) == ({"items": ["a", "b"]}, "<object>")
    assert log.attributes["user.id"] and b"ann@" not in receiver.raw
    assert log.resource["telemetry.distro.name"] == "spanloom"


def test_a_log_from_a_hand_written_loops_tool_joins_its_task():
    app = f"""{OPENAI}
messages = [{{"role": "user", "content": "Where is my order?"}}]
said = client.chat.completions.create(model="gpt-4o-mini", messages=messages, user="u-1").choices[0].message
log.warning("searching")
messages += [said, {{"role": "tool", "tool_call_id": said.tool_calls[0].id, "content": "sent"}}]
client.chat.completions.create(model="gpt-4o-mini", messages=messages, user="u-1")
"""
    receiver = exported(app, chat(tool_calls=[ToolCall("search")]), chat("Sent."), **LOGS)
    [log] = receiver.logs
    assert {span.trace_id for span in receiver.spans} == {log.trace_id}
    assert log.attributes["user.id"] == "u-1"


def test_what_the_application_prints_does_not_change():
    app = """
log.warning("last resort")
logging.basicConfig(level="INFO", format="%(levelname)s %(funcName)s %(lineno)d %(message)s")
log.info("configured for ann@example.com")
log.debug("too low")
import logging.config
logging.config.dictConfig({"version": 1, "disable_existing_loggers": False, "root": {"handlers": []}})
log.info("reconfigured")
log.propagate = False
log.warning("kept apart")
print(logging.root.handlers)
"""
    receiver, plain = exported(app, **LOGS), exported(app, launcher=False).done
    assert (receiver.done.stdout, receiver.done.stderr) == (plain.stdout, plain.stderr)
    assert [log.body for log in receiver.logs] == ["last resort", "configured for [REDACTED:email]", "reconfigured"]


def test_every_processor_gets_redacted_records_cut_only_afterwards():
    app = """
card = {"card": "the long card 4111 1111 1111 1111"}
for provider in (logs.get_logger_provider(), LoggerProvider()):
    provider.add_log_record_processor(export.SimpleLogRecordProcessor(export.ConsoleLogRecordExporter()))
    body = {"to": ["a@example.com"], "password": "MARKER"}
    provider.get_logger("s@example.com").emit(body=body, event_name="e@example.com", attributes=card)
try:
    raise ValueError("for b@example.com")
except ValueError:
    log.exception("from 203.0.113.9", extra={**card, "api_key": "MARKER"})
"""
    env = {"OTEL_RESOURCE_ATTRIBUTES": "owner=c@example.com", "OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT": "24"}
    receiver = exported(app, SPANLOOM_SNAPSHOT_RATE="1", **env, **LOGS)
    assert receiver.logs[-1].attributes["exception.message"] == "for [REDACTED:email]"
    assert len(receiver.logs[-1].attributes["card"]) == 24
    assert receiver.done.stdout.count('"body"') == 3
    for private in ("@example.com", "MARKER", "4111 1111", "203.0.113.9"):
        assert private.encode() not in receiver.raw and private not in receiver.done.stdout


QUOTING = f"""{OPENAI}
import traceback
logging.basicConfig(level="DEBUG")
try:
    ask()
except openai.BadRequestError as error:
    kept = error
    log.exception("attached")
    log.error(f"formatted {{error}} {{error!r}} {{error.body}}", extra={{"why": str(error)}})
    log.error("inner " + error.body["message"])
    try:
        raise RuntimeError("wrapped up") from error
    except RuntimeError:
        log.error("trace " + traceback.format_exc())
log.error("argument %s", kept)
log.error("gathered %s", [1, kept])
logging.getLogger("openai.agents").error("Error getting response: " + "MARK" + "ER", extra={{"input": "MARKER"}})
events = logs.get_logger("peer")
events.emit(event_name="gen_ai.user.message", body={{"content": "MARKER"}}, attributes={{"gen_ai.system": "openai"}})
events.emit(attributes={{"event.name": "gen_ai.choice", "text": "MARKER"}}, body="MARKER")
raised = {{"exception": kept}} if hasattr(logs.LogRecord(), "exception") else {{}}  # since OpenTelemetry 1.42
events.emit(body="other", attributes={{"gen_ai.input.messages": "MARKER", "gen_ai.prompt": "MARKER"}}, **raised)
"""


@pytest.mark.parametrize("env", [{}, {"SPANLOOM_SNAPSHOT_RATE": "1", "SPANLOOM_CAPTURE_INPUT": "false"}])
def test_without_a_snapshot_no_log_quotes_the_conversation(env):
    receiver = exported(QUOTING, error(400, "Cannot read 'MARKER'\nat \"all\""), **env, **LOGS)
    assert "MARKER" in receiver.done.stderr
    assert not [log for log in receiver.logs if "MARKER" in repr(log)]
    assert env or b"MARKER" not in receiver.raw
    ours = {log.body.split()[0]: log for log in receiver.logs if log.scope == "app"}
    assert list(ours) == ["attached", "formatted", "inner", "trace", "argument", "gathered"]
    assert ours["attached"].attributes["exception.type"] == "openai.BadRequestError"
    assert ", in ask" in ours["attached"].attributes["exception.stacktrace"]
    assert [log.attributes.get("gen_ai.system") for log in receiver.logs if log.scope == "peer"] == [
        "openai",
        None,
        None,
    ]


def test_a_failure_that_is_quoted_later_is_withheld_and_a_transports_news_is_not():
    app = f"""{OPENAI}
try:
    ask()
except openai.BadRequestError as error:
    said = str(error)
log.warning("Retrying, as it raised " + said)
logging.getLogger("botocore.retries").warning("Slowing down")
"""
    receiver = exported(app, error(400, "Cannot read MARKER"), **LOGS)
    assert [log.body for log in receiver.logs] == ["Retrying, as it raised [content withheld]", "Slowing down"]


def test_a_short_exception_message_is_withheld_from_a_repr_or_a_traceback():
    app = """
import traceback
name = "Ana"
try:
    raise ValueError(name)
except ValueError as error:
    log.error("Analysis failed: %r", error)
    log.error(traceback.format_exc())
"""
    line, stack = (log.body for log in exported(app, **LOGS).logs)
    assert line == "Analysis failed: [content withheld]"
    assert "Traceback" in stack and "Ana" not in stack


def test_with_a_snapshot_logs_keep_their_content_redacted():
    receiver = exported(QUOTING, error(400, "Cannot read MARKER a@example.com"), SPANLOOM_SNAPSHOT_RATE="1", **LOGS)
    assert all("MARKER" in repr(log) for log in receiver.logs if log.scope in ("app", "peer"))
    assert any(log.scope.startswith("openai._") for log in receiver.logs)
    assert b"a@example.com" not in receiver.raw


def test_a_record_that_cannot_be_redacted_is_dropped_and_nothing_loops():
    app = """
from spanloom.processors import redaction
logging.basicConfig(level="DEBUG")
class Unprintable(Exception):
    def __repr__(self): return "MARKER"
    def __str__(self): raise TypeError
@redaction.add_redactor
def chatty(text):
    log.info("redacting")
    if "MARKER" in text:
        raise ValueError
    return text
log.info("MARKER")
log.info("%r", Unprintable())
log.info("%d", "MARKER")
log.info("fine")
import time; time.sleep(0.5)
"""
    receiver = exported(app, faults=True, **LOGS)
    assert b"MARKER" not in receiver.raw
    assert "fine" in [log.body for log in receiver.logs] and len(receiver.logs) < 100


def test_a_burst_is_not_lost():
    receiver = exported("log.addHandler(logging.NullHandler())\nfor n in range(5000): log.warning('%d', n)", **LOGS)
    assert sorted(int(log.body) for log in receiver.logs) == list(range(5000))


def test_the_stock_logging_instrumentation_does_not_double_records(packages):
    folder = packages(f"opentelemetry-instrumentation-logging=={version('opentelemetry-instrumentation')}")
    if not (folder / "opentelemetry/instrumentation/logging/handler.py").exists():
        pytest.skip("this release of it exports no logs")
    app = "assert logging.root.handlers; log.warning('failed: %s', ValueError('the MARKER text'))"
    receiver = exported(app, PYTHONPATH=folder, **LOGS)
    assert [log.body for log in receiver.logs] == ["failed: [content withheld]"]


def test_a_provider_that_exists_is_joined():
    app = """
from spanloom import startup
logs.set_logger_provider(provider := LoggerProvider())
provider.add_log_record_processor(export.SimpleLogRecordProcessor(export.ConsoleLogRecordExporter()))
startup.start()
log.warning("to ann@example.com")
"""
    receiver = exported(app, launcher=False, **LOGS)
    assert receiver.done.stdout.count("to [REDACTED:email]") == 1 and not receiver.logs


@pytest.mark.parametrize("rate", ["0", "1"])
def test_an_evaluation_is_also_an_event(rate):
    app = """
score = {"name": "helpful", "score.value": 0.5, "explanation": "MARKER"}
with tracer.start_as_current_span("answer"):
    attributes = {"spanloom.span.type": "evaluation"} | {"gen_ai.evaluation." + key: score[key] for key in score}
    tracer.start_span("evaluation", attributes=attributes).end()
"""
    receiver = exported(app, SPANLOOM_SNAPSHOT_RATE=rate)
    [event], [answer] = receiver.logs, [span for span in receiver.spans if span.name == "answer"]
    assert (event.event_name, event.span_id) == ("gen_ai.evaluation.result", answer.span_id)
    assert event.attributes["gen_ai.evaluation.score.value"] == 0.5
    assert ("gen_ai.evaluation.explanation" in event.attributes) == (rate == "1")


@pytest.mark.parametrize("mode", ["SPAN_ONLY", "EVENT_ONLY", "SPAN_AND_EVENT"])
def test_content_goes_where_the_mode_says(mode):
    app = f"""{OPENAI}
ask()
attributes = {{"gen_ai.operation.name": "execute_tool", "tool.description": "MARKER", "output.value": "MARKER"}}
with tracer.start_as_current_span("tool", attributes=attributes) as span:
    span.record_exception(ValueError("MARK" + "ER"))
    span.set_status(trace.StatusCode.ERROR, "MARKER")
"""
    receiver = exported(app, chat("MARKER too"), **{MODE: mode})
    on_spans = b"".join(request.body for request in receiver.requests if request.signal == "traces")
    assert (b"MARKER" in on_spans) == (mode != "EVENT_ONLY")
    assert len(receiver.logs) == (mode != "SPAN_ONLY")
    for event in receiver.logs:
        assert event.event_name == "gen_ai.client.inference.operation.details"
        assert event.span_id in [span.span_id for span in receiver.spans if span.name == "chat gpt-4o-mini"]
        assert event.attributes["gen_ai.input.messages"][0]["parts"][0]["content"] == "MARKER [REDACTED:email]"
        assert event.attributes["gen_ai.usage.input_tokens"] == 12
