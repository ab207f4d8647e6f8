"""A real OTLP receiver on loopback, over HTTP or gRPC, for all three signals."""

import gzip
import socket
import ssl
import threading
import time
import zlib
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

HANG = "hang"
"""In place of a status: never answer."""
_MESSAGES = {
    "traces": ExportTraceServiceRequest,
    "metrics": ExportMetricsServiceRequest,
    "logs": ExportLogsServiceRequest,
}
_SERVICES = {"traces": "trace.v1.TraceService", "metrics": "metrics.v1.MetricsService", "logs": "logs.v1.LogsService"}
_GRPC_CODES = {
    400: "INVALID_ARGUMENT",
    401: "UNAUTHENTICATED",
    404: "UNIMPLEMENTED",
    413: "RESOURCE_EXHAUSTED",
    429: "RESOURCE_EXHAUSTED",
    500: "INTERNAL",
    503: "UNAVAILABLE",
}
_GRPC_DETAILS = {
    413: "grpc: received message larger than max",
    429: "RATE_LIMITED: ingestion rate limit (local: 100 bytes/s) exceeded while adding 300 bytes",
}


def _value(value):
    kind = value.WhichOneof("value")
    if kind == "array_value":
        return [_value(item) for item in value.array_value.values]
    if kind == "kvlist_value":
        return _attributes(value.kvlist_value.values)
    return getattr(value, kind) if kind else None


def _attributes(pairs):
    return {pair.key: _value(pair.value) for pair in pairs}


def _span(span):
    return {
        "name": span.name,
        "trace_id": span.trace_id.hex(),
        "span_id": span.span_id.hex(),
        "parent_id": span.parent_span_id.hex(),
        "kind": span.kind,
        "start_ns": span.start_time_unix_nano,
        "end_ns": span.end_time_unix_nano,
        "attributes": _attributes(span.attributes),
        "events": [SimpleNamespace(name=event.name, attributes=_attributes(event.attributes)) for event in span.events],
        "links": [
            SimpleNamespace(trace_id=x.trace_id.hex(), span_id=x.span_id.hex(), attributes=_attributes(x.attributes))
            for x in span.links
        ],
        "status_code": span.status.code,
        "status_message": span.status.message,
    }


def _metric(metric):
    kind = metric.WhichOneof("data")
    data = getattr(metric, kind)
    points = [SimpleNamespace(attributes=_attributes(point.attributes), proto=point) for point in data.data_points]
    return {"name": metric.name, "unit": metric.unit, "kind": kind, "data": data, "points": points}


def _log(log):
    return {
        "body": _value(log.body),
        "event_name": log.event_name,
        "severity": log.severity_number,
        "trace_id": log.trace_id.hex(),
        "span_id": log.span_id.hex(),
        "attributes": _attributes(log.attributes),
    }


def decode(signal, body):
    """The spans, metrics or log records of a serialized request, as simple objects."""
    plural, field, read = {
        "traces": ("spans", "spans", _span),
        "metrics": ("metrics", "metrics", _metric),
        "logs": ("logs", "log_records", _log),
    }[signal]
    return [
        SimpleNamespace(**read(item), resource=_attributes(group.resource.attributes), scope=scope.scope.name)
        for group in getattr(_MESSAGES[signal].FromString(body), f"resource_{plural}")
        for scope in getattr(group, f"scope_{plural}")
        for item in getattr(scope, field)
    ]


@dataclass
class Request:
    signal: str
    path: str
    headers: dict
    body: bytes  # uncompressed
    status: int | str

    @cached_property
    def items(self):
        return decode(self.signal, self.body)


class Receiver:
    """Records every request. Statuses are HTTP's; the gRPC server answers with their counterparts.

    With `listening=False` it holds its port and refuses connections until `listen()`. `tls` is the paths of a
    certificate and its key; clients must show the same certificate.
    """

    def __init__(
        self, protocol="http", *, status=200, signals=tuple(_MESSAGES), max_bytes=None, listening=True, tls=None
    ):
        self.protocol = protocol
        self.status = status
        self.signals = signals
        self.max_bytes = max_bytes
        self.tls = tls
        self.reply = b""
        self.reply_headers = {}
        self.details = ""
        self.keep_alive = True
        self.connections = set()
        self.requests = []
        self._script = deque()
        self._closed = threading.Event()
        self._stop = lambda: None
        self._socket = socket.socket()
        self._socket.bind(("127.0.0.1", 0))
        self.port = self._socket.getsockname()[1]
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.port}"
        if listening:
            self.listen()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def listen(self):
        self._stop = self._serve_grpc() if self.protocol == "grpc" else self._serve_http()

    def close(self):
        self._closed.set()
        self._stop()
        self._socket.close()

    def script(self, *statuses):
        """Answer the next trace requests with these statuses."""
        self._script.extend(statuses)

    @property
    def env(self):
        protocol = "grpc" if self.protocol == "grpc" else "http/protobuf"
        return {"OTEL_EXPORTER_OTLP_ENDPOINT": self.url, "OTEL_EXPORTER_OTLP_PROTOCOL": protocol}

    @property
    def raw(self):
        """Every byte that was sent, accepted or not."""
        return b"".join(request.body for request in self.requests)

    @property
    def spans(self):
        return self._accepted("traces")

    @property
    def metrics(self):
        return self._accepted("metrics")

    @property
    def logs(self):
        return self._accepted("logs")

    def wait_for(self, count=1, signal="traces", timeout=30):
        """The accepted items of a signal, once there are at least `count`."""
        deadline = time.monotonic() + timeout
        while len(items := self._accepted(signal)) < count:
            assert time.monotonic() < deadline, f"{len(items)} of {count} {signal} items arrived"
            time.sleep(0.02)
        return items

    def _accepted(self, signal):
        return [item for r in list(self.requests) if r.signal == signal and r.status in (200, 202) for item in r.items]

    def _take(self, signal, path, headers, body):
        if signal not in self.signals:
            status = 404
        elif self.max_bytes and len(body) > self.max_bytes:
            status = 413
        else:
            status = self._script.popleft() if self._script and signal == "traces" else self.status
        self.requests.append(Request(signal, path, {key.lower(): value for key, value in headers}, body, status))
        if status == HANG:
            self._closed.wait()
            return 503
        return status

    def _serve_http(self):
        receiver = self

        class Handler(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"
            disable_nagle_algorithm = True

            def handle(self):
                with suppress(ConnectionError):
                    super().handle()

            def do_POST(self):
                body = self.rfile.read(size := int(self.headers["Content-Length"]))
                if len(body) < size:
                    return
                unpack = {"gzip": gzip.decompress, "deflate": zlib.decompress}.get(self.headers["Content-Encoding"])
                signal = self.path.rpartition("/")[2]
                status = receiver._take(signal, self.path, self.headers.items(), unpack(body) if unpack else body)
                self.close_connection = not receiver.keep_alive
                receiver.connections.add(self.client_address)
                self.send_response(status)
                headers = {"Content-Type": "application/x-protobuf", "Content-Length": len(receiver.reply)}
                for name, value in (headers | receiver.reply_headers).items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(receiver.reply)

            def log_message(self, *_):
                pass

        server = ThreadingHTTPServer(("127.0.0.1", self.port), Handler, bind_and_activate=False)
        server.socket.close()
        if self.tls:
            context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=self.tls[0])
            context.load_cert_chain(*self.tls)
            context.verify_mode = ssl.CERT_REQUIRED
            self._socket = context.wrap_socket(self._socket, server_side=True)
        server.socket = self._socket
        self._socket.listen(128)
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        return server.shutdown

    def _serve_grpc(self):
        import grpc

        def export(signal, service, body, context):
            status = self._take(signal, f"/{service}/Export", context.invocation_metadata(), body)
            if status not in (200, 202):
                context.abort(
                    grpc.StatusCode[_GRPC_CODES[status]], self.details or _GRPC_DETAILS.get(status, "scripted")
                )
            return self.reply

        server = grpc.server(ThreadPoolExecutor(8))
        for signal, name in _SERVICES.items():
            service = f"opentelemetry.proto.collector.{name}"
            methods = {"Export": grpc.unary_unary_rpc_method_handler(partial(export, signal, service))}
            server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(service, methods)])
        self._socket.close()
        if self.tls:
            certificate, key = (path.read_bytes() for path in self.tls)
            credentials = grpc.ssl_server_credentials([(key, certificate)], certificate, require_client_auth=True)
            server.add_secure_port(f"127.0.0.1:{self.port}", credentials)
        else:
            server.add_insecure_port(f"127.0.0.1:{self.port}")
        server.start()
        return lambda: server.stop(0).wait()
