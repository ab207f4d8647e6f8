"""A task, real or inferred: it settles the tool calls that were asked for, and holds its evidence until it answers."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from functools import partial
from sys import getsizeof
from threading import get_ident
from typing import TYPE_CHECKING, Protocol

from opentelemetry.trace import Span

from spanloom.core.guard import lost
from spanloom.core.recorder import foreign_tools
from spanloom.instrumentation import driver, tools
from spanloom.instrumentation.driver import Call
from spanloom.instrumentation.messages import Part
from spanloom.instrumentation.tools import Request
from spanloom.semconv.operation import Operation

if TYPE_CHECKING:
    from spanloom.instrumentation.retrieval import Retrieval

_MAX_HELD = 32
_MAX_HELD_BYTES = 8 * 2**20
_MAX_LINKS = 64
_MAX_REQUESTS = 256


class Backlog(Protocol):
    """Work that may wait, and is done before its task ends."""

    def postpone(self, job: Callable[[], None], size: int) -> None: ...

    def catch_up(self) -> None: ...


class Task:
    stream: tuple[int, Callable[[], None]] | None = None
    """The thread that is reading a reply, and how to take note of that reply if it has all arrived."""
    grown: Callable[[], None] | None = None
    """Tells whoever keeps this task within a budget that it holds more."""

    def __init__(self, root: Call) -> None:
        self.root: Call | None = root
        self.open = True
        self._requests: dict[Request, bool] = {}
        self.retrievals: list[Retrieval] = []
        self.results: deque[Span] = deque(maxlen=_MAX_LINKS)
        self.failures: dict[str, int] = {}
        """Failures in a row, by tool."""
        self.approvals: dict[str | None, str] = {}
        """Decisions that wait for their tool call, by tool; None stands for whichever tool runs next."""
        self.answer: str | None = None
        self.answered_ns = 0

    @property
    def requests(self) -> list[Request]:
        """A copy, since parallel tools take theirs from other threads."""
        return list(self._requests)

    @property
    def size(self) -> int:
        """About how many bytes of the application's data it keeps alive."""
        held: list[Request | Retrieval] = [*self._requests, *self.retrievals]
        return sum([each.size for each in held], getsizeof(self.answer) if self.answer else 0)

    def ask(self, request: Request) -> None:
        self._requests[request] = True
        if len(self._requests) > _MAX_REQUESTS:
            lost("inferred tool call", "too many unanswered")
            self._cancel(self.requests[0], request.asked_ns)

    def take(self, request: Request) -> bool:
        """True for exactly one caller."""
        return self._requests.pop(request, False)

    def settle(self, results: list[Part], end_ns: int, backlog: Backlog | None = None) -> None:
        """These results are going back to the model. Infer a span for each request that no real span has covered."""
        answered = []
        for result in results:
            for request in self.requests:
                if not request.id or request.id == result.get("id"):
                    if self.take(request) and not (foreign_tools and _traced_by_others(request)):
                        answered.append((request, result))
                    break
        if answered and backlog is not None:
            texts = [result["response"] for _, result in answered if type(result["response"]) is str]
            # Otherwise the application could still change a result, or a later tool take a decision.
            if len(texts) == len(answered) and not self.approvals:
                backlog.postpone(partial(_infer, answered, end_ns), sum(map(len, texts)))
                return
            backlog.catch_up()
        _infer(answered, end_ns)

    def adopt(self, retrieval: Retrieval) -> None:
        """Take in a retrieval that was made for this task before it began."""
        assert self.root is not None
        retrieval.call.ids = self.root.ids
        self.hold(retrieval)

    def hold(self, retrieval: Retrieval) -> None:
        """Keep a retrieval's span back until it is known what became of its documents."""
        self.retrievals.append(retrieval)
        while len(self.retrievals) > _MAX_HELD or sum([each.size for each in self.retrievals]) > _MAX_HELD_BYTES:
            lost("retrieval evidence", "too much in one task")
            self.retrievals.pop(0).release(None)
        if self.grown is not None:
            self.grown()

    def look_at_stream(self) -> None:
        """An application may act on a reply at its finish reason, and leave the stream open for good."""
        if (stream := self.stream) is not None and stream[0] == get_ident():
            stream[1]()

    def drop_requests(self, end_ns: int) -> None:
        """These tools were asked for, and never answered."""
        for request in self.requests:
            self._cancel(request, end_ns)

    def _cancel(self, request: Request, end_ns: int) -> None:
        if self.take(request) and request.call is not None:
            request.call.op.status = "cancelled"
            request.call.end(end_ns=end_ns)

    def finish(self, error: BaseException | None, end_ns: int) -> None:
        root = self.root
        assert root is not None
        failed = root.op.status == "failed"
        answer = None if failed else self.answer
        self.drop_requests(end_ns)
        used = [retrieval.call.span for retrieval in self.retrievals if retrieval.release(answer)]
        if answer is not None and root.op.status == "success":
            op = Operation(type="agent_step", name="answer", step_kind="answer", inferred=True)
            span = driver.start(op, root.context, start_ns=self.answered_ns)
            op.output = span.keep(answer)
            for evidence in (*used, *self.results):
                span.link(evidence.get_span_context(), "evidence")
            span.end(end_ns=self.answered_ns)
            root.op.output = root.op.output or op.output
        if failed and error is not None:
            op = Operation(type="error", name=f"error {root.op.error_type}")
            driver.start(op, root.context, start_ns=end_ns).end(error, end_ns)
        # What is left could keep private text, and the task itself, alive.
        self.open, self.root, self.answer, self.stream = False, None, None, None
        self.grown = None
        self.retrievals.clear()
        self.results.clear()


def _infer(results: list[tuple[Request, Part]], end_ns: int) -> None:
    for request, result in results:
        call = tools.inferred_call(request)
        tools.end_tool(call, result.get("response"), is_error="is_error" in result, end_ns=end_ns)


def _traced_by_others(request: Request) -> bool:
    if request.call is not None or request.parent is None:
        return False
    wanted = request.parent.span.get_span_context().trace_id, request.name
    return any(span[:2] == wanted and span[2] >= request.asked_ns for span in tuple(foreign_tools))
