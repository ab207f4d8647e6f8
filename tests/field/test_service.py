"""A FastAPI service under real servers, with the built wheel and the stock web, HTTP and logging instrumentors."""

import json
import os
import re
import signal
import socket
import subprocess
import sys
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import replace
from http.client import HTTPConnection
from pathlib import Path
from types import SimpleNamespace

import pytest

from spanloom.semconv import attributes as A
from support.launch import ROOT
from support.packages import install
from support.provider import USAGE, Provider, Reply, ToolCall, chat, chat_stream, error
from support.receiver import Receiver

pytestmark = pytest.mark.end_to_end

STOCK = (
    *(f"opentelemetry-instrumentation-{name}==0.67b1" for name in ("fastapi", "asgi", "httpx")),
    "opentelemetry-instrumentation-logging==0.67b2",
    "opentelemetry-util-http==0.67b2",
    "asgiref",
    "a2wsgi",
    "uvicorn-worker",
)
GUNICORN = "gunicorn --workers 2 --log-level warning --no-control-socket --bind fd://{} "
ASGI = GUNICORN + "--worker-class uvicorn_worker.UvicornWorker service:app"
SERVERS = {
    "uvicorn": ("uvicorn --log-level warning --fd {} service:app", "http"),
    "gunicorn-uvicorn": (ASGI, "grpc"),
    "gunicorn-uvicorn-preload": (ASGI + " --preload", "http"),
    "gunicorn-sync": (GUNICORN + "service:wsgi", "http"),
    "gunicorn-sync-preload": (GUNICORN + "service:wsgi --preload", "grpc"),
}
# The user's name says what the provider does.
REQUESTS = {f"{path}-{number}": f"/{path}" for number in range(6) for path in ("ask", "agent", "stream")}
REQUESTS |= {"leaves": "/stream", "refused": "/ask", "unparsed": "/number"}
SERVER, CLIENT = 2, 3


def answer(request):
    body = request.json
    text = f"zebra answer to {body['user']}"
    if body["user"] == "refused":
        return error(400, "You said zebra")
    if body.get("stream"):
        return replace(chat_stream(text + " on" * 300 * (body["user"] == "leaves")), chunk_delay=0.02)
    if "tools" in body and len(body["messages"]) == 1:
        # Every run has the same question and call id, as with a cache or a deterministic model.
        return Reply(chat(tool_calls=[ToolCall("look_up", {"order": "zebra"}, "call_1")]), delay=0.05)
    return Reply(chat(text), delay=0.05)


def send(port, path, user=None):
    with closing(HTTPConnection("127.0.0.1", port, timeout=90)) as connection:
        body = user and json.dumps({"user": user, "text": "zebra question"})
        connection.request("POST" if user else "GET", path, body, {"content-type": "application/json"})
        with connection.getresponse() as reply:
            return reply.read(5 if user == "leaves" else None).decode()


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    return install(tmp_path_factory.mktemp("wheel"), ROOT)


@pytest.fixture(scope="module", params=SERVERS)
def run(request, packages, wheel):
    """Sends all requests at once, ends the server with SIGTERM, and gives what the backend got."""
    command, protocol = SERVERS[request.param]
    programs = Path(sys.executable).parent
    with Provider(default=answer) as provider, Receiver(protocol) as receiver:
        env = {**os.environ, **receiver.env, "OPENAI_BASE_URL": provider.url + "/v1", "OPENAI_API_KEY": "zebra-key"}
        env["PYTHONPATH"] = os.pathsep.join(map(str, (wheel, packages(*STOCK), Path(__file__).parent)))
        env |= {"OTEL_PYTHON_FASTAPI_EXCLUDED_URLS": "health", "SPANLOOM_EXPORT_LOGS": "true"}
        with socket.create_server(("127.0.0.1", 0)) as listener:
            program, *arguments = command.format(listener.fileno()).split()
            port = listener.getsockname()[1]
            server = subprocess.Popen(
                [programs / "opentelemetry-instrument", programs / program, *arguments],
                env=env,
                cwd=wheel,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
                pass_fds=[listener.fileno()],
                start_new_session=True,
            )
        try:
            workers = set()  # gunicorn misses a SIGTERM that reaches a worker while it boots, so wait for each
            while len(workers) < (2 if program == "gunicorn" else 1):
                health = json.loads(send(port, "/health"))
                workers.add(health["pid"])
            assert Path(health["spanloom"]).is_relative_to(wheel)
            with ThreadPoolExecutor(len(REQUESTS)) as pool:
                replies = dict(zip(REQUESTS, pool.map(send, [port] * 99, REQUESTS.values(), REQUESTS), strict=True))
            server.terminate()
            output, _ = server.communicate(timeout=90)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(server.pid, signal.SIGKILL)
    assert server.returncode == (0 if program == "gunicorn" else -signal.SIGTERM), output
    traces = defaultdict(list)
    for span in receiver.spans:
        traces[span.trace_id].append(span)
    return SimpleNamespace(
        receiver=receiver, provider=provider, replies=replies, output=output, traces=list(traces.values())
    )


def trace_of(run, user):
    (spans,) = [spans for spans in run.traces if any(span.attributes.get(A.USER_ID) == user for span in spans)]
    return spans


def calls(spans):
    return [span for span in spans if span.attributes.get(A.SPAN_TYPE) == "llm_call"]


def tree(spans, parent=""):
    """Without the ASGI instrumentor's span for each message."""
    below = [span for span in spans if span.parent_id == parent and not span.name.endswith((" send", " receive"))]
    return [(span.name, *tree(spans, span.span_id)) for span in sorted(below, key=lambda span: span.start_ns)]


def test_each_request_is_one_trace_under_its_web_span(run):
    call = "chat gpt-4o-mini", ("POST",)
    task = (
        "invoke_agent agent",
        ("step 1: look_up", call, ("execute_tool look_up", ("tool_result look_up",))),
        call,
        ("answer",),
    )
    assert len(run.traces) == len(REQUESTS)
    for user, path in REQUESTS.items():
        spans = trace_of(run, user)
        assert tree(spans) == [(f"POST {path}", task if path == "/agent" else call)], user
        assert {span.parent_id for span in spans} <= {"", *(span.span_id for span in spans)}


def test_concurrent_requests_keep_their_own_replies_ids_and_logs(run):
    for user in REQUESTS:
        spans = trace_of(run, user)
        assert {span.attributes.get(A.USER_ID, user) for span in spans} == {user}
        assert [span.attributes.get(A.USER_ID) for span in spans if span.kind == SERVER] == [user]
        sent = {
            each.headers["traceparent"].split("-")[2] for each in run.provider.requests if each.json["user"] == user
        }
        assert sent == {span.span_id for span in spans if span.name == "POST"}
        if "-" in user:
            assert run.replies[user].strip('"') == f"zebra answer to {user}"
        if user.startswith("ask"):
            (line,) = [log for log in run.receiver.logs if log.body == f"answered {user}"]
            assert (line.trace_id, line.attributes[A.USER_ID]) == (spans[0].trace_id, user)


def test_every_call_is_counted_once(run):
    spans = run.receiver.spans
    assert len({span.span_id for span in spans}) == len(spans)
    assert len(calls(spans)) == len(run.provider.requests) == 27
    latest = {repr(each.resource): each for each in run.receiver.metrics if each.name == "gen_ai.client.token.usage"}
    points = [point for metric in latest.values() for point in metric.points]
    measured = sum(point.proto.sum for point in points if point.attributes["gen_ai.token.type"] == "output")
    assert sum(span.attributes.get(A.OUTPUT_TOKENS, 0) for span in spans) == measured == 25 * USAGE.output


def test_outcomes(run):
    outcomes = {user: {call.attributes["spanloom.status"] for call in calls(trace_of(run, user))} for user in REQUESTS}
    assert outcomes == {user: {"success"} for user in REQUESTS} | {"leaves": {"cancelled"}, "refused": {"failed"}}
    for user, kind in ("refused", "BadRequestError"), ("unparsed", "ValueError"):
        types = {event.attributes["exception.type"] for span in trace_of(run, user) for event in span.events}
        assert [name.rpartition(".")[2] for name in types] == [kind]


def test_no_content_leaves_and_nothing_is_said(run):
    assert b"zebra" not in run.receiver.raw
    # The server reports the two requests that failed.
    expected = r"$| |Traceback|.*Exception in ASGI application|.*Error handling request|ValueError|openai.BadRequest"
    assert [line for line in run.output.splitlines() if not re.match(expected, line)] == []
