"""An operation in progress, and the task, real or inferred, that it is part of. Each ends the other's spans."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from sys import getsizeof
from threading import get_ident
from time import time_ns
from typing import Any, Protocol
from weakref import ref

from opentelemetry.context import Context
from opentelemetry.trace import Span, SpanContext

from spanloom import settings
from spanloom.core.detours import Detour
from spanloom.core.frozen import Frozen
from spanloom.core.guard import contained, lost
from spanloom.core.labels import UNKNOWN_TOOL
from spanloom.core.prompts import SentHistory
from spanloom.core.recorder import IDS_KEY, SPAN_KEY, Ids, Recorder
from spanloom.instrumentation import failures
from spanloom.instrumentation.tasks.context import CALL_KEY, Attached, with_baggage
from spanloom.runtime import runtime
from spanloom.semconv import attributes as A
from spanloom.semconv.operation import Operation
from spanloom.semconv.types import LinkKind

_MAX_HELD = 32
_MAX_HELD_BYTES = 8 * 2**20
_MAX_LINKS = 64
_MAX_REQUESTS = 256


class Call:
    """An operation in progress."""

    __slots__ = (
        "__weakref__",
        "_alive",
        "_recorder",
        "capture",
        "ended",
        "ids",
        "op",
        "owner",
        "parent",
        "parent_context",
        "span",
        "start_ns",
        "task",
    )

    def __init__(self, by: Recorder, op: Operation, span: Span, base: Context, ids: Ids, start_ns: int) -> None:
        self._recorder = by
        self.parent_context = base
        self.op = op
        self.span = span
        self.ids = ids
        self.start_ns = start_ns
        self.capture = by.wants_content(span, op)
        self.ended = False
        self.parent: Call | None = None
        self.task: Task | None = None
        self.owner: Any = None  # whatever the code that started it needs to find again
        self._alive: ref[Any] = ref(self, runtime.calls.forget)
        runtime.calls[self._alive] = None

    @property
    def context(self) -> Context:
        """The context in which this call is current."""
        context = Context({**self.parent_context, SPAN_KEY: self.span, CALL_KEY: self, IDS_KEY: self.ids})
        return with_baggage(context, self.ids) if settings.current().propagate_ids else context

    def current(self) -> Attached:
        """`with call.current():` makes it the parent for one block. Never hold that across a yield or callbacks."""
        return Attached(self.context)

    def keep(self, value: Any, convert: Callable[[Any], Any] | None = None) -> Frozen | None:
        """A value for a content field: a frozen copy, or None where content is not needed."""
        return Frozen(value, convert) if self.capture and value is not None else None

    def link(self, to: SpanContext, kind: LinkKind) -> None:
        self.span.add_link(to, {A.LINK_KIND: kind})

    def child(self, op: Operation, start_ns: int) -> Call:
        return begin(self._recorder, op, self.context, self.ids, self, start_ns)

    def mark(self, op: Operation, at_ns: int) -> Span:
        """Add a child that takes no time, and has neither content nor children."""
        op.inferred_session = self.task.session if self.task else None
        span = self._recorder.open(op, Context({SPAN_KEY: self.span}), self.ids, at_ns)
        self._recorder.close(span, op, self.ids, at_ns)
        return span

    def fail(self, error: BaseException) -> None:
        failures.record(self.op, self.span, error)

    def end(self, error: BaseException | None = None, end_ns: int = 0) -> None:
        """End the span, once. A cancellation or exit is `cancelled`; any other exception is `failed`."""
        if self.ended:
            return
        self.ended = True
        runtime.calls.pop(self._alive, None)
        del self._alive
        end_ns = end_ns or time_ns()
        with contained:
            if error is not None:
                self.fail(error)
            if self.op.error_message:
                self.op.error_message = runtime.request_keys.hide(self.op.error_message)
            if (task := self.task) is not None:
                self.op.inferred_session = task.session
                if task.root is self:
                    task.finish(error, end_ns)
            elif self.op.type == "custom":
                runtime.tasks.span_ending(self.span.get_span_context().span_id, self.op.error_type)
        self.owner = None
        with contained:
            self._recorder.close(self.span, self.op, self.ids, end_ns)

    def abandon(self) -> None:
        if not self.ended:
            knows_more = hasattr(type(self.owner), "interrupt")
            (self.owner.interrupt if knows_more else self.end)(SystemExit())


@dataclass(slots=True, eq=False)
class ToolRequest:
    """A tool call that the model asked for, and whose result has not been seen."""

    id: str
    name: str
    arguments: Any
    version: str | None = None
    parent: Call | None = None
    asked_ns: int = 0
    parallel: bool = False
    size: int = 0  # about how many bytes its arguments take
    call: Call | None = None  # its inferred span, if something had to nest under it early
    detours: Sequence[Detour] = ()  # of the functions that may serve it
    raised: str | None = None  # by its run, so that it waits only for another try


class Evidence(Protocol):
    """A retrieval, whose span is held back until it is known what became of its documents."""

    call: Call
    size: int

    def texts(self) -> list[str]: ...

    def look_in(self, prompt: bytes) -> None: ...

    def release(self, answer: str | None) -> bool: ...


class Task:
    """It settles the tool calls that were asked for, and holds its evidence until it answers."""

    stream: tuple[int, Callable[[], None]] | None = None
    """The thread that is reading a reply, and how to take note of that reply if it has all arrived."""
    grown: Callable[[], None] | None = None
    """Tells whoever keeps this task within a budget that it holds more."""
    session: str | None = None
    """The inferred id that it shares with the other turns of its conversation."""
    history: SentHistory | None = None
    conversation: Any = None
    """Of a framework's run that was given no session id, what infers one."""

    def __init__(self, root: Call) -> None:
        self.root: Call | None = root
        root.task, root.op.task = self, True
        self.open = True
        self._requests: dict[ToolRequest, bool] = {}
        self.retrievals: list[Evidence] = []
        self.results: deque[Span] = deque(maxlen=_MAX_LINKS)
        self.failures: dict[str, int] = {}
        """Failures in a row, by tool."""
        self.approvals: dict[str | None, str] = {}
        """Decisions that wait for their tool call, by tool; None stands for whichever tool runs next."""
        self.answer: str | None = None
        self.answered_ns = 0

    @property
    def requests(self) -> list[ToolRequest]:
        """A copy, since parallel tools take theirs from other threads."""
        return list(self._requests)

    @property
    def size(self) -> int:
        """About how many bytes of the application's data it keeps alive."""
        held: list[ToolRequest | Evidence] = [*self._requests, *self.retrievals]
        return sum([each.size for each in held], getsizeof(self.answer) if self.answer else 0)

    def key_of(self, tool: str) -> tuple[str, str]:
        return self.root.op.name if self.root is not None else "", tool

    def ask(self, request: ToolRequest) -> None:
        self._requests[request] = True
        if len(self._requests) > _MAX_REQUESTS:
            lost("inferred tool call", "too many unanswered")
            self._cancel(self.requests[0], request.asked_ns)

    def take(self, request: ToolRequest) -> bool:
        """True for exactly one caller."""
        if (taken := self._requests.pop(request, False)) and request.detours:
            with runtime.tasks.lock:
                for detour in request.detours:
                    detour.leave()
            request.detours = ()
        return taken

    def settle(self, results: Sequence[Mapping[str, Any]]) -> list[tuple[ToolRequest, Mapping[str, Any]]]:
        """These results are going back to the model. It returns those that no real span has covered."""
        answered = []
        for result in results:
            request = next((each for each in self.requests if _answers(result, each)), None)
            if request and self.take(request) and not _is_covered(request):
                answered.append((request, result))
        return answered

    def adopt(self, retrieval: Evidence) -> None:
        """Take in a retrieval that was made for this task before it began."""
        assert self.root is not None
        retrieval.call.ids = self.root.ids
        self.hold(retrieval)

    def hold(self, retrieval: Evidence) -> None:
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

    def _cancel(self, request: ToolRequest, end_ns: int) -> None:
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
            if self.conversation is not None:
                self.conversation.answered(answer)
            op = Operation(type="agent_step", name="answer", step_kind="answer", inferred=True)
            span = root.child(op, self.answered_ns)
            op.output = span.keep(answer)
            for evidence in (*used, *self.results):
                span.link(evidence.get_span_context(), "evidence")
            span.end(end_ns=self.answered_ns)
            root.op.output = root.op.output or op.output
        if failed and error is not None:
            op = Operation(type="error", name=f"error {root.op.error_type}")
            root.child(op, end_ns).end(error, end_ns)
        # What is left could keep private text, and the task itself, alive.
        self.open, self.root, self.answer, self.stream = False, None, None, None
        self.grown = None
        self.retrievals.clear()
        self.results.clear()


def _answers(result: Mapping[str, Any], request: ToolRequest) -> bool:
    """By id, or else by name. With neither, results come in the order of the requests."""
    if request.id and result.get("id"):
        return bool(request.id == result["id"])
    return result.get("name") in (None, request.name) or request.name == UNKNOWN_TOOL


def _is_covered(request: ToolRequest) -> bool:
    """Whether a run has had a span already, of ours or another instrumentation's."""
    if request.call is not None or request.parent is None:
        return False
    if request.raised or not runtime.foreign_tools:
        return bool(request.raised)
    wanted = request.parent.span.get_span_context().trace_id, request.name
    return any(span[:2] == wanted and span[2] >= request.asked_ns for span in tuple(runtime.foreign_tools))


def call_in(context: Context) -> Call | None:
    """The innermost call of ours in a context, unless a span of another trace has been made current since."""
    call: Any = context.get(CALL_KEY)
    if call is None:
        return None
    span: Any = context.get(SPAN_KEY)
    same = span is call.span or span.get_span_context().trace_id == call.span.get_span_context().trace_id
    return call if same else None


def begin(by: Recorder, op: Operation, context: Context, ids: Ids, parent: Call | None, start_ns: int) -> Call:
    """Open a span under the one in `context`. The outermost `agent_step` becomes the task."""
    call = Call(by, op, by.open(op, context, ids, start_ns), context, ids, start_ns)
    call.parent = parent
    if parent is not None and parent.task is not None and parent.task.open:
        call.task = parent.task
    elif op.type == "agent_step" and op.step_kind != "answer":
        Task(call)
    return call


def enclose(children: Sequence[Call], op: Operation, context: Context, ids: Ids) -> Call | None:
    """Put a new span around open siblings, once it is known what they were part of. Only the gate can do this."""
    first = children[0]
    span = first._recorder.enclose([child.span for child in children], op, first.start_ns)
    if span is None:
        return None
    call = Call(first._recorder, op, span, context, ids, first.start_ns)
    call.parent, call.task = first.parent, first.task
    if call.task is None:
        Task(call)
    for child in children:
        child.parent, child.task = call, call.task
    return call
