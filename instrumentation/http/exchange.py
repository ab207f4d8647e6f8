"""One HTTP exchange with a model provider, read from the JSON that is sent and received.

Code that runs between an SDK's own calls finds the CPU's caches cold, and takes three times as long as in a batch. So
where nothing waits for the outcome of a call, only its span is opened on the spot: the rest is left to the gate's
thread. The SDK has made a private copy of the request by then, which the application cannot change.
"""

from functools import partial
from threading import get_ident
from time import time_ns
from typing import Any

from opentelemetry.context import attach, get_current

from spanloom.core.guard import contained
from spanloom.instrumentation import driver
from spanloom.instrumentation.formats import fields
from spanloom.instrumentation.formats.base import Recording, WireFormat, WireRequest, WireResponse
from spanloom.instrumentation.http.received import Received
from spanloom.instrumentation.http.tap import Sieve, Tap
from spanloom.instrumentation.messages import Prompt
from spanloom.instrumentation.models import ModelCall
from spanloom.instrumentation.retrieval import EmbeddedQuery
from spanloom.instrumentation.tasks.joining import reserve
from spanloom.runtime import runtime
from spanloom.semconv.operation import Operation

Server = tuple[str, str | None, int | None]
"""Provider, host and port."""
_LARGE = 2**15  # bytes
# Where a schema can stand. The SDKs do not copy one, so the application can still change it.
_SCHEMA_KEYS = frozenset(("response_format", "text", "output_config", "output_format"))


class Exchange:
    """`with exchange:` makes the model span current while the SDK sends the request, and then reads the outcome."""

    __slots__ = (
        "_headers",
        "_model",
        "_place",
        "_request",
        "_server",
        "_size",
        "_token",
        "_wire",
        "call",
        "response",
        "sieve",
    )

    def __init__(self, wire: WireFormat, request: WireRequest, server: Server, is_private: bool) -> None:
        self._wire, self._request, self._server, body = wire, request, server, request.body
        self.response: Any = None
        self.sieve: Sieve | None = None
        self._model: Recording | None = None
        context = get_current()
        can_wait = is_private and _SCHEMA_KEYS.isdisjoint(body) and wire.stands_alone(request)
        self._place = reserve(context) if can_wait else None
        if self._place is not None:
            # `client.post` sends the application's own body, to whose messages it will soon add.
            request.body = {key: value[:] if type(value) is list else value for key, value in body.items()}
            self.call = driver.start(Operation(type="llm_call", name="chat"), context, ids=wire.ids(request))
        else:
            self._model = wire.start(*self._read_request(), request)
            self.call = self._model.call
            self._keep_content()
        self.call.owner = self

    def __enter__(self) -> None:
        self._token = attach(self.call.context)

    def __exit__(self, kind: object, error: BaseException | None, frames: object) -> None:
        driver.restore(self._token)
        response, self.response, self._token = self.response, None, None  # type: ignore[assignment]
        with contained:
            body = None
            if response is not None and response.status_code < 300:
                streamed, self._headers = self._wire.streams(self._request), response.headers
                sent = response.request.__dict__.get("_content")  # a redirected request has none
                self._size = _LARGE if sent is None else len(sent)
                # With an error, such as a reply that does not fit `parse`, the tokens were still billed.
                body = response.__dict__.get("_content")
                if error is None and (streamed or body is None):
                    Tap(response, received := Received(self.call, self._wire, streamed), self._finish, self.sieve)
                    if self.call.task is not None:
                        self.call.task.stream = get_ident(), partial(self._note_if_whole, received)
                    return
            self._finish(body, error, time_ns())
            return
        self.call.end(error)

    def interrupt(self, error: BaseException) -> None:
        self._conclude(None, error, time_ns())

    def _note_if_whole(self, received: Received) -> None:
        with runtime.tasks.lock:  # a sweep may be finishing a stream that was dropped
            if (
                isinstance(self._model, ModelCall)
                and not self.call.ended
                and (body := received.whole_body()) is not None
            ):
                self._model.note(
                    self._wire.read_reply(
                        self.call, self._request, WireResponse(200, self._headers, body, received.size)
                    ),
                    received.last_ns,
                )

    def _finish(self, reply: Any, error: BaseException | None, end_ns: int) -> None:
        # Holding on to a large request costs more than reading it now, unless its content is wanted anyway.
        if (
            self._place is not None
            and error is None
            and reply is not None
            and (self._size < _LARGE or self.call.capture)
        ):
            streamed = type(reply) is Received
            # A stream names the reason why it stopped, or repeats its output, in its last events.
            ending = b"".join(reply.chunks[-4:])[-4096:] if streamed else reply
            if not any(mark in ending for mark in self._wire.tool_call_marks):
                size = sum(map(len, reply.chunks)) if streamed else len(reply)
                if (
                    size > _LARGE and not streamed and type(self._wire).parse is not WireFormat.parse
                ):  # it keeps only a part
                    reply, size = self._wire.parse(reply) or reply, _LARGE
                runtime.postpone(partial(self._conclude, reply, None, end_ns), self._size + size)
                return
        self._conclude(reply, error, end_ns)

    def _conclude(self, reply: Any, error: BaseException | None, end_ns: int) -> None:
        call, said = self.call, None
        if call.ended:
            return
        with contained:
            if self._place is not None:
                self._model = ModelCall.around(call, *self._read_request(), self._place)
                self._keep_content()
        with contained:
            size = len(reply) if type(reply) is bytes else 0
            if type(received := reply) is Received:
                reply, error, end_ns = received.outcome(error, end_ns)
                size = received.size
                if call.task is not None:
                    call.task.stream = None
            body = self._wire.parse(reply) if type(reply) is bytes else reply
            if reply is not None:
                response = WireResponse(200, self._headers, fields.as_dict(body), size)
                said = self._wire.read_reply(call, self._request, response)
                fields.drop_placeholder_usage(call.op, said)
            if reply is not None and call.op.status == "success" and not self._wire.is_reply(response):
                call.op.status, call.op.error_type = "failed", "invalid_response"
            may_lead = call.parent is None and error is None and self._place is None
            if may_lead and (query := self._wire.query(self._request)):
                EmbeddedQuery(call, query, end_ns)
                return
        if self._model is not None:
            self._model.finish(said, error, end_ns)
        call.end(error, end_ns)

    def _read_request(self) -> tuple[Operation, Prompt | None]:
        op, prompt = self._wire.read_request(self._request)
        provider, op.server_address, op.server_port = self._server
        op.client, op.provider = True, op.provider or provider
        if op.request_model is None and (model := self._request.named.get("model")):
            op.request_model, op.name = model, f"{op.name} {model}"
        if op.stream is None and self._wire.streams(self._request):
            op.stream = True
        return op, prompt

    def _keep_content(self) -> None:
        if self.call.capture:
            with contained:
                self._wire.keep_content(self.call, self._request)
