"""How a request travels, and how its answer is read."""

import select
import socket
import socketserver
import threading
import time
from email.utils import formatdate

import pytest

from spanloom.backends import destination_of
from spanloom.backends.transport import Delivery, Transport
from spanloom.core.guard import losses

both_protocols = pytest.mark.parametrize("protocol", ["http", "grpc"])


@pytest.fixture(autouse=True)
def no_proxies(monkeypatch):
    for name in ("http_proxy", "https_proxy", "all_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)


@pytest.fixture
def send(env):
    def once(**variables):
        env(**variables)
        return Transport(destination_of("otlp", "traces")).send(b"\x0a\x00", 30)

    return once


@both_protocols
def test_mutual_tls(serve, send, tls, trust, protocol):
    assert send(**serve(protocol, tls=tls).env, **trust).outcome is Delivery.ACCEPTED


def test_an_unknown_certificate_is_not_trusted(serve, send, tls):
    assert send(**serve(tls=tls).env).detail == "SSLCertVerificationError"


def test_a_credential_provider_s_session_sends(serve, send, tls, trust, session):
    receiver = serve(tls=tls)
    assert send(**receiver.env, **trust, **session).outcome is Delivery.ACCEPTED
    assert receiver.requests[0].headers["x-signature"] == "signed"


@pytest.mark.parametrize("signed", [False, True])
def test_a_redirect_does_not_carry_the_key_elsewhere(serve, send, session, signed):
    receiver, elsewhere = serve(status=307), serve()
    receiver.reply_headers = {"Location": f"{elsewhere.url}/v1/traces"}
    reply = send(**receiver.env, OTEL_EXPORTER_OTLP_HEADERS="x-api-key=k", **(session if signed else {}))
    assert (reply.outcome, len(receiver.requests), elsewhere.requests) == (Delivery.REFUSED, 1, [])


@pytest.mark.parametrize("variable", ["HTTP_PROXY", "all_proxy"])
def test_a_proxy_forwards(serve, send, variable):
    proxy, backend = serve(), serve()
    assert send(**backend.env, **{variable: f"me:p%40ss@127.0.0.1:{proxy.port}"}).outcome is Delivery.ACCEPTED
    (request,) = proxy.requests
    assert (request.path, request.headers["proxy-authorization"]) == (f"{backend.url}/v1/traces", "Basic bWU6cEBzcw==")
    assert request.headers["host"] == f"127.0.0.1:{backend.port}"


@pytest.mark.parametrize("exempt", ["127.0.0.1", "internal, 127.0.0.0/8", "*"])
def test_a_proxy_is_passed_by(serve, send, exempt):
    proxy, backend = serve(), serve()
    send(**backend.env, HTTP_PROXY=proxy.url, NO_PROXY=exempt)
    assert (len(proxy.requests), len(backend.requests)) == (0, 1)


def test_a_proxy_tunnels_and_sees_no_key(serve, send, tls, trust):
    backend, asked = serve(tls=tls), []

    class Tunnel(socketserver.BaseRequestHandler):
        def handle(self):
            asked.append(self.request.recv(4096))
            self.request.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
            with socket.create_connection(("127.0.0.1", backend.port)) as far:
                other = {far: self.request, self.request: far}
                while data := (ready := select.select(list(other), [], [])[0][0]).recv(65536):
                    other[ready].sendall(data)

    with socketserver.TCPServer(("127.0.0.1", 0), Tunnel) as proxy:
        threading.Thread(target=proxy.handle_request, daemon=True).start()
        url = f"http://me:p%40ss@127.0.0.1:{proxy.server_address[1]}"
        reply = send(**backend.env, **trust, HTTPS_PROXY=url, OTEL_EXPORTER_OTLP_HEADERS="x-api-key=k")
    assert reply.outcome is Delivery.ACCEPTED
    assert asked[0].startswith(b"CONNECT 127.0.0.1:%d " % backend.port)
    assert b"bWU6cEBzcw==" in asked[0] and b"x-api-key" not in asked[0]
    assert "proxy-authorization" not in backend.requests[0].headers


@pytest.mark.parametrize("secure", [False, True])
@pytest.mark.parametrize(("keep_alive", "connections"), [(True, 1), (False, 3)])
def test_a_connection_is_used_for_as_long_as_the_server_keeps_it(
    serve, env, tls, trust, secure, keep_alive, connections
):
    receiver = serve(tls=tls if secure else None)
    receiver.keep_alive = keep_alive
    env(**receiver.env, **trust)
    transport = Transport(destination_of("otlp", "traces"))
    assert {transport.send(b"\x0a\x00", 30).outcome for _ in range(3)} == {Delivery.ACCEPTED}
    assert (len(receiver.requests), len(receiver.connections)) == (3, connections)


def test_retry_after_as_a_date(serve, send):
    receiver = serve(status=503)
    receiver.reply_headers = {"Retry-After": formatdate(time.time() + 600, usegmt=True)}
    assert 500 < send(**receiver.env).retry_after <= 600


@pytest.mark.parametrize(
    "body",
    [
        b"<html>Sign in</html>",
        b"\n\n<!DOCTYPE html>" + b" " * 100_000,
        b"OK",
        b"hi",  # which protobuf can parse
        b'{"error": "sign in"}',
        b'{"status": "healthy"}',
        b"[]",
        b"\x89PNG\r\n",
    ],
    ids=lambda body: repr(body[:12]),
)
def test_success_from_something_else_is_a_loss(serve, start, span, soon, warnings, body):
    receiver = serve()
    receiver.reply = body
    sink = start("otlp", **receiver.env)
    sink.accept([span(), span()])
    assert not sink.flush(soon())
    assert losses == {("span", "not an OTLP receiver"): 2}
    assert "is no OTLP receiver (HTTP 200 with" in warnings()[0]


@pytest.mark.parametrize(
    ("path", "body", "rejected"),
    [
        ("", b"\x0a\x00", 0),
        ("", b"{}\n", 0),
        ("", b'{"partialSuccess": {"rejectedSpans": "2", "errorMessage": "old"}}', 2),
        ("/api/public/otel", b'{"name": "otel-ingestion-job", "data": {}}', 0),
    ],
)
def test_what_receivers_answer(serve, send, path, body, rejected):
    receiver = serve()
    receiver.reply = body
    reply = send(OTEL_EXPORTER_OTLP_ENDPOINT=receiver.url + path)
    assert (reply.outcome, reply.rejected) == (Delivery.ACCEPTED, rejected)


@pytest.mark.parametrize(
    ("details", "outcome"),
    [
        ("RATE_LIMITED: ingestion rate limit (local: 9 bytes/s) exceeded while adding 5 bytes", Delivery.UNAVAILABLE),
        ("LIVE_TRACES_EXCEEDED: max live traces exceeded", Delivery.UNAVAILABLE),
        ("data refused due to high memory usage", Delivery.UNAVAILABLE),
        ("RATE_LIMITED: batch size (100 bytes) exceeds ingestion limit (local: 50 bytes/s)", Delivery.TOO_LARGE),
        ("grpc: received message after decompression larger than max (5 vs. 4)", Delivery.TOO_LARGE),
        ("gRPC message exceeds maximum size 4: 5", Delivery.TOO_LARGE),
    ],
)
def test_resource_exhausted_is_about_size_only_if_it_says_so(serve, send, details, outcome):
    receiver = serve("grpc", status=429)
    receiver.details = details
    assert send(**receiver.env).outcome is outcome


def test_grpc_s_own_size_limit(serve, env):
    env(**serve("grpc").env)
    assert Transport(destination_of("otlp", "traces")).send(bytes(5 * 2**20), 30).outcome is Delivery.TOO_LARGE


def test_a_rate_limit_is_waited_out_with_the_batch_whole(serve, start, span, soon):
    receiver = serve("grpc")
    receiver.script(429, 429)
    sink = start("otlp", **receiver.env)
    sink.accept([span() for _ in range(300)])
    assert sink.flush(soon())
    assert [len(request.items) for request in receiver.requests] == [300] * 3
    assert not losses
