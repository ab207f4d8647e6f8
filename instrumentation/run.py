"""What one task has done so far: the state from which its evidence and its answer span are made."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from threading import get_ident
from typing import TYPE_CHECKING, Any

from opentelemetry.trace import Span

from spanloom.core.guard import lost
from spanloom.instrumentation import driver
from spanloom.instrumentation.driver import Call
from spanloom.semconv.operation import Operation

if TYPE_CHECKING:
    from spanloom.instrumentation.retrieval import Retrieval

_MAX_HELD = 32
_MAX_LINKS = 64
_MAX_REQUESTS = 256


@dataclass(slots=True, eq=False)
class Request:
    """A tool call that the model asked for, and whose result has not been seen."""

    id: str
    name: str
    arguments: Any
    version: str | None = None
    parent: Call | None = None
    asked_ns: int = 0
    parallel: bool = False
    call: Call | None = None  # its inferred span, if something had to nest under it early


class Run:
    stream: tuple[int, Callable[[], None]] | None = None
    """The thread that is reading a reply, and how to take note of that reply if it has all arrived."""

    def __init__(self, task: Call) -> None:
        self.task: Call | None = task
        self.open = True
        self._requests: dict[Request, bool] = {}
        self.retrievals: list[Retrieval] = []
        self.results: deque[Span] = deque(maxlen=_MAX_LINKS)
        self.failures: dict[str, int] = {}
        """Failures in a row, by tool."""
        self.approvals: dict[str | None, str] = {}
        """Decisions that wait for their tool call, by tool; None stands for whichever tool runs next."""
        self.versions: dict[str, tuple[object, str | None]] = {}
        """For each tool, the definitions that were last offered, and its version in them."""
        self.answer: str | None = None
        self.answered_ns = 0

    @property
    def requests(self) -> list[Request]:
        """A copy, since parallel tools take theirs from other threads."""
        return list(self._requests)

    def ask(self, request: Request) -> None:
        self._requests[request] = True
        if len(self._requests) > _MAX_REQUESTS:
            lost("inferred tool call", "too many unanswered")
            self._cancel(self.requests[0], request.asked_ns)

    def take(self, request: Request) -> bool:
        """True for exactly one caller."""
        return self._requests.pop(request, False)

    def hold(self, retrieval: Retrieval) -> None:
        """Keep a retrieval's span back until it is known what became of its documents."""
        self.retrievals.append(retrieval)
        if len(self.retrievals) > _MAX_HELD:
            self.retrievals.pop(0).release(None)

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
        task = self.task
        assert task is not None
        failed = task.op.status == "failed"
        answer = None if failed else self.answer
        self.drop_requests(end_ns)
        used = [retrieval.call.span for retrieval in self.retrievals if retrieval.release(answer)]
        if answer is not None and task.op.status == "success":
            op = Operation(type="agent_step", name="answer", step_kind="answer", inferred=True)
            span = driver.start(op, task.context, start_ns=self.answered_ns)
            op.output = span.keep(answer)
            for evidence in (*used, *self.results):
                span.link(evidence.get_span_context(), "evidence")
            span.end(end_ns=self.answered_ns)
            task.op.output = task.op.output or op.output
        if failed and error is not None:
            op = Operation(type="error", name=f"error {task.op.error_type}")
            driver.start(op, task.context, start_ns=end_ns).end(error, end_ns)
        # What is left could keep private text, and the task itself, alive.
        self.open, self.task, self.answer, self.stream = False, None, None, None
        self.versions.clear()
        self.retrievals.clear()
        self.results.clear()
