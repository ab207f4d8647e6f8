"""Runs a wire format on a request and its reply, with no SDK and no server."""

from types import SimpleNamespace
from urllib.parse import urlsplit

import httpx

from spanloom.instrumentation.formats.base import WireRequest
from spanloom.instrumentation.formats.table import FORMATS
from spanloom.instrumentation.http.exchange import Exchange
from spanloom.instrumentation.http.routing import Router
from spanloom.semconv.providers import provider_at
from support.provider import Reply, _encoded


def send(url, body, reply, *, method="POST", headers=None):
    """`reply` is what `Provider.queue` takes. Nothing leaves the process, whatever the URL."""
    reply = reply if isinstance(reply, Reply) else Reply(reply)
    pieces = map(_encoded, reply.body if isinstance(reply.body, list) else [reply.body])
    response = httpx.Response(
        reply.status, headers={"content-type": reply.content_type, **reply.headers}, content=pieces
    )
    response.request, parts = SimpleNamespace(), urlsplit(url)
    for wire, named in Router(FORMATS).find(method, parts.path):
        if wire.accepts(request := WireRequest(parts.path, named, httpx.Headers(headers), body or {})):
            server = provider_at(parts.hostname, parts.port) or wire.provider, parts.hostname, parts.port or 443
            with (exchange := Exchange(wire, request, server, True)):
                exchange.response = response
            break
    response.read()
