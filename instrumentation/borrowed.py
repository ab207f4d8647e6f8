"""Lets a call live on the span that its library has just started for the same work, so that there is no second one.

The call is a task, or a tool in one, like any other. What it learns is written on that span, which the library ends.
"""

from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any, cast

from opentelemetry.context import Context
from opentelemetry.trace import Span

from spanloom.core.frozen import dumps, thaw
from spanloom.core.recorder import SPAN_KEY, Ids, Recorder
from spanloom.core.same_call import BORROWED
from spanloom.instrumentation.tasks.context import CALL_KEY
from spanloom.instrumentation.tasks.task import Call, call_in
from spanloom.runtime import runtime
from spanloom.semconv import attributes as A
from spanloom.semconv.operation import Operation, encode
from spanloom.semconv.types import SpanType

_SYNONYMS = {"invoke_swarm": "invoke_workflow", "invoke_graph": "invoke_workflow"}


def recorder_for(op: Operation, context: Context, recorder: Recorder) -> Recorder:
    """The recorder itself where the library's telemetry is off, or goes to a provider without a gate."""
    if (span := _lender(op, context)) is None:
        return recorder
    op.tool_call_id = op.tool_call_id or span.attributes.get(A.TOOL_CALL_ID)
    return _Borrowing(recorder, op, span)


def opening(op: Operation, context: Context) -> list[Any]:
    """The spans that began for this very operation, innermost first: its library's, and other vendors'."""
    spans, _ = _past_rivals(context.get(SPAN_KEY))
    if op.lender and (span := _lender(op, context)) is not None:
        parent = runtime.traces.rival_spans.get(span.parent.span_id) if span.parent is not None else None
        spans += [span, *_past_rivals(parent and parent.span())[0]]
    return spans


def back_in_place(context: Context, kind: SpanType | None = None) -> Context:
    """Another vendor's span may be current that hangs in a tree of its own. Ours stay under the call that they are in.

    `kind` is that of the span that is about to start, which that vendor's then does not count a second time.
    """
    spans, outer = _past_rivals(context.get(SPAN_KEY))
    if not spans:
        return context
    span_id, call = spans[0].get_span_context().span_id, cast(Call | None, context.get(CALL_KEY))
    # It may have swapped the whole context for one from before the tool that it is tracing too.
    began_in = noted.began_in() if (noted := runtime.traces.rival_spans.get(span_id)) else None
    tool = call_in(began_in) if began_in else None
    if (
        tool is not None
        and tool.op.type == "tool_call"
        and not tool.ended
        and (call is None or call.start_ns < tool.start_ns)
    ):
        context, call = Context({**context, **tool.context}), tool
    elif call is None or call.ended or outer is call.span or (getattr(outer, "start_time", 0) or 0) > call.start_ns:
        return context
    if kind is not None:
        runtime.traces.covered.put(span_id, kind)
    return Context({**context, SPAN_KEY: call.span})


def _past_rivals(span: Any) -> tuple[list[Any], Any]:
    """Other vendors' spans from this one outwards, and the span around them."""
    found, known = [], runtime.traces.rival_spans
    while span is not None and (noted := known.get(span.get_span_context().span_id)) and (rival := noted.span()):
        found.append(rival)
        span = noted.parent()
    return found, span


def _lender(op: Operation, context: Context) -> Any:
    _, span = _past_rivals(context.get(SPAN_KEY))
    scope = getattr(getattr(span, "instrumentation_scope", None), "name", None)
    if scope != op.lender or not span.is_recording() or span.context.span_id not in runtime.traces.ancestry:
        return None
    theirs = span.attributes.get(A.OPERATION) or span.name.partition(" ")[0]
    if _SYNONYMS.get(theirs, theirs) != op.operation or getattr(call_in(context), "span", None) is span:
        return None
    return span


def is_borrowed(call: Call) -> bool:
    return call.span is call.parent_context.get(SPAN_KEY)


class _Borrowing:
    """The call's children are recorded as usual."""

    can_wait = False

    def __init__(self, recorder: Recorder, op: Operation, span: Any) -> None:
        self._recorder, self._op, self._span = recorder, op, span

    def open(self, op: Operation, context: Context, ids: Ids, start_ns: int) -> Span:
        if op is not self._op:
            return self._recorder.open(op, context, ids, start_ns)
        # Some name the operation only at the end, too late for its children.
        self._span.set_attributes({**ids, A.OPERATION: op.operation, BORROWED: False})
        return self._span  # type: ignore[no-any-return]

    def close(self, span: Span, op: Operation, ids: Ids, end_ns: int) -> None:
        if span is not self._span:
            self._recorder.close(span, op, ids, end_ns)
        elif span.is_recording():
            metadata, content = encode(op)
            # The gate types it and sees whether it is outermost. The library may yet fail after the call.
            for name in (A.SPAN_TYPE, A.TASK, *[A.STATUS] * (op.status == "success")):
                metadata.pop(name, None)
            texts = {name: _text(thaw(value)) for name, value in content.items()}
            span.update_name(op.name)
            span.set_attributes({**metadata, **ids, **texts, BORROWED: op.inferred_session or True})

    def wants_content(self, span: Span, op: Operation) -> bool:
        if span is self._span:
            own = span.get_span_context()
            span = SimpleNamespace(trace_id=own.trace_id, flags=own.trace_flags)  # type: ignore[assignment]
        return self._recorder.wants_content(span, op)

    def enclose(self, children: Sequence[Span], op: Operation, start_ns: int) -> Span | None:
        return self._recorder.enclose(children, op, start_ns)

    def take_in(self, children: Sequence[Span], task: Span, opening: Sequence[Span]) -> None:
        self._recorder.take_in(children, task, opening)

    def new_trace_id(self) -> int:
        return self._recorder.new_trace_id()

    def expect(self, size: int) -> bool:
        return self._recorder.expect(size)


def _text(value: Any) -> str:
    return value if isinstance(value, str) else dumps(value).decode()
