"""An OTLP receiver that only stores what comes, and reads it when asked, between measurements."""

import threading
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import grpc
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import Span

from benchmarks.overhead.channel import serve
from benchmarks.overhead.prose import MARK

SERVICES = {"traces": "trace.v1.TraceService", "metrics": "metrics.v1.MetricsService", "logs": "logs.v1.LogsService"}
KIND_KEYS = {"gen_ai.operation.name", "openinference.span.kind", "llm.request.type"}
MODEL_KINDS = {"chat", "generate_content", "embeddings", "embedding", "LLM", "EMBEDDING"}
bodies: defaultdict[tuple[str, str], list[bytes]] = defaultdict(list)
"""By worker and signal."""


class HttpHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["content-length"]))
        bodies[self.headers["worker"], self.path.removeprefix("/v1/")].append(body)
        self.send_response(200)
        self.send_header("content-type", "application/x-protobuf")
        self.send_header("content-length", "0")
        self.end_headers()

    def log_message(self, *args: object) -> None:
        """Requests are not worth a line each."""


def grpc_export(signal: str, body: bytes, context: grpc.ServicerContext) -> bytes:
    bodies[dict(context.invocation_metadata())["worker"], signal].append(body)
    return b""


def is_model_call(span: Span) -> bool:
    return any(pair.key in KIND_KEYS and pair.value.string_value in MODEL_KINDS for pair in span.attributes)


class Receiver:
    def listen(self, protocol: str) -> int:
        if protocol != "grpc":
            server = ThreadingHTTPServer(("127.0.0.1", 0), HttpHandler)
            threading.Thread(target=server.serve_forever, daemon=True).start()
            return server.server_port
        handlers = [
            grpc.method_handlers_generic_handler(
                f"opentelemetry.proto.collector.{service}",
                {"Export": grpc.unary_unary_rpc_method_handler(partial(grpc_export, signal))},
            )
            for signal, service in SERVICES.items()
        ]
        self._server = grpc.server(ThreadPoolExecutor(4), handlers, options=[("grpc.max_receive_message_length", -1)])
        port: int = self._server.add_insecure_port("127.0.0.1:0")
        self._server.start()
        return port

    def tally(self, worker: str) -> dict[str, int]:
        """What this worker has sent since its last tally."""
        sent = {signal: bodies.pop((worker, signal), []) for signal in SERVICES}
        spans = [
            span
            for body in sent["traces"]
            for resource in ExportTraceServiceRequest.FromString(body).resource_spans
            for scope in resource.scope_spans
            for span in scope.spans
        ]
        return {
            "bytes": sum(len(body) for signal in sent.values() for body in signal),
            "spans": len(spans),
            "model_spans": sum(map(is_model_call, spans)),
            "marks": len({mark for body in sent["traces"] + sent["logs"] for mark in MARK.findall(body)}),
        }


if __name__ == "__main__":
    serve(Receiver())
