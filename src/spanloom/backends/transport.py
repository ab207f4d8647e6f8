"""One OTLP request over HTTP or gRPC. The clients are imported at the first send, which keeps start-up short."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from enum import Enum
from pathlib import Path
from typing import Any, NamedTuple

from opentelemetry import context

from spanloom.backends.destination import GRPC, Destination, split_url, variable
from spanloom.backends.forks import ForkFence, loading
from spanloom.core.errors import UserError
from spanloom.processors.engine.otel import SUPPRESS_KEY
from spanloom.version import __version__

_USER_AGENT = f"spanloom/{__version__}"
_SERVICES = {"traces": "trace.v1.TraceService", "metrics": "metrics.v1.MetricsService", "logs": "logs.v1.LogsService"}


class Outcome(Enum):
    ACCEPTED = "accepted"
    UNAVAILABLE = "unavailable"  # worth another try
    TOO_LARGE = "too large"
    UNSUPPORTED = "unsupported"
    DENIED = "denied"
    REFUSED = "refused"


class Reply(NamedTuple):
    outcome: Outcome
    detail: str = ""
    """A status or a kind of error. Never the server's own words, which may quote a key or a span."""
    body: bytes = b""
    retry_after: float = 0.0


_HTTP_OUTCOMES = {
    **dict.fromkeys(range(200, 300), Outcome.ACCEPTED),
    **dict.fromkeys((408, 429, 502, 503, 504), Outcome.UNAVAILABLE),
    **dict.fromkeys((404, 405, 501), Outcome.UNSUPPORTED),
    **dict.fromkeys((401, 403), Outcome.DENIED),
    413: Outcome.TOO_LARGE,
}
_GRPC_OUTCOMES = {
    "RESOURCE_EXHAUSTED": Outcome.TOO_LARGE,
    "UNIMPLEMENTED": Outcome.UNSUPPORTED,
    "UNAUTHENTICATED": Outcome.DENIED,
    "PERMISSION_DENIED": Outcome.DENIED,
}
_GRPC_RETRYABLE = "CANCELLED,DEADLINE_EXCEEDED,ABORTED,OUT_OF_RANGE,UNAVAILABLE,DATA_LOSS"

Send = Callable[[bytes, float], Reply]


@contextmanager
def untraced() -> Iterator[None]:
    """Keep the HTTP and gRPC instrumentors from tracing an export, which would have to be exported in turn."""
    token = context.attach(context.set_value(SUPPRESS_KEY, True, context.Context()))
    try:
        yield
    finally:
        context.detach(token)


class Transport:
    """Connects at the first send, and again after a failure, so that no client's own back-off delays a retry."""

    def __init__(self, destination: Destination) -> None:
        self._destination = destination
        self._send: Send | None = None

    def client(self) -> Send:
        """Load and set up the client. This touches no network."""
        if (send := self._send) is None:
            with loading:
                send = self._send = self._send or (_grpc if self._destination.protocol == GRPC else _http)(
                    self._destination
                )
        return send

    def send(self, body: bytes, timeout: float) -> Reply:
        try:
            with untraced():
                reply = self.client()(body, timeout)
        except Exception as error:  # an unreadable certificate, a broken credential provider, an illegal header
            reply = Reply(Outcome.REFUSED, str(error) if isinstance(error, UserError) else type(error).__name__)
        if reply.outcome is Outcome.UNAVAILABLE:
            self._send = None
        return reply


def _credentials(name: str) -> Any:
    from importlib.metadata import entry_points

    for entry in entry_points(group="opentelemetry_otlp_credential_provider", name=name):
        return entry.load()()
    raise UserError(f"the credential provider {name!r} is not installed")


def _http(to: Destination) -> Send:
    import gzip
    import zlib

    from opentelemetry.exporter.http.transport import _load_http_transport_factory
    from urllib3.exceptions import InvalidHeader
    from urllib3.util import Retry, make_headers

    client = _load_http_transport_factory("requests" if to.credential_provider else "urllib3")(
        verify=to.certificate or variable("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_FILE") or True,
        cert=(to.client_certificate, to.client_key) if to.client_key else to.client_certificate or None,
        session=_credentials(to.credential_provider) if to.credential_provider else None,
    )
    headers = {"content-type": "application/x-protobuf", "user-agent": _USER_AGENT}
    if login := split_url(to.url).netloc.rpartition("@")[0]:
        from urllib.parse import unquote

        headers |= make_headers(basic_auth=unquote(login))
    headers |= to.headers
    compress: Any = {"gzip": gzip.compress, "deflate": zlib.compress}.get(to.compression)
    if compress:
        headers["content-encoding"] = to.compression

    def send(body: bytes, timeout: float) -> Reply:
        data = compress(body, 1) if compress else body
        result = client.request("POST", to.url, headers=headers, timeout=timeout, data=data)
        if result.status_code is None:
            cause = getattr(result.error, "reason", None) or result.error
            outcome = Outcome.UNAVAILABLE if client.is_connection_error(result.error) else Outcome.REFUSED
            return Reply(outcome, type(cause).__name__)
        wait = 0.0
        if header := result.headers().get("retry-after"):
            with suppress(InvalidHeader):
                wait = Retry().parse_retry_after(header)
        outcome = _HTTP_OUTCOMES.get(result.status_code, Outcome.REFUSED)
        return Reply(outcome, f"HTTP {result.status_code}", result.content(), wait)

    return send


def _grpc(to: Destination) -> Send:
    import grpc

    parts = split_url(to.url)
    target = parts.netloc if parts.netloc and parts.scheme != "dns" else to.url
    options = [("grpc.primary_user_agent", _USER_AGENT), ("grpc.use_local_subchannel_pool", 1)]
    compression = {"gzip": grpc.Compression.Gzip, "deflate": grpc.Compression.Deflate}.get(to.compression)
    if to.insecure:
        channel = grpc.insecure_channel(target, options, compression)
    elif to.credential_provider:
        channel = grpc.secure_channel(target, _credentials(to.credential_provider), options, compression)
    else:
        files = [Path(f).read_bytes() if f else None for f in (to.certificate, to.client_key, to.client_certificate)]
        channel = grpc.secure_channel(target, grpc.ssl_channel_credentials(*files), options, compression)
    export = channel.unary_unary(f"/opentelemetry.proto.collector.{_SERVICES[to.signal]}/Export")
    codes = variable("OTEL_PYTHON_EXPORTER_OTLP_GRPC_RETRYABLE_ERROR_CODES") or _GRPC_RETRYABLE
    outcomes = {code.strip().upper(): Outcome.UNAVAILABLE for code in codes.split(",")}
    outcomes |= _GRPC_OUTCOMES
    calling = ForkFence(1.0)  # gRPC cannot prepare for a fork in mid-call, and says so on standard error

    def send(body: bytes, timeout: float) -> Reply:
        try:
            with calling:
                return Reply(Outcome.ACCEPTED, "gRPC OK", export(body, timeout, tuple(to.headers.items())))
        except grpc.RpcError as error:
            code, wait = error.code().name, _retry_delay(dict(error.trailing_metadata() or ()))
            # With a delay, RESOURCE_EXHAUSTED means "slow down"; without one, "too large".
            outcome = Outcome.UNAVAILABLE if wait else outcomes.get(code, Outcome.REFUSED)
            return Reply(outcome, f"gRPC {code}", retry_after=wait)

    return send


def _retry_delay(trailers: dict[str, Any]) -> float:
    details, bare = trailers.get("grpc-status-details-bin"), trailers.get("google.rpc.retryinfo-bin")
    if not details and not bare:
        return 0.0
    with loading:
        from google.rpc.error_details_pb2 import RetryInfo
        from google.rpc.status_pb2 import Status

    info = RetryInfo.FromString(bare or b"")
    for detail in Status.FromString(details or b"").details:
        detail.Unpack(info)
    return float(info.retry_delay.ToNanoseconds() / 1e9)
