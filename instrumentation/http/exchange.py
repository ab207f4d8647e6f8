"""One HTTP exchange with a model provider, read from the JSON that is sent and received.

Code that runs between an SDK's own calls finds the CPU's caches cold, and takes three times as long as in a batch. So
where nothing waits for the outcome of a call, only its span is opened on the spot: the rest is left to the gate's
thread. The SDK has made a private copy of the request by then, which the application cannot change.
"""

from collections.abc import Callable
from functools import partial
from threading import get_ident
from time import time_ns
from typing import Any, NamedTuple

from opentelemetry.context import attach, get_current

from spanloom.core.guard import contained
from spanloom.core.recorder import Ids
from spanloom.instrumentation import driver, loops
from spanloom.instrumentation.driver import Call
from spanloom.instrumentation.formats import fields
from spanloom.instrumentation.http.received import Assembler, Json, Received
from spanloom.instrumentation.http.sse import loads
from spanloom.instrumentation.http.tap import Sieve, Tap
from spanloom.instrumentation.messages import Prompt, Reply
from spanloom.instrumentation.models import ModelCall
from spanloom.instrumentation.retrieval import EmbeddedQuery
from spanloom.semconv.operation import Operation

Server = tuple[str, str | None, int | None]
"""Provider, host and port."""
_LARGE = 2**15  # bytes
# Where a schema can stand. The SDKs do not copy one, so the application can still change it.
_SCHEMA_KEYS = frozenset(("response_format", "text", "output_config", "output_format"))


class Endpoint(NamedTuple):
    request: Callable[[Json], tuple[Operation, Prompt | None]]
    ids: Callable[[Json], Ids | None]
    stands_alone: Callable[[Json], bool]
    """True for a request that neither offers tools nor answers them. It must be cheap."""
    content: Callable[[Call, Json], None]
    """Keeps the request's content. Called only if it may be needed."""
    reply: Callable[[Call, Json], Reply | None]
    output_key: str
    """What every real reply has. A gateway's own JSON with status 200 does not."""
    assembler: type[Assembler] | None = None
    tool_call: bytes | None = None
    """What a reply holds if it asks for a tool."""
    parse: Callable[[bytes], Any] = loads
    query: Callable[[Json], str | None] | None = None
    """The text of a request that may be the first step of a retrieval."""


class Exchange:
    """`with exchange:` makes the model span current while the SDK sends the request, and then reads the outcome."""

    __slots__ = ("_body", "_endpoint", "_model", "_place", "_server", "_size", "_token", "call", "response", "sieve")

    def __init__(self, endpoint: Endpoint, body: Json, server: Server, is_private: bool) -> None:
        self._endpoint, self._body, self._server = endpoint, body, server
        self.response: Any = None
        self.sieve: Sieve | None = None
        self._model: ModelCall | None = None
        context = get_current()
        can_wait = is_private and _SCHEMA_KEYS.isdisjoint(body) and endpoint.stands_alone(body)
        self._place = loops.reserve(context) if can_wait else None
        if self._place is not None:
            # `client.post` sends the application's own body, to whose messages it will soon add.
            self._body = {key: value[:] if type(value) is list else value for key, value in body.items()}
            self.call = driver.start(Operation(type="llm_call", name="chat"), context, ids=endpoint.ids(body))
        else:
            self._model = ModelCall.for_request(*self._read_request(), endpoint.ids(body))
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
                assembler = self._endpoint.assembler if self._body.get("stream") else None
                sent = response.request.__dict__.get("_content")  # a redirected request has none
                self._size = _LARGE if sent is None else len(sent)
                # With an error, such as a reply that does not fit `parse`, the tokens were still billed.
                body = response.__dict__.get("_content")
                if error is None and (assembler or body is None):
                    Tap(response, received := Received(self.call, assembler), self._finish, self.sieve)
                    if self.call.run is not None:
                        self.call.run.stream = get_ident(), partial(self._note_if_whole, received)
                    return
            self._finish(body, error, time_ns())
            return
        self.call.end(error)

    def interrupt(self, error: BaseException) -> None:
        self._conclude(None, error, time_ns())

    def _note_if_whole(self, received: Received) -> None:
        with loops.registry.lock:  # a sweep may be finishing a stream that was dropped
            if self._model is not None and not self.call.ended and (body := received.whole_body()) is not None:
                self._model.note(self._endpoint.reply(self.call, body), received.last_ns)

    def _finish(self, reply: Any, error: BaseException | None, end_ns: int) -> None:
        # Holding on to a large request costs more than reading it now, unless its content is wanted anyway.
        if (
            self._place is not None
            and error is None
            and reply is not None
            and (self._size < _LARGE or self.call.capture)
        ):
            streamed, marker = type(reply) is Received, self._endpoint.tool_call
            # A stream names the reason why it stopped, or repeats its output, in its last events.
            if marker is None or marker not in (b"".join(reply.chunks[-4:])[-4096:] if streamed else reply):
                size = sum(map(len, reply.chunks)) if streamed else len(reply)
                if size > _LARGE and not streamed and self._endpoint.parse is not loads:  # it keeps only a part
                    reply, size = self._endpoint.parse(reply) or reply, _LARGE
                loops.registry.postpone(partial(self._conclude, reply, None, end_ns), self._size + size)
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
            if type(reply) is Received:
                reply, error, end_ns = reply.outcome(error, end_ns)
                if call.run is not None:
                    call.run.stream = None
            body = self._endpoint.parse(reply) if type(reply) is bytes else reply
            if type(body) is dict:
                said = self._endpoint.reply(call, body)
                fields.drop_placeholder_usage(call.op, said)
            valid = type(body) is dict and (body.get(self._endpoint.output_key) is not None or body.get("usage"))
            if not valid and reply is not None and call.op.status == "success":
                call.op.status, call.op.error_type = "failed", "invalid_response"
            may_lead = call.parent is None and error is None and self._place is None and self._endpoint.query
            if may_lead and (query := may_lead(self._body)):
                EmbeddedQuery(call, query, end_ns)
                return
        if self._model is not None:
            self._model.finish(said, error, end_ns)
        call.end(error, end_ns)

    def _read_request(self) -> tuple[Operation, Prompt | None]:
        op, prompt = self._endpoint.request(self._body)
        op.client = True
        op.provider, op.server_address, op.server_port = self._server
        return op, prompt

    def _keep_content(self) -> None:
        if self.call.capture:
            with contained:
                self._endpoint.content(self.call, self._body)
