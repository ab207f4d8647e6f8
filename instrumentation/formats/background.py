"""Responses that are made in the background. The first call that sees one finished counts its tokens."""

from spanloom.core.bounded import Recent
from spanloom.instrumentation.driver import Call
from spanloom.instrumentation.formats import fields
from spanloom.instrumentation.formats.base import Json, WireFormat, WireRequest, WireResponse
from spanloom.instrumentation.formats.conversation import ConversationFormat
from spanloom.instrumentation.messages import Prompt, Reply
from spanloom.semconv.operation import Operation
from spanloom.semconv.types import FETCH

_UNFINISHED = ("queued", "in_progress")
_REMEMBERED = 10_000
_LONGEST_ID = 512


class BackgroundFormat(ConversationFormat):
    """An API whose replies have an `id` and a `status`, and can be fetched later."""

    def __init__(self) -> None:
        self._unfinished: Recent[str, None] = Recent(_REMEMBERED)
        self._counted: Recent[str, object] = Recent(_REMEMBERED)

    def read_outcome(self, call: Call, body: Json) -> Reply:
        raise NotImplementedError

    def stands_alone(self, request: WireRequest) -> bool:
        return not request.body.get("background") and super().stands_alone(request)  # a fetch must find it noted

    def read_reply(self, call: Call, request: WireRequest, response: WireResponse) -> Reply | None:
        op, body = call.op, response.body
        reply = self.read_outcome(call, body)
        if op.response_status == "cancelled":
            op.status = "cancelled"
        elif op.response_status in _UNFINISHED and op.status == "success":
            op.status = "pending"
        if request.body.get("background"):
            self.is_newly_finished({**body, "background": True})
        return reply

    def is_newly_finished(self, body: Json) -> bool:
        """True once for a background response. Any other was counted by the call that made it."""
        key, status = body.get("id"), body.get("status")
        if type(key) is not str or len(key) > _LONGEST_ID or type(status) is not str:
            return False
        if status in _UNFINISHED:
            self._unfinished.put(key, None)
            return False
        if not (body.get("background") or key in self._unfinished):
            return False
        mine = object()
        first = self._counted.setdefault(key, mine)  # in one step, since threads may poll together
        self._counted.move_to_end(key)
        if len(self._counted) > _REMEMBERED:
            self._counted.popitem(last=False)
        return first is mine


class Fetch(WireFormat):
    """Asks for a response that `maker` began, or that another process did."""

    fetches = True
    reply_keys = ("status",)

    def __init__(self, maker: BackgroundFormat) -> None:
        self._maker = maker

    def streams(self, request: WireRequest) -> bool:
        return True  # only the query says so, and a whole reply is known by its first byte

    def is_reply(self, response: WireResponse) -> bool:
        return self._maker.is_newly_finished(response.body)

    def read_request(self, request: WireRequest) -> tuple[Operation, Prompt | None]:
        op = fields.model_operation(FETCH, {}, {})
        op.stream = False
        return op, None

    def read_reply(self, call: Call, request: WireRequest, response: WireResponse) -> Reply | None:
        op, reply = call.op, self._maker.read_reply(call, request, response)
        op.request_model, op.stream = op.response_model, op.time_to_first_chunk is not None or None
        return reply
