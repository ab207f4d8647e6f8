"""CPU per span of each exporter, all threads and the HTTP request included, beside the stock OTLP encoder.

Run it from a checkout: python benchmarks/exporters.py
"""

import contextlib
import json
import os
import subprocess
import sys
import time
from pathlib import Path

from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans

from spanloom.backends import build_sinks
from spanloom.backends.encoding import encode_request
from spanloom.processors.engine.sdk_spans import to_readable
from spanloom.semconv import attributes as A
from spanloom.semconv.record import CLIENT, Scope, SpanRecord

RESOURCE = {"service.name": "bench", "telemetry.sdk.language": "python", "telemetry.sdk.name": "opentelemetry"}
RECEIVER = """
import sys
from support.receiver import Receiver
http, grpc = Receiver(), Receiver("grpc")
http.requests = grpc.requests = __import__("collections").deque(maxlen=1)
print(http.url, grpc.url, flush=True)
sys.stdin.read()
"""
WORDS = Path(__file__).read_text().split()


def chat_span(content_bytes):
    """A model call of 25 attributes, whose ids, counts and timings differ from span to span."""
    number = int.from_bytes(os.urandom(8))
    attributes = {
        A.SPAN_TYPE: "llm_call",
        A.STATUS: "success",
        A.OPERATION: "chat",
        A.PROVIDER: "openai",
        A.SERVER_ADDRESS: "api.openai.com",
        A.SERVER_PORT: 443,
        A.API_TYPE: "chat_completions",
        A.REQUEST_MODEL: "gpt-4o-mini",
        A.RESPONSE_MODEL: "gpt-4o-mini-2024-07-18",
        A.TEMPERATURE: 0.2,
        A.MAX_TOKENS: 512,
        A.STREAM: True,
        A.RESPONSE_ID: f"chatcmpl-{number:x}",
        A.FINISH_REASONS: ("stop",),
        A.SERVICE_TIER: "default",
        A.SYSTEM_FINGERPRINT: "fp_0123456789",
        A.INPUT_TOKENS: number % 5000,
        A.OUTPUT_TOKENS: number % 499,
        A.CACHE_READ_TOKENS: 0,
        A.COST: number % 1000 / 1e6,
        A.TIME_TO_FIRST_TOKEN: number % 997 / 1e3,
        A.SESSION_ID: f"session-{number % 200}",
        A.CONVERSATION_ID: f"session-{number % 200}",
        A.USER_ID: f"user-{number % 50}",
        A.PROMPT_VERSION: "1a2b3c4d",
    }
    if content_bytes:
        text = " ".join(WORDS[byte * 2 % len(WORDS)] for byte in os.urandom(content_bytes // 4))[:content_bytes]
        attributes[A.INPUT_MESSAGES] = json.dumps([{"role": "user", "parts": [{"type": "text", "content": text}]}])
    now = time.time_ns()
    return SpanRecord(number, number, 0, "chat gpt-4o-mini", now, now + 10**9, attributes, RESOURCE, Scope("b"), CLIENT)


def microseconds(work, batches):
    """The best batch, after one that warms up."""
    times = []
    for batch in batches:
        start = time.process_time()
        work(batch)
        times.append((time.process_time() - start) / len(batch) * 1e6)
    return min(times[1:])


def delivery(name, **variables):
    os.environ.update(variables)
    (sink,) = build_sinks([name])

    def deliver(batch):
        with open(os.devnull, "w") as nowhere, contextlib.redirect_stderr(nowhere):
            sink.accept(batch)
            assert sink.flush(time.monotonic() + 60)

    return deliver


def main():
    for name in [name for name in os.environ if name.startswith("OTEL_")]:
        del os.environ[name]
    tests = Path(__file__).parent.parent / "tests"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", RECEIVER], cwd=tests, text=True, **pipes) as receiver:
        http, grpc = receiver.stdout.readline().split()
        rows = {
            "our encoder": encode_request,
            "otlp, HTTP": delivery("otlp_proto_http", OTEL_EXPORTER_OTLP_ENDPOINT=http),
            "otlp, gRPC": delivery("otlp_proto_grpc", OTEL_EXPORTER_OTLP_ENDPOINT=grpc),
            "langfuse": delivery("langfuse", LANGFUSE_BASE_URL=http, LANGFUSE_PUBLIC_KEY="p", LANGFUSE_SECRET_KEY="s"),
            "langsmith": delivery("langsmith", LANGSMITH_ENDPOINT=http, LANGSMITH_API_KEY="k"),
            "phoenix": delivery("phoenix", PHOENIX_COLLECTOR_ENDPOINT=http),
            "datadog": delivery("datadog", SPANLOOM_DATADOG_ENDPOINT=http),
            "tree": delivery("tree"),
        }
        sizes = {"no content": (0, 500), "1 kB": (1000, 500), "60 kB": (60_000, 100), "600 kB": (600_000, 10)}
        inputs = [[[chat_span(size) for _ in range(count)] for _ in range(6)] for size, count in sizes.values()]
        print(f"{'µs of CPU per span':20}", *(f"{size:>11}" for size in sizes))
        readable = [[list(map(to_readable, batch)) for batch in batches] for batches in inputs]
        stock = [microseconds(lambda spans: encode_spans(spans).SerializeToString(), each) for each in readable]
        print(f"{'stock encoder':20}", *(f"{figure:11.1f}" for figure in stock))
        for name, work in rows.items():
            print(f"{name:20}", *(f"{microseconds(work, batches):11.1f}" for batches in inputs))


if __name__ == "__main__":
    main()
