"""Tells the model calls among an HTTP client's requests."""

from collections.abc import Sequence
from functools import partial
from typing import Any
from urllib.parse import urlsplit

from opentelemetry.context import get_current

from spanloom.core.bounded import Recent
from spanloom.instrumentation.formats.base import Headers, WireFormat, WireRequest
from spanloom.instrumentation.formats.table import FORMATS
from spanloom.instrumentation.http.attempts import SENDING_KEY, Attempt, SdkCall, Seam, current_sdk_call
from spanloom.instrumentation.http.bodies import read_body
from spanloom.instrumentation.http.exchange import Exchange, Sent, Server, Unconfirmed
from spanloom.instrumentation.http.routing import Routed, Router
from spanloom.semconv.providers import provider_at

Address = tuple[str, str | None, int | None, str, str | None]
"""Scheme, host, port, path and query."""
_PORTS = {"https": 443, "http": 80}


def address_of(url: str) -> Address:
    parts = urlsplit(url)
    return parts.scheme, parts.hostname, parts.port, parts.path, parts.query


class Tap:
    """On one HTTP client. Its seam asks `may_match` about every request, then `find`, and then `begin`."""

    def __init__(self, seam: Seam) -> None:
        router = Router(FORMATS)
        self.may_match, self.find = router.may_match, router.find
        self._seam = seam
        self._providers: Recent[tuple[str | None, int | None], str] = Recent(256)
        self._confirmed: Recent[object, bool] = Recent(256)

    def begin(self, routed: Sequence[Routed], address: Address, headers: Headers, content: Any) -> Attempt | None:
        """`content` is what `read_body` takes. None if this is no model call, or one that is already being read."""
        context, sdk = get_current(), current_sdk_call.get()
        sending: Any = context.get(SENDING_KEY)
        if sdk is not None and not sdk.is_open:
            sdk = None
        if sdk is not None and sdk.muted:
            return None
        # An SDK that is called from there, by a client's hook for one, makes a call of its own.
        if sending is not None and sending.covers(routed) and (sdk is None or sdk.sending_above is not sending):
            return None
        if (sent := self._accepted(routed, address, headers, content, sdk)) is None:
            return None
        if sent.wire.fetches or (sdk is None and self._is_doubtful(sent, address)):
            return Attempt(
                Unconfirmed(sent, context, partial(self._confirmed.put, address[:4], True)), self._seam, None
            )
        holder = sdk and (sdk.outermost or sdk)
        if holder is None or not holder.is_open:
            return Attempt(Exchange(sent, context), self._seam, None)
        holder.hold(attempt := Attempt(holder.exchange_for(sent, context), self._seam, sdk))
        return attempt

    def _is_doubtful(self, sent: Sent, address: Address) -> bool:
        """Whether it may be for an application's own endpoint: neither the host nor an earlier reply says it is not."""
        return not (
            sent.wire.is_certain(sent.request) or self._providers.get(address[1:3]) or self._confirmed.get(address[:4])
        )

    def _accepted(
        self, routed: Sequence[Routed], address: Address, headers: Headers, content: Any, sdk: SdkCall | None
    ) -> Sent | None:
        scheme, host, port, path, query = address
        known = sdk.body if sdk is not None and path.endswith(sdk.path) else None
        body = known or read_body(content, headers)
        if (provider := self._providers.get((host, port))) is None:
            provider = self._providers.put((host, port), provider_at(host or "", port) or "")
        for wire, named in routed:
            if body is not None and wire.accepts(request := WireRequest(path, named, headers, body)):
                break
        else:
            # A call that is malformed, or cannot be read, is still one where more than its body says so.
            request = WireRequest(path, routed[0][1], headers, body or {})
            providers = provider, sdk and sdk.provider
            if (body is not None and "model" not in body) or (sure := _sure(routed, request, providers, body)) is None:
                return None
            wire, request.named = sure
        server = Server(_provider(wire, provider, query, sdk), host or None, port or _PORTS.get(scheme))
        size = len(content) if isinstance(content, bytes | str) else 0
        return Sent(wire, request, server, query, size, body is None)


def _sure(routed: Sequence[Routed], request: WireRequest, providers: Sequence[object], body: object) -> Routed | None:
    for each in routed:
        if each[0].provider in providers:
            return each
    path, named = request.path, request.named
    unmistakable = path.endswith("/chat/completions") or "model" in named or "anthropic-version" in request.headers
    return routed[0] if body is None and unmistakable else None


def _provider(wire: WireFormat, at_host: str, query: str | None, sdk: SdkCall | None) -> str:
    if wire.provider == "anthropic" and at_host.startswith("azure."):
        return wire.provider  # Foundry sells Claude at Anthropic's prices
    if at_host or wire.provider != "openai":
        return at_host or wire.provider
    if query and "api-version=" in query:
        return "azure.ai.openai"
    return (sdk and sdk.provider) or wire.provider
