"""Spans per second through one Collector, on the shipped configuration with its queue on disk.

    make -C collector-config collector test-programs && python -m benchmarks.collector

The sender and the backend share the machine with the Collector, so size a fleet by spans per CPU-second.
"""

import json
import math
import os
import re
import tempfile
import threading
import time
import uuid
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

from spanloom.semconv import attributes as A
from tests.collector.programs import Collector, Kafka, until
from tests.collector.traffic import CHAT, NODE, SPANLOOM, post, span, span_request

SECONDS = 4
TASKS_IN_REQUEST = 50
TARGET, UTILISATION = 100_000, 0.6
_STAMP = b"\xfe\xed\xfa\xce\xfe\xed"  # the part of each trace id that differs from request to request
_SENTENCE = "The kettle from order 1042 arrived damaged, so the customer asks for a refund to the original card. "
_MESSAGES = json.dumps([{"role": "user", "parts": [{"type": "text", "content": _SENTENCE * 20}]}])


class Discard(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self) -> None:
        self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response(200)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *_: Any) -> None:
        pass


def task(from_sdk: bool, content: bool) -> Iterator[Any]:
    """Ten spans: an agent, five model calls and four tool calls."""
    session = str(uuid.uuid4())
    ids = {A.SESSION_ID: session, A.CONVERSATION_ID: session, A.USER_ID: "customer-7"}

    def typed(kind: str) -> dict[str, Any]:
        return ids | {A.SPAN_TYPE: kind, A.STATUS: "success"} if from_sdk else ids

    root = span("invoke_agent support", typed("agent_step") | {A.OPERATION: "invoke_agent", A.AGENT_NAME: "support"})
    root.trace_id = _STAMP + root.trace_id[len(_STAMP) :]
    for _ in range(5):
        reply = {
            A.RESPONSE_MODEL: "gpt-4o-mini-2024-07-18",
            A.RESPONSE_ID: f"chatcmpl-{uuid.uuid4().hex}",
            A.FINISH_REASONS: ["tool_calls"],
            A.SERVER_ADDRESS: "api.openai.com",
            A.SERVER_PORT: 443,
        }
        messages = {A.INPUT_MESSAGES: _MESSAGES} if content else {}
        yield span("chat gpt-4o-mini", typed("llm_call") | CHAT | reply | messages, parent=root)
    for _ in range(4):
        call = {
            A.OPERATION: "execute_tool",
            A.TOOL_NAME: "look_up_order",
            A.TOOL_CALL_ID: "call_OEikVFXK8h7goki7yiodLe",
        }
        yield span("execute_tool look_up_order", typed("tool_call") | call, parent=root)
    yield root


def cpu_seconds(collector: Collector) -> float:
    fields = Path(f"/proc/{collector.process.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def peak_megabytes(collector: Collector) -> int:
    return int(re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{collector.process.pid}/status").read_text())[0]) // 1024


def is_drained(collector: Collector, spans: int) -> bool:
    accepted = collector.total("otelcol_receiver_accepted_spans", port="TELEMETRY")
    return accepted >= spans and not collector.total("otelcol_exporter_queue_size", port="TELEMETRY")


def measure(tiers: dict[str, Collector], from_sdk: bool, content: bool = False) -> None:
    """Sends to the first tier for a fixed time, and waits until all have passed the spans on."""
    spans = [each for _ in range(TASKS_IN_REQUEST) for each in task(from_sdk, content)]
    body = span_request(spans, SPANLOOM if from_sdk else NODE)
    url = f"{next(iter(tiers.values())).url}/v1/traces"
    post(url, body)  # the first request waits for a Kafka consumer to join
    until(lambda: all(is_drained(each, len(spans)) for each in tiers.values()))
    before = {name: cpu_seconds(each) for name, each in tiers.items()}
    began = time.monotonic()

    def send(_: int) -> int:
        sent = 0
        while time.monotonic() < began + SECONDS:
            post(url, body.replace(_STAMP, os.urandom(len(_STAMP))))
            sent += len(spans)
        return sent

    with ThreadPoolExecutor(3) as pool:
        total = sum(pool.map(send, range(3)))
    until(lambda: all(is_drained(each, len(spans) + total) for each in tiers.values()))
    rate = total / (time.monotonic() - began)
    for name, each in tiers.items():
        per_cpu = total / (cpu_seconds(each) - before[name])
        cores = math.ceil(TARGET / per_cpu / UTILISATION)
        print(
            f"| {name} | {len(body) // len(spans)} | {rate:,.0f} | {per_cpu:,.0f} | {peak_megabytes(each)} | {cores} |"
        )


def main() -> None:
    backend = ThreadingHTTPServer(("127.0.0.1", 0), Discard)
    threading.Thread(target=backend.serve_forever, daemon=True).start()
    env = {"JAEGER_OTLP_ENDPOINT": f"http://127.0.0.1:{backend.server_port}", "SPANLOOM_MEMORY_MIB": 8000}
    sizing = f"Cores for {TARGET:,}/s at {UTILISATION:.0%}"
    print(f"| Traffic | Bytes a span | Spans/s | Spans per CPU-second | Peak MB | {sizing} |")
    print("|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder, ExitStack() as running:

        def started(program: Any, *files: str, **more: str) -> Any:
            each = program(tempfile.mkdtemp(dir=folder), *files, **(env | more if files else {})).start()
            running.callback(each.kill)
            return each

        jaeger, sampling = "backends/jaeger.yaml", "features/sampling.yaml"
        for name, files, more, from_sdk, content in (
            ("Python SDK", [], {}, True, False),
            ("Python SDK, snapshots", [], {}, True, True),
            ("Python SDK, tail sampling", [sampling], {}, True, False),
            ("Other languages, content removed", [], {}, False, True),
            ("Other languages, content redacted", [], {"SPANLOOM_GATEWAY_CONTENT": "true"}, False, True),
        ):
            measure({name: started(Collector, jaeger, *files, **more)}, from_sdk, content)
            running.close()

        kafka = started(Kafka)
        kafka.create_topics()
        brokers = {"SPANLOOM_KAFKA_BROKERS": f"[{kafka.address}]"}
        intake = started(Collector, "features/kafka-out.yaml", **brokers)
        gateway = started(Collector, "features/kafka-in.yaml", sampling, jaeger, **brokers)
        measure({"Python SDK, fleet: intake": intake, "Python SDK, fleet: sampling gateway": gateway}, from_sdk=True)


if __name__ == "__main__":
    main()
