"""Asks a backend whether it would take data, with a request that holds none, and words the fix if it would not."""

from typing import NamedTuple

from spanloom.backends.destination import GRPC, HTTP, Destination
from spanloom.backends.transport import Delivery, Transport
from spanloom.backends.vendors import VENDORS

_NO_DATA = b"\x0a\x00"  # one resource with nothing in it; some servers refuse an empty body
_PATIENCE = 5.0


class ProbeResult(NamedTuple):
    outcome: Delivery
    detail: str
    fix: str


def probe(to: Destination) -> ProbeResult:
    reply = Transport(to).send(_NO_DATA, min(to.timeout, _PATIENCE))
    return ProbeResult(reply.outcome, reply.detail, _fix(to, reply.outcome, reply.detail))


def _fix(to: Destination, outcome: Delivery, detail: str) -> str:
    vendor = VENDORS.get(to.backend)
    host = vendor.host if vendor else "OTEL_EXPORTER_OTLP_ENDPOINT"
    if outcome is Delivery.ACCEPTED:
        return ""
    if outcome is Delivery.DENIED:
        return f"check {vendor.keys}, and the region in {host}" if vendor else "check OTEL_EXPORTER_OTLP_HEADERS"
    if outcome is Delivery.NOT_OTLP:
        return f"point {host} at the OTLP receiver, not at a web interface or a sign-in page"
    if "SSL" in detail:
        authority = "SSL_CERT_FILE" if vendor else "OTEL_EXPORTER_OTLP_CERTIFICATE"
        return f"name the server's certificate authority in {authority}, or use http:// if it has no TLS"
    if to.guessed:
        return f"set {host} to your backend, or set OTEL_TRACES_EXPORTER=tree to print traces"
    if vendor:
        return f"check {host}, and that this machine can reach it"
    if outcome is Delivery.UNSUPPORTED:
        return f"{host} takes the base URL, and OTEL_EXPORTER_OTLP_{to.signal.upper()}_ENDPOINT the whole path"
    other = HTTP if to.protocol == GRPC else GRPC
    return f"start the backend or correct {host}; if that port speaks {other}, set OTEL_EXPORTER_OTLP_PROTOCOL={other}"
