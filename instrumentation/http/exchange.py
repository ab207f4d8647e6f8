"""One model call over HTTP, with all its attempts, read from what is sent and received.

Code that runs between an SDK's own calls finds the CPU's caches cold, and takes three times as long as in a batch. So
where nothing waits for the outcome of a call, only its span is opened on the spot: the rest is left to the gate's
thread. The request is a private copy, which the application cannot change.
"""

from collections.abc import Callable
from functools import partial
from threading import get_ident
from time import time_ns
from typing import Any, NamedTuple

from opentelemetry.context import Context

from spanloom.core.guard import contained, warn_once
from spanloom.instrumentation import driver, rivals
from spanloom.instrumentation.failures import keep_message
from spanloom.instrumentation.formats import fields
from spanloom.instrumentation.formats.base import Headers, Json, Recording, WireFormat, WireRequest, WireResponse, loads
from spanloom.instrumentation.http.received import Received
from spanloom.instrumentation.messages import Prompt
from spanloom.instrumentation.models import ModelCall
from spanloom.instrumentation.retrieval import EmbeddedQuery
from spanloom.instrumentation.tasks.joining import reserve
from spanloom.runtime import runtime
from spanloom.semconv.operation import Operation

_LARGE = 2**15  # bytes
_NO_USAGE = (
    "a stream came without its token counts, so it has no cost. Ask for them with stream_options="
    '{"include_usage": True}; SPANLOOM_STREAM_USAGE=true does that for the openai SDK'
)


class ModelServer(NamedTuple):
    provider: str
    host: str | None
    port: int | None


class Sent(NamedTuple):
    """A request that a format has accepted."""

    wire: WireFormat
    request: WireRequest
    server: ModelServer
    query: str | None
    size: int
    unread: bool = False


class AttemptEnd(NamedTuple):
    """How an attempt ended."""

    status: int  # 0 without a response
    headers: Headers
    reply: bytes | Json | Received | None
    error: BaseException | None
    end_ns: int


class Exchange:
    """The span of one call: opened for a request, and filled from an outcome."""

    __slots__ = ("_place", "_recording", "call", "sent")

    def __init__(self, sent: Sent, context: Context) -> None:
        if (rival := rivals.around(context)) is None:
            self._open(sent, context)
            return
        with driver.Attached(rival[1]):
            self._open(sent, rival[1])
        rivals.take_over(rival[0], self.call)

    def _open(self, sent: Sent, context: Context) -> None:
        wire, request = sent.wire, sent.request
        self.sent = sent
        self._recording: Recording | None = None
        self._place = reserve(context) if wire.stands_alone(request) else None
        if self._place is not None:
            op = Operation(type="llm_call", name="chat")
            self.call = driver.start(op, context, ids=wire.ids(request), start_ns=request.sent_ns)
        else:
            self._recording = wire.start(*self._read_request(), request)
            self.call = self._recording.call
            self._keep_content()
        self.call.owner = self

    def interrupt(self, error: BaseException) -> None:
        self._conclude(AttemptEnd(0, {}, None, error, time_ns()))

    def follow(self, headers: Headers, received: Received) -> None:
        """Let the task look at a stream that is still open."""
        if self.call.task is not None and isinstance(self._recording, ModelCall):
            self.call.task.stream = get_ident(), partial(self._note_if_whole, self._recording, headers, received)

    def _note_if_whole(self, model: ModelCall, headers: Headers, received: Received) -> None:
        with runtime.tasks.lock:  # a sweep may be finishing a stream that was dropped
            if not self.call.ended and (body := received.whole_body()) is not None:
                response = WireResponse(200, headers, body, received.size)
                model.note(self.sent.wire.read_reply(self.call, self.sent.request, response), received.last_ns)

    def finish(self, outcome: AttemptEnd) -> None:
        status, _, reply, error, _ = outcome
        wire, size = self.sent.wire, self.sent.size
        # Holding on to a large request costs more than reading it now, unless its content is wanted anyway.
        if self._place is None or error is not None or status >= 300 or (size >= _LARGE and not self.call.capture):
            self._conclude(outcome)
            return
        if type(reply) is Received:
            ending, size = b"".join(reply.chunks[-4:])[-4096:], size + reply.size + sum(map(len, reply.chunks))
        else:
            ending = reply if type(reply) is bytes else b""
            if len(ending) > _LARGE and type(wire).parse is not WireFormat.parse and (part := wire.parse(ending)):
                outcome, ending = outcome._replace(reply=part), ending[:_LARGE]
            size += len(ending)
        for mark in wire.tool_call_marks:
            if mark in ending:
                self._conclude(outcome)
                return
        runtime.postpone(partial(self._conclude, outcome), size)

    def _conclude(self, outcome: AttemptEnd) -> None:
        call, said = self.call, None
        if call.ended:
            return
        with contained:
            if self._place is not None:
                self._recording = ModelCall.around(call, *self._read_request(), self._place)
                self._keep_content()
        with contained:
            if outcome.status >= 300:
                self._read_refusal(outcome)
                if isinstance(outcome.error, GeneratorExit):  # its body was dropped unread
                    outcome = outcome._replace(error=None)
            else:
                received = outcome.reply if type(outcome.reply) is Received else None
                if received is not None:
                    outcome = self._read_pieces(outcome, received)
                said = self._read_reply(outcome, received)
                may_lead = call.parent is None and outcome.error is None and self._place is None
                if may_lead and (query := self.sent.wire.query(self.sent.request)):
                    EmbeddedQuery(call, query, outcome.end_ns)
                    return
        if outcome.error is not None or call.op.status != "success":
            with contained:
                runtime.request_keys.note(self.sent.request.headers, self.sent.query)
        if self._recording is not None:
            self._recording.finish(said, outcome.error, outcome.end_ns)
        else:  # a recording may hold its span back, as evidence
            call.end(outcome.error, outcome.end_ns)

    def _read_request(self) -> tuple[Operation, Prompt | None]:
        wire, request, server, *_, unread = self.sent
        op, prompt = wire.read_request(request)
        if prompt is not None:
            prompt.size = self.sent.size
        provider, op.server_address, op.server_port = server
        op.client, op.provider = True, op.provider or provider
        if op.request_model is None and (model := request.named.get("model")):
            op.request_model, op.name = model, f"{op.name} {model}"
        if op.stream is None and wire.streams(request):
            op.stream = True
        if unread:
            op.unread = ("request",)
        return op, prompt

    def _keep_content(self) -> None:
        if self.call.capture:
            with contained:
                self.sent.wire.keep_content(self.call, self.sent.request)

    def _read_pieces(self, outcome: AttemptEnd, received: Received) -> AttemptEnd:
        """The outcome with a body, and with its error only if that is the call's."""
        call, op = self.call, self.call.op
        body, complete = received.outcome()
        if call.task is not None:
            call.task.stream = None
        if received.first_chunk_ns:
            op.time_to_first_chunk = (received.first_chunk_ns - call.start_ns) / 1e9
        if received.first_token_ns:
            op.time_to_first_token = (received.first_token_ns - call.start_ns) / 1e9
        if received.unread:
            op.unread = (*(op.unread or ()), "response")
        if complete:  # the reply had all arrived; what came after is not the call's
            error = outcome.error if received.exhausted else None
            return outcome._replace(reply=body, error=error, end_ns=received.last_ns if body else outcome.end_ns)
        if outcome.error is None and not received.ended:
            op.status = "cancelled"
        elif outcome.error is None:
            op.status, op.error_type = "failed", "incomplete_stream" if received.began else "invalid_response"
        return outcome._replace(reply=body)

    def _read_reply(self, outcome: AttemptEnd, received: Received | None) -> Any:
        """With an error, such as a reply that does not fit its schema, the tokens were still billed."""
        (wire, request, *_), op = self.sent, self.call.op
        if (response := response_of(outcome, wire.parse, received)) is None:
            return None
        said = wire.read_reply(self.call, request, response)
        if op.type == "llm_call":
            fields.drop_placeholder_usage(op, said)
        if op.status == "success" and not wire.fetches and not wire.is_reply(response):
            op.status, op.error_type = "failed", "invalid_response"
        all_came = op.stream and op.status == "success" and received is not None and received.ended
        if all_came and op.input_tokens is None and not op.unread and request.path.endswith("/completions"):
            warn_once(_NO_USAGE, _NO_USAGE)
        return said

    def _read_refusal(self, outcome: AttemptEnd) -> None:
        op, reply = self.call.op, outcome.reply
        data = reply.outcome()[0] if type(reply) is Received else reply
        body = loads(data) if type(data) is bytes else data
        body = fields.as_dict(body[0] if type(body) is list and body else body)
        op.status, op.http_status = "failed", outcome.status
        op.error_type = str(outcome.status)  # as for any HTTP client, unless an exception says more
        op.error_code = self.sent.wire.error_code(WireResponse(outcome.status, outcome.headers, body, 0))
        if error := body.get("error") or body.get("message") or body.get("detail"):
            keep_message(op, str(fields.as_dict(error).get("message") or error))


def response_of(outcome: AttemptEnd, parse: Callable[[bytes], Any], received: Received | None) -> WireResponse | None:
    body = outcome.reply
    if body is None:
        return None
    size = received.size if received is not None else len(body) if type(body) is bytes else 0
    parsed = parse(body) if type(body) is bytes else body
    return WireResponse(outcome.status, outcome.headers, fields.as_dict(parsed), size)


class Unconfirmed:
    """A request of which only the reply tells whether it has a span: a poll, or one that any chat application takes."""

    def __init__(self, sent: Sent, context: Context, confirm: Callable[[], object], is_common: bool) -> None:
        """With `is_common`, the format's own test of a reply is one that an application's reply could pass."""
        self.sent, self._context, self._confirm, self._is_common = sent, context, confirm, is_common
        sent.request.sent_ns = time_ns()

    def finish(self, outcome: AttemptEnd) -> None:
        if runtime.recorder is not None and self._is_from_model(outcome):
            if outcome.status < 300:
                self._confirm()
            with driver.Attached(self._context):
                Exchange(self.sent, self._context).finish(outcome)

    def _is_from_model(self, outcome: AttemptEnd) -> bool:
        wire, received = self.sent.wire, outcome.reply if type(outcome.reply) is Received else None
        whole = outcome if received is None else outcome._replace(reply=received.outcome()[0])
        if (response := response_of(whole, wire.parse, received)) is None:
            return False
        body = response.body
        if outcome.status >= 300:  # OpenAI, Anthropic and Google word their errors alike
            error = fields.as_dict(body.get("error"))
            return self._is_common and "message" in error and ("type" in error or "status" in error)
        if not self._is_common:
            return wire.is_reply(response)
        is_sound = outcome.headers.get("content-type", "").startswith("audio/")
        return wire.is_reply(response) and (is_sound or any(body.get(key) for key in ("usage", "object", "choices")))
