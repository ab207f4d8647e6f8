"""Puts open spans of ours under a task whose span, or a span around it, a library has already started."""

from collections.abc import Sequence
from typing import Any

from opentelemetry.trace import SpanContext

from spanloom.processors.engine import otel
from spanloom.processors.engine.light_span import SAMPLED, LightSpan
from spanloom.runtime import runtime


def take_in(children: Sequence[LightSpan], task: Any, opening: Sequence[Any], is_unseen: bool) -> None:
    """`opening` is the task's span and those that began with it, from the innermost outwards.

    A child that has children of its own cannot leave its trace. The opening goes there instead, if it is a trace by
    itself and `is_unseen` by the application's span processors.
    """
    first, anchor = children[0], next((child for child in reversed(children) if child.is_parent), None)
    own = [span.get_span_context() for span in opening]
    is_alone = all(runtime.traces.children.get(each.span_id, 0) == min(depth, 1) for depth, each in enumerate(own))
    may_move = is_unseen and is_alone and opening[-1].parent is None
    for span, context in zip(opening, own, strict=True):
        if anchor is not None and may_move and not (anchor.flags ^ context.trace_flags) & SAMPLED:
            context = SpanContext(anchor.trace_id, context.span_id, False, context.trace_flags, context.trace_state)
        if type(span) is LightSpan:
            span.trace_id, span._span_context, span.start_time = context.trace_id, context, first.start_time
        else:
            otel.restart(span, context, first.start_time)
    context = task.get_span_context()
    parent = LightSpan(first.op, {}, context.trace_id, context.span_id, int(context.trace_flags), first.start_time)
    parent.recorded = task.recorded if type(task) is LightSpan else True
    for child in children:
        child.move_under(parent)
