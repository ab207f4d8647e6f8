"""The one driver: starts an operation under the right parent, and ends it exactly once.

Adapters call it inside `with contained:`. Only `with call.current():` attaches a context, for one block.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from contextvars import Token
from time import time_ns
from typing import TYPE_CHECKING, Any
from weakref import ref

from opentelemetry import baggage
from opentelemetry.context import Context, attach, create_key, detach, get_current
from opentelemetry.instrumentation.utils import is_instrumentation_enabled
from opentelemetry.trace import Span, SpanContext

from spanloom import settings
from spanloom.core.frozen import Frozen
from spanloom.core.guard import contained
from spanloom.core.recorder import IDS_KEY, SPAN_KEY, Ids, Recorder, ending, ids_in
from spanloom.instrumentation import failures
from spanloom.semconv import attributes as A
from spanloom.semconv.operation import Operation
from spanloom.semconv.types import LinkKind

if TYPE_CHECKING:
    from spanloom.instrumentation.tasks.task import Task

CALL_KEY = create_key("spanloom-call")

recorder: Recorder | None = None
"""None while Spanloom is not active: adapters then pass straight through."""
foster: Callable[[Operation, Context, Ids, Any], Call | None] | None = None
"""Finds the inferred parent of an operation that starts outside any task."""
_open: dict[ref[Call], None] = {}  # oldest first
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_open.clear)  # they are the parent's to report


def is_active() -> bool:
    """Whether to trace what the running code does: Spanloom is on, and the application has not suppressed it here."""
    return recorder is not None and (not get_current() or is_instrumentation_enabled())


def _forget(alive: ref[Call]) -> None:
    _open.pop(alive, None)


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
        self.capture = by.wants_content(span)
        self.ended = False
        self.parent: Call | None = None
        self.task: Task | None = None
        self.owner: Any = None  # whatever the code that started it needs to find again
        self._alive = ref(self, _forget)
        _open[self._alive] = None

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

    def mark(self, op: Operation, at_ns: int) -> Span:
        """Add a child that takes no time, and has neither content nor children."""
        span = self._recorder.open(op, Context({SPAN_KEY: self.span}), self.ids, at_ns)
        self._recorder.close(span, op, self.ids, at_ns)
        return span

    def fail(self, error: BaseException) -> None:
        failures.record(self.op, self.span, error, self.capture)

    def end(self, error: BaseException | None = None, end_ns: int = 0) -> None:
        """End the span, once. A cancellation or exit is `cancelled`; any other exception is `failed`."""
        if self.ended:
            return
        self.ended = True
        _open.pop(self._alive, None)
        del self._alive
        end_ns = end_ns or time_ns()
        with contained:
            if error is not None:
                self.fail(error)
            if self.task is not None and self.task.root is self:
                self.task.finish(error, end_ns)
            elif self.task is None and self.op.type == "custom":
                ending(self.span.get_span_context().span_id, self.op.error_type)
        self.owner = None
        with contained:
            self._recorder.close(self.span, self.op, self.ids, end_ns)


def end_open_calls() -> None:
    """The process is ending in the middle of these. Without them, what they have finished would have no parent."""
    for alive in list(_open):
        if (call := alive()) is not None and not call.ended:
            with contained:
                owner = call.owner if hasattr(type(call.owner), "interrupt") else None  # it may know more of the call
                (owner.interrupt if owner else call.end)(SystemExit())


class Attached:
    __slots__ = ("_context", "_token")

    def __init__(self, context: Context) -> None:
        self._context = context

    def __enter__(self) -> None:
        self._token = attach(self._context)

    def __exit__(self, *_: object) -> None:
        restore(self._token)


def restore(token: Any) -> None:
    """`detach`, but silent where the garbage collector closes a coroutine in some other context."""
    if type(token) is not Token:
        detach(token)
        return
    try:  # noqa: SIM105 (`suppress` costs more than the reset)
        token.var.reset(token)
    except ValueError:
        pass


def with_baggage(context: Context, ids: Ids) -> Context:
    for name, value in ids.items():
        context = baggage.set_baggage(name, value, context)
    return context


def call_in(context: Context) -> Call | None:
    """The innermost call of ours in a context, unless a span of another trace has been made current since."""
    call: Any = context.get(CALL_KEY)
    if call is None:
        return None
    span: Any = context.get(SPAN_KEY)
    same = span is call.span or span.get_span_context().trace_id == call.span.get_span_context().trace_id
    return call if same else None


def current_call() -> Call | None:
    return call_in(get_current())


def start(
    op: Operation, context: Context | None = None, *, ids: Ids | None = None, start_ns: int = 0, arguments: Any = None
) -> Call:
    """Start an operation under the current span, or under `context` (pass `parent.context`).

    `ids` are correlation ids found in the request; those that the application declared around it win.
    The outermost `agent_step` becomes the task. A tool's `arguments` may show which inferred task it belongs to.
    """
    assert recorder is not None
    if context is None:
        context = get_current()
    parent = call_in(context) if context else None
    task = parent.task if parent is not None and parent.task is not None and parent.task.open else None
    known = with_found(ids_in(context), ids) if ids else ids_in(context)
    if task is None and foster is not None and not op.inferred and (adopter := foster(op, context, known, arguments)):
        parent, task, context = adopter, adopter.task, adopter.context
        known = {**known, **adopter.ids}
    start_ns = start_ns or time_ns()
    call = Call(recorder, op, recorder.open(op, context, known, start_ns), context, known, start_ns)
    call.parent, call.task = parent, task
    if task is None and op.type == "agent_step" and op.step_kind != "answer":
        _begin_task(call)
    return call


def with_found(known: Ids, found: Ids) -> Ids:
    """A request's ids give way to those declared around it, but not to the environment's."""
    defaults = settings.current().ids
    if known is defaults:
        return {**known, **found}
    return {**known, **found, **{name: id_ for name, id_ in known.items() if id_ is not defaults.get(name)}}


def enclose(children: Sequence[Call], op: Operation, context: Context, ids: Ids) -> Call | None:
    """Put a new span around open siblings, once it is known what they were part of. Only the gate can do this."""
    first = children[0]
    span = first._recorder.enclose([child.span for child in children], op, first.start_ns)
    if span is None:
        return None
    call = Call(first._recorder, op, span, context, ids, first.start_ns)
    call.parent, call.task = first.parent, first.task
    if call.task is None:
        _begin_task(call)
    for child in children:
        child.parent, child.task = call, call.task
    return call


def emit(op: Operation, context: Context | None = None) -> Call:
    """Record something that takes no time and has no content."""
    call = start(op, context)
    call.end(end_ns=call.start_ns)
    return call


def correlation_ids(source: Any, **aliases: str) -> Ids:
    """The ids in a request's metadata, by attribute name. `aliases` add other keys, such as thread_id="session_id"."""
    if not isinstance(source, dict):
        return {}
    names = {**{alias: A.CORRELATION[name] for alias, name in aliases.items()}, **_ID_NAMES} if aliases else _ID_NAMES
    return {name: str(source[key]) for key, name in names.items() if key in source and source[key] not in (None, "")}


_ID_NAMES = {"conversation_id": A.SESSION_ID, **A.CORRELATION}


def _begin_task(call: Call) -> None:
    from spanloom.instrumentation.tasks.task import Task  # a task records spans of its own, through this module

    call.op.task = True
    call.task = Task(call)
