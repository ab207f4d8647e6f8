"""Keeps other vendors' spans from changing where ours go.

Their span of a model call begins first, and often as a trace of its own. Left as the parent, it would cut a loop into
one task a turn.
"""

from inspect import iscoroutinefunction
from typing import Any

from opentelemetry.context import Context, attach, get_current
from opentelemetry.trace import get_current_span

from spanloom.core.guard import contained
from spanloom.core.patching import Function
from spanloom.core.recorder import SPAN_KEY
from spanloom.instrumentation.driver import Call, call_in
from spanloom.runtime import runtime
from spanloom.runtime.traces import RivalCall


def around(context: Context) -> tuple[RivalCall, Context] | None:
    """Such a span, if one is open here, and the context as it would be without it."""
    rival = runtime.traces.rival_call.get()
    if rival is None or not rival.is_around(context.get(SPAN_KEY)):
        return None
    outside = {key: value for key, value in context.items() if key != SPAN_KEY}
    return rival, Context(outside if rival.parent is None else {**outside, SPAN_KEY: rival.parent})


def keeping_context(notify: Function) -> Function:
    """For `patch`, where a framework tells its handlers that some work begins, within a call of ours.

    Other vendors' handlers go on from their own last span, which would take that work out from under a tool's.
    """

    def wrapper(*args: Any, **kwargs: Any) -> Any:
        before = get_current()
        result = notify(*args, **kwargs)
        _go_back(before)
        return result

    async def waiting(*args: Any, **kwargs: Any) -> Any:
        before = get_current()
        result = await notify(*args, **kwargs)
        _go_back(before)
        return result

    return waiting if iscoroutinefunction(notify) else wrapper


def _go_back(before: Context) -> None:
    if get_current() is not before:
        with contained:
            is_rivals = get_current_span().get_span_context().span_id in runtime.traces.rival_spans
            if is_rivals and call_in(before) is not None:
                attach(before)  # the handler's own `detach` undoes this too, as does the end of our call


def take_over(rival: RivalCall, call: Call) -> None:
    """The gate marks those spans as copies, and puts them under ours."""
    for span_id in rival.span_ids:
        runtime.traces.taken_over.put(span_id, call.span.get_span_context())
