"""OTLP over gRPC."""

import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import grpc
import grpc._channel  # which gRPC would import with the first channel
from google.rpc.error_details_pb2 import RetryInfo
from google.rpc.status_pb2 import Status

from spanloom.backends import messages
from spanloom.backends.destination import USER_AGENT, Destination, split_url, variable
from spanloom.backends.transport.receipt import Delivery, DeliveryReceipt, Send
from spanloom.runtime import runtime
from spanloom.runtime.forks import ForkFence

_SERVICES = {"traces": "trace.v1.TraceService", "metrics": "metrics.v1.MetricsService", "logs": "logs.v1.LogsService"}
_RETRYABLE = "CANCELLED,DEADLINE_EXCEEDED,ABORTED,OUT_OF_RANGE,UNAVAILABLE,DATA_LOSS"
_OUTCOMES = {
    "RESOURCE_EXHAUSTED": Delivery.UNAVAILABLE,
    "UNIMPLEMENTED": Delivery.UNSUPPORTED,
    "UNAUTHENTICATED": Delivery.DENIED,
    "PERMISSION_DENIED": Delivery.DENIED,
}
# A rate limit and a size limit share one code. These are the words for size in gRPC for C and Go, Java and .NET, and
# Rust, and Tempo's for a batch that no wait would let through.
_TOO_LARGE = re.compile(r"larger than|message exceeds|too large|batch size \(\d+ bytes\) exceeds", re.IGNORECASE)


def connector(to: Destination) -> Callable[[Any], Send]:
    # gRPC cannot prepare for a fork in mid-call, and says so on standard error.
    return partial(_connect, to, ForkFence(runtime.forks, 1.0))


def _connect(to: Destination, fence: ForkFence, credentials: Any) -> Send:
    with fence:
        export = _channel(to, credentials).unary_unary(f"/opentelemetry.proto.collector.{_SERVICES[to.signal]}/Export")

    def send(body: bytes, timeout: float) -> DeliveryReceipt:
        try:
            with fence:
                answer = export(body, timeout, tuple(to.headers.items()))
        except grpc.RpcError as error:
            return _failure(error)
        if (rejected := messages.rejected(to.signal, answer)) is None:
            return DeliveryReceipt(Delivery.NOT_OTLP, "gRPC OK with another kind of message")
        return DeliveryReceipt(Delivery.ACCEPTED, "gRPC OK", rejected)

    return send


def _channel(to: Destination, credentials: Any) -> Any:
    parts = split_url(to.url)
    target = parts.netloc if parts.netloc and parts.scheme != "dns" else to.url
    options = [("grpc.primary_user_agent", USER_AGENT), ("grpc.use_local_subchannel_pool", 1)]
    compression = {"gzip": grpc.Compression.Gzip, "deflate": grpc.Compression.Deflate}.get(to.compression)
    if to.insecure:
        return grpc.insecure_channel(target, options, compression)
    if credentials is None:
        files = [Path(f).read_bytes() if f else None for f in (to.certificate, to.client_key, to.client_certificate)]
        credentials = grpc.ssl_channel_credentials(*files)
    return grpc.secure_channel(target, credentials, options, compression)


def _failure(error: Any) -> DeliveryReceipt:
    code, wait = error.code().name, _retry_delay(dict(error.trailing_metadata() or ()))
    retryable = (variable("OTEL_PYTHON_EXPORTER_OTLP_GRPC_RETRYABLE_ERROR_CODES") or _RETRYABLE).upper()
    if code in ("RESOURCE_EXHAUSTED", "OUT_OF_RANGE") and _TOO_LARGE.search(error.details() or ""):
        outcome = Delivery.TOO_LARGE
    elif wait:
        outcome = Delivery.UNAVAILABLE
    else:
        outcome = _OUTCOMES.get(
            code, Delivery.UNAVAILABLE if code in re.findall(r"\w+", retryable) else Delivery.REFUSED
        )
    return DeliveryReceipt(outcome, f"gRPC {code}", retry_after=wait)


def _retry_delay(trailers: dict[str, Any]) -> float:
    info = RetryInfo.FromString(trailers.get("google.rpc.retryinfo-bin", b""))
    for detail in Status.FromString(trailers.get("grpc-status-details-bin", b"")).details:
        detail.Unpack(info)
    return float(info.retry_delay.ToNanoseconds() / 1e9)
