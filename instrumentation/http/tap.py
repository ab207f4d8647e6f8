"""Tells the model calls among an HTTP client's requests."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlsplit

from opentelemetry.context import get_current

from spanloom.core.bounded import Recent
from spanloom.instrumentation import driver
from spanloom.instrumentation.formats.base import Headers, WireFormat, WireRequest
from spanloom.instrumentation.formats.table import FORMATS
from spanloom.instrumentation.http.attempts import SENDING_KEY, Attempt, SdkCall, Seam, current_sdk_call
from spanloom.instrumentation.http.bodies import read_body
from spanloom.instrumentation.http.exchange import Exchange, ModelServer, Sent, Unconfirmed
from spanloom.instrumentation.http.routing import Routed, Router
from spanloom.runtime import runtime
from spanloom.semconv.providers import provider_at

_PORTS = {"https": 443, "http": 80}
# Words that end an application's own paths too, unless they stand where OpenAI has them.
_COMMON = re.compile(r"/(?:(?<!chat/)completions|embeddings|responses|messages|interactions|audio/\w+)/*$")
_AS_AT_OPENAI = re.compile(r"(?:/openai)?/v1/(?:completions|embeddings|responses|audio/\w+)|.*/deployments/.*")


@dataclass(slots=True)
class Target:
    """What is known of a URL that has a route."""

    routed: Sequence[Routed]
    host: str | None
    port: int | None
    path: str
    query: str
    provider: str
    """That of the host, if the table has it."""
    is_model: bool
    """Whether the host or an earlier reply shows that it is no endpoint of the application's own."""
    servers: dict[tuple[WireFormat, str | None], ModelServer] = field(default_factory=dict)

    def confirm(self) -> None:
        self.is_model = True

    def is_common(self, sent: Sent) -> bool:
        """Whether nothing but an everyday word and the body's shape says that a request is for a model."""
        headers = sent.request.headers
        if not _COMMON.search(self.path) or _AS_AT_OPENAI.fullmatch(self.path):
            return False
        return not (
            "anthropic-version" in headers or "x-goog-api-key" in headers or sent.request.sent_by(sent.wire.provider)
        )

    def server(self, wire: WireFormat, of_sdk: str | None) -> ModelServer:
        if wire.provider == "anthropic" and self.provider.startswith("azure."):
            provider = wire.provider  # Foundry sells Claude at Anthropic's prices
        elif self.provider or wire.provider != "openai":
            provider = self.provider or wire.provider
        else:
            provider = "azure.ai.openai" if "api-version=" in self.query else of_sdk or wire.provider
        server = self.servers[wire, of_sdk] = ModelServer(provider, self.host, self.port)
        return server


class Tap:
    """On one HTTP client. Its seam asks `may_match` about every request, then `find`, and then `begin`."""

    def __init__(self, seam: Seam) -> None:
        self._seam, self._router = seam, Router(FORMATS)
        self.may_match = self._router.may_match
        self._targets: Recent[tuple[str, object], Target] = Recent(256)

    def find(self, method: str, url: object) -> Target | None:
        """`url` is text, or whatever the client holds that gives it and is quick to hash."""
        if (target := self._targets.get((method, url))) is not None:
            return target
        try:
            parts = urlsplit(str(url))
            host, port = parts.hostname, parts.port
        except ValueError:  # the client is about to refuse it
            return None
        if not (routed := self._router.find(method.upper(), parts.path)):
            return None
        provider, port = provider_at(host or "", port) or "", port or _PORTS.get(parts.scheme)
        return self._targets.put(
            (method, url), Target(routed, host, port, parts.path, parts.query, provider, bool(provider))
        )

    def begin(self, target: Target, headers: Headers, content: Any) -> Attempt | None:
        """`content` is what `read_body` takes. None if this is no model call, or one that is already being read."""
        context, sdk = get_current(), current_sdk_call.get()
        if sdk is not None and not sdk.is_open:
            sdk = None
        if runtime.recorder is None or (sdk is not None and sdk.muted) or (context and not driver.is_active()):
            return None
        sending: Any = context.get(SENDING_KEY)
        # An SDK that is called from there, by a client's hook for one, makes a call of its own.
        if sending is not None and sending.covers(target.routed) and (sdk is None or sdk.sending_above is not sending):
            sending.beneath = headers, target.query
            return None
        if (sent := _accepted(target, headers, content, sdk)) is None:
            return None
        if sent.wire.fetches or not (sdk or target.is_model):
            is_unsure = sent.wire.fetches or not sent.wire.is_certain(sent.request)
            if is_unsure or target.is_common(sent):
                return Attempt(Unconfirmed(sent, context, target.confirm, not is_unsure), self._seam, None)
        holder = sdk and (sdk.outermost or sdk)
        if holder is None or not holder.is_open:
            return Attempt(Exchange(sent, context), self._seam, None)
        exchange = Exchange(sent, context) if holder.attempt is None else holder.exchange_for(sent, context)
        attempt = holder.attempt = Attempt(exchange, self._seam, sdk)
        return attempt


def _accepted(target: Target, headers: Headers, content: Any, sdk: SdkCall | None) -> Sent | None:
    path, of_sdk = target.path, sdk.provider if sdk else None
    body = (sdk.body if sdk is not None and path.endswith(sdk.path) else None) or read_body(content, headers)
    for wire, named in target.routed:
        if body is not None and wire.accepts(request := WireRequest(path, named, headers, body)):
            break
    else:
        # A call that is malformed, or cannot be read, is still one where more than its body says so.
        request = WireRequest(path, target.routed[0][1], headers, body or {})
        if body is not None and "model" not in body:
            return None
        if (sure := _sure(target.routed, request, (target.provider, of_sdk), body)) is None:
            return None
        wire, request.named = sure
    server = target.servers.get((wire, of_sdk)) or target.server(wire, of_sdk)
    size = len(content) if isinstance(content, (bytes, str)) else 0
    return Sent(wire, request, server, target.query, size, body is None)


def _sure(routed: Sequence[Routed], request: WireRequest, providers: Sequence[object], body: object) -> Routed | None:
    for each in routed:
        if each[0].provider in providers:
            return each
    path, named = request.path, request.named
    is_marked = body is None and ("model" in named or "anthropic-version" in request.headers)
    return routed[0] if is_marked or path.endswith("/chat/completions") else None
