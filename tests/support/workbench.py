"""Spans for the workbench's tests, and a real server to send them to."""

import base64
import itertools
import re
import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager

import httpx
from google.protobuf.json_format import MessageToDict
from opentelemetry.proto.trace.v1.trace_pb2 import TracesData

from spanloom.backends.encoding import encode_request
from spanloom.semconv import attributes as A
from spanloom.semconv.operation import Operation, encode
from spanloom.semconv.record import ERROR, UNSET, Scope, SpanRecord

NOW_NS = time.time_ns() // 10**9 * 10**9 - 3600 * 10**9
RESOURCE = {"service.name": "shop"}
PROTOBUF = {"content-type": "application/x-protobuf"}
_ids = itertools.count(0xA000)


def new_trace_id():
    return next(_ids) * 0x9E3779B97F4A7C15F39CC0605CEDC835 % 2**128


def span(type, name, parent=None, start=0.0, end=1.0, trace_id=None, extra=None, **fields):
    """A record from `Operation` fields, content included. Times are seconds from an hour ago."""
    metadata, content = encode(Operation(type=type, name=name, extra=extra, **fields))
    return SpanRecord(
        trace_id=parent.trace_id if parent else trace_id or new_trace_id(),
        span_id=next(_ids),
        parent_id=parent.span_id if parent else 0,
        name=name,
        start_ns=NOW_NS + int(start * 1e9),
        end_ns=NOW_NS + int(end * 1e9),
        attributes=metadata | content,
        resource=RESOURCE,
        scope=Scope("spanloom"),
        status_code=ERROR if metadata[A.STATUS] == "failed" else UNSET,
    )


def refund_task(parent=None, start=0.0, trace_id=None, status="success", say=None, **ids):
    """Four spans, the root first: 330 tokens, $0.003 and 10 s. `ids` are keywords such as `user_id`."""
    extra = {A.CORRELATION[name]: value for name, value in ({"workflow_id": "refunds"} | ids).items()}
    messages = say and f'[{{"role":"user","parts":[{{"type":"text","content":"{say}"}}]}}]'
    root = span(
        "agent_step", "invoke_agent refunds", parent, start, start + 10, trace_id, extra, task=True, status=status
    )

    def child(type, name, begin, end, **fields):
        return span(type, name, root, start + begin, start + end, extra=extra, **fields)

    chat = {"operation": "chat", "request_model": "gpt-4o-mini", "input_messages": messages}
    return [
        root,
        child("llm_call", "chat gpt-4o-mini", 0, 2, input_tokens=100, output_tokens=10, cost=0.001, **chat),
        child("tool_call", "execute_tool get_order", 2, 5, operation="execute_tool", tool_name="get_order"),
        child("llm_call", "chat gpt-4o-mini", 5, 9, input_tokens=200, output_tokens=20, cost=0.002, **chat),
    ]


def otlp_json(records):
    """As the Collector's file exporter writes it: protobuf's JSON, with ids in hex and enumerations as numbers."""
    request = MessageToDict(TracesData.FromString(encode_request(records)), use_integers_for_enums=True)
    for span in (
        s for resource in request["resourceSpans"] for scope in resource["scopeSpans"] for s in scope["spans"]
    ):
        for part in (span, *span.get("links", ())):
            for key in part.keys() & {"traceId", "spanId", "parentSpanId"}:
                part[key] = base64.b64decode(part[key]).hex()
    return request


def bearer(token):
    return {"authorization": f"Bearer {token}"} if token else {}


def send(client, records, token=None):
    return client.post("/v1/traces", content=encode_request(records), headers=PROTOBUF | bearer(token))


@contextmanager
def serving(path, jobs=()):
    """An httpx client of a workbench in this process. `client.base_url` is its address."""
    import uvicorn

    from spanloom.workbench.server import build_app

    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        server = uvicorn.Server(uvicorn.Config(build_app(path, jobs), log_config=None, ws="none", access_log=False))
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            while not server.started and thread.is_alive():
                time.sleep(0.005)
            url = f"http://127.0.0.1:{listener.getsockname()[1]}"
            with httpx.Client(base_url=url, timeout=60, trust_env=False, verify=False) as client:
                yield client
        finally:
            server.should_exit = True
            thread.join()


@contextmanager
def server_process(db, env=None):
    """The same, of `spanloom serve` with its jobs. It ends with SIGKILL."""
    command = [sys.executable, "-m", "spanloom.cli", "serve", "--port", "0", "--db", db]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=env) as process:
        try:
            url = re.search(r"http://[\d.:]+", process.stderr.readline())[0]
            with httpx.Client(base_url=url, timeout=60, trust_env=False) as client:
                yield client
        finally:
            process.kill()


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline, "it did not happen within a minute"
        time.sleep(0.01)
