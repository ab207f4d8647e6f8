"""One request and its response, and the call of an SDK that may send it more than once."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from time import time_ns
from typing import Any, Protocol

from opentelemetry.context import Context, create_key, get_current

from spanloom.core.guard import contained
from spanloom.instrumentation import driver
from spanloom.instrumentation.formats.base import Headers, Json, WireFormat
from spanloom.instrumentation.http.exchange import AttemptEnd, Exchange, Sent, Unconfirmed
from spanloom.instrumentation.http.reading import Reading
from spanloom.instrumentation.http.received import Received
from spanloom.instrumentation.http.routing import Routed

Sieve = Callable[[bytes | None], bytes]
"""Gives what the application may see of each chunk, and for None what it still holds at the end."""
_MEDIA = ("audio/", "image/", "video/")
SENDING_KEY = create_key("spanloom-sending")
current_sdk_call: ContextVar[SdkCall | None] = ContextVar("spanloom-sdk-call", default=None)


class Seam(Protocol):
    """How one HTTP client's responses are read."""

    def head(self, response: Any) -> tuple[int, Headers]: ...

    def content(self, response: Any) -> bytes | None:
        """The body, if the client has read it all."""

    def watch(self, response: Any, reading: Reading, sieve: Sieve | None) -> None:
        """Pass on to `reading` what the application reads."""


class Sending:
    """In the context while an HTTP client is at work on a call, since a client beneath that one sends the same call.

    A pooled connection may keep the context for long, so this holds nothing of the request once it is sent.
    """

    __slots__ = ("_only", "beneath", "is_open")

    def __init__(self, only: WireFormat | None) -> None:
        """With `only`, it may be no model call, and one of another format beneath it is then its own."""
        self._only, self.is_open = only, True
        self.beneath: tuple[Headers, str] | None = None
        """The headers and query as the innermost client has them, with the keys that were added on the way."""

    def covers(self, routed: Sequence[Routed]) -> bool:
        return self.is_open and (self._only is None or any(wire is self._only for wire, _ in routed))


class Attempt:
    """The model span is current while the client sends, so that its own span, if it has one, nests under ours."""

    status = 0
    outcome: AttemptEnd | None = None
    """Once it is known, and while the SDK's call holds it back."""
    _response: Any = None  # which the SDK is about to read
    _reading: Callable[[], Reading | None] | None = None

    def __init__(self, exchange: Exchange | Unconfirmed, seam: Seam, sdk: SdkCall | None) -> None:
        self.exchange, self._seam, self._sdk = exchange, seam, sdk
        self._is_held = sdk is not None
        self._is_over = False
        self._headers: Headers = {}
        if type(exchange) is Exchange:
            self._sending, context = Sending(None), exchange.call.context
        else:
            self._sending, context = Sending(exchange.sent.wire), get_current()
        self.context = Context({**context, SENDING_KEY: self._sending})

    @property
    def failed(self) -> bool:
        return self.status >= 300 or (self.outcome is not None and isinstance(self.outcome.error, Exception))

    def finish(self, result: Any, error: BaseException | None) -> None:
        sdk, self._sdk = self._sdk, None
        del self.context
        beneath, self._sending.beneath, self._sending.is_open = self._sending.beneath, None, False
        if beneath is not None:
            sent = self.exchange.sent = self.exchange.sent._replace(query=beneath[1])
            sent.request.headers = beneath[0]
        if error is not None:
            self._raised(error)
            return
        try:
            self.status, self._headers = self._seam.head(result)
            if self._is_held and sdk is not None and sdk.reads_whole:
                self._response = result  # looking afterwards costs a tenth as much as watching
            else:
                self._look_at(result, None, sdk.sieve if sdk else None)
        except Exception:
            self._arrived(None, None, time_ns())  # the span must still end
            raise

    def _raised(self, error: BaseException) -> None:
        """A hook of the application's, or aiohttp itself, may have raised for the status."""
        fields, content = getattr(error, "__dict__", {}), None
        with contained:
            if type(status := fields.get("status")) is int:
                self.status = status
            elif type(getattr(response := fields.get("response"), "status_code", None)) is int:
                self.status, self._headers = self._seam.head(response)
                content = self._seam.content(response)
        self._arrived(content, error, time_ns())

    def release(self, error: BaseException | None = None) -> None:
        """The SDK will not send it again. `error` is what the SDK has made of it."""
        self._is_held, outcome = False, self.outcome
        if (response := self._response) is not None:
            self._response = None
            if (content := self._seam.content(response)) is None:
                self._look_at(response, error, None)
            else:  # the SDK has read it whole, so it is no stream
                self._arrived(content, error, time_ns())
        elif outcome is not None:
            self.outcome = None
            self._arrived(outcome.reply, error or outcome.error, outcome.end_ns)
        elif error is not None and self._reading is not None and (reading := self._reading()) is not None:
            reading.end(error)

    def give_up(self) -> None:
        """Another attempt takes its place."""
        self._is_over, self._response, self.outcome = True, None, None

    def _look_at(self, response: Any, error: BaseException | None, sieve: Sieve | None) -> None:
        content, sent = self._seam.content(response), self.exchange.sent
        streamed = self.status < 300 and sent.wire.streams(sent.request)
        if error is not None or (content is not None and not streamed):
            self._arrived(content, error, time_ns())
            return
        is_media = not sent.wire.reply_keys and self._headers.get("content-type", "").startswith(_MEDIA)
        received = Received(sent.wire, streamed, is_media)
        if content is not None and sieve is None:  # a stream that the client, or a mock, has read to its end
            received.exhausted = received.whole = True
            received.add(content)
            self._arrived(received, None, time_ns())
            return
        reading = Reading(received, self._arrived, self._headers)
        self._reading = reading.alive
        self._seam.watch(response, reading, sieve)
        if streamed and type(self.exchange) is Exchange:
            self.exchange.follow(self._headers, received)

    def _arrived(self, reply: bytes | Json | Received | None, error: BaseException | None, end_ns: int) -> None:
        if not self._is_over:
            outcome = AttemptEnd(self.status, self._headers, reply, error, end_ns)
            if self._is_held:
                self.outcome = outcome
            else:
                self._is_over = True
                self.exchange.finish(outcome)


class SdkCall:
    """A call into a provider's SDK. It shows what the wire cannot: which requests are retries, and the exception.

    The outermost of nested calls holds the attempts. Those inside it only add what they know.
    """

    is_open = True
    muted = False
    """True if the user has switched this SDK off."""
    path = ""
    body: Json | None = None
    """A private copy of what it will send to `path`."""
    reads_whole = False
    """True if it reads the response to its end before it returns, or not at all."""
    sieve: Sieve | None = None
    attempt: Attempt | None = None
    """The last one, whose outcome it holds back."""
    context = None  # it makes no span current

    def __init__(self, provider: str | None) -> None:
        """`provider` is who is taken to answer at a host that the table lacks."""
        self.provider = provider
        context = get_current()
        self.sending_above = context.get(SENDING_KEY)
        self._place: object = context.get(driver.CALL_KEY), self.sending_above
        outer = current_sdk_call.get()
        # A call that an HTTP client's hook makes, or a task that outlives the SDK's call, is one of its own.
        is_inner = outer is not None and outer.is_open and not outer.muted and outer._place == self._place
        self.outermost: SdkCall | None = (outer.outermost or outer) if outer is not None and is_inner else None
        self._token = current_sdk_call.set(self)

    def exchange_for(self, sent: Sent, context: Context) -> Exchange:
        """That of the last attempt, if this request repeats it. A fallback to another model or server does not."""
        last, self.attempt = self.attempt, None
        if last is not None:
            exchange = last.exchange
            if last.failed and type(exchange) is Exchange and _target(exchange.sent) == _target(sent):
                last.give_up()
                exchange.sent = sent
                exchange.call.op.retries = (exchange.call.op.retries or 0) + 1
                return exchange
            last.release()
        return Exchange(sent, context)

    def finish(self, result: Any, error: BaseException | None) -> None:
        driver.restore(self._token)
        attempt, self.attempt = self.attempt, None
        self.is_open, self.body, self._place, self.outermost = False, None, None, None
        if attempt is not None:
            attempt.release(error)


def _target(sent: Sent) -> object:
    return sent.server, sent.request.path, sent.request.body.get("model")
