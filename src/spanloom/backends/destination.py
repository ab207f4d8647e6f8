"""Where one signal goes and how, and the standard OTLP variables that say so."""

import math
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal
from urllib.parse import SplitResult, urlsplit

from spanloom.core.errors import UserError
from spanloom.core.guard import warn_once
from spanloom.version import __version__

Signal = Literal["traces", "metrics", "logs"]
USER_AGENT = f"spanloom/{__version__}"
GRPC, HTTP = "grpc", "http/protobuf"
OTLP_PROTOCOLS = {"otlp": "", "otlp_proto_grpc": GRPC, "otlp_proto_http": HTTP}
DEFAULT_ENDPOINTS = {GRPC: "http://localhost:4317", HTTP: "http://localhost:4318"}


@dataclass(frozen=True)
class Destination:
    backend: str
    signal: Signal
    url: str = field(repr=False)
    protocol: str = HTTP
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    timeout: float = 10.0
    compression: str = "none"
    max_bytes: int = 3 * 2**20  # a gRPC server takes 4 MiB unless told otherwise
    insecure: bool = False
    certificate: str = ""
    client_key: str = ""
    client_certificate: str = ""
    credential_provider: str = ""
    delta: bool = False
    """True if the backend takes only delta metrics."""
    guessed: bool = False
    """True if no endpoint was configured, so there may well be nothing there."""
    optional: bool = False
    """True if the signal only follows the traces, so the backend may not take it."""

    @property
    def address(self) -> str:
        """The URL without the parts that may hold a secret."""
        parts = split_url(self.url)
        return parts._replace(netloc=parts.netloc.rpartition("@")[2], query="").geturl().removeprefix("//")


def variable(*names: str) -> str:
    """The first of these environment variables that has a value."""
    return next((value for name in names if (value := os.environ.get(name, "").strip())), "")


def number(default: float, *names: str) -> float:
    for name in names:
        if text := variable(name):
            try:
                if 0 < float(text) < math.inf:
                    return float(text)
            except ValueError:
                pass
            warn_once(name, "%s=%r is not a positive number; using the default", name, text)
    return default


def split_url(url: str) -> SplitResult:
    return urlsplit(url if "://" in url or url.startswith(("unix:", "dns:")) else f"//{url}")


def checked_url(url: str, source: str, protocol: str = HTTP) -> str:
    try:
        parts = split_url(url)
        if protocol == GRPC or (parts.scheme in ("http", "https") and parts.hostname and parts.port != 0):
            return url
    except ValueError:
        pass
    raise UserError(f"{source} is not a URL; write it as http://host:port or https://host")


def parse_headers(text: str) -> dict[str, str]:
    if not text:
        return {}
    from opentelemetry.util.re import parse_env_headers

    return dict(parse_env_headers(text, liberal=True))


def _names(signal: Signal, option: str) -> tuple[str, str]:
    return f"OTEL_EXPORTER_OTLP_{signal.upper()}_{option}", f"OTEL_EXPORTER_OTLP_{option}"


def timeout(signal: Signal) -> float:
    return number(10.0, *_names(signal, "TIMEOUT"))


def compression(signal: Signal, default: str) -> str:
    if (chosen := variable(*_names(signal, "COMPRESSION")).lower() or default) in ("none", "gzip", "deflate"):
        return chosen
    warn_once(
        "compression", "OTEL_EXPORTER_OTLP_COMPRESSION=%r is not gzip, deflate or none; using %s", chosen, default
    )
    return default


def otlp(backend: str, signal: Signal) -> Destination:
    """The destination that the OTEL_EXPORTER_OTLP_* variables describe. The one for the signal wins."""

    def option(name: str) -> str:
        return variable(*_names(signal, name))

    def file(name: str) -> str:
        if (path := option(name)) and not os.path.exists(path):
            raise UserError(f"OTEL_EXPORTER_OTLP_{name} names {path}, which does not exist")
        return path

    endpoint, exact = option("ENDPOINT"), variable(_names(signal, "ENDPOINT")[0])
    source = _names(signal, "ENDPOINT")[0 if exact else 1]
    protocol = OTLP_PROTOCOLS[backend] or option("PROTOCOL").lower()
    if not protocol:
        on_grpc_port = split_url(checked_url(endpoint, source, GRPC)).netloc.endswith(":4317")
        protocol = GRPC if on_grpc_port or not endpoint else HTTP
    if protocol not in DEFAULT_ENDPOINTS:
        raise UserError(f"OTEL_EXPORTER_OTLP_PROTOCOL={protocol!r} is not {GRPC} or {HTTP}")
    url = checked_url(endpoint or DEFAULT_ENDPOINTS[protocol], source, protocol)
    if protocol == HTTP and not exact:
        url = f"{url.rstrip('/')}/v1/{signal}"
    scheme, insecure = split_url(url).scheme, option("INSECURE").lower()
    provider = f"OTEL_PYTHON_EXPORTER_OTLP_{'GRPC' if protocol == GRPC else 'HTTP'}"
    return Destination(
        backend,
        signal,
        url,
        protocol,
        headers=parse_headers(option("HEADERS")),
        timeout=timeout(signal),
        compression=compression(signal, "none"),
        insecure=scheme not in ("https", "grpcs", "tls") and (insecure == "true" if insecure else scheme == "http"),
        certificate=file("CERTIFICATE"),
        client_key=file("CLIENT_KEY"),
        client_certificate=file("CLIENT_CERTIFICATE"),
        credential_provider=variable(
            f"{provider}_{signal.upper()}_CREDENTIAL_PROVIDER", f"{provider}_CREDENTIAL_PROVIDER"
        ),
        guessed=not endpoint,
    )
