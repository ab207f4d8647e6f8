"""The one driver: starts an operation under the right parent, as a `Call` that ends exactly once.

Adapters call it inside `with contained:`. Only `with call.current():` attaches a context, for one block.
"""

from time import time_ns
from typing import Any

from opentelemetry.context import Context, get_current
from opentelemetry.instrumentation.utils import is_instrumentation_enabled, suppress_instrumentation

from spanloom.core.recorder import Ids, ids_in
from spanloom.instrumentation import borrowed
from spanloom.instrumentation.tasks.context import (
    CALL_KEY,
    Attached,
    correlation_ids,
    restore,
    with_baggage,
    with_found,
)
from spanloom.instrumentation.tasks.parenting import inferred_parent
from spanloom.instrumentation.tasks.task import Call, begin, call_in
from spanloom.runtime import runtime
from spanloom.semconv.operation import Operation

__all__ = ["CALL_KEY", "Attached", "Call", "call_in", "correlation_ids", "restore", "with_baggage", "with_found"]


with Attached(Context()), suppress_instrumentation():
    _SUPPRESSING = frozenset(get_current())  # its keys are private


def is_active() -> bool:
    """Whether to trace what the running code does: Spanloom is on, and the application has not suppressed it here."""
    return runtime.recorder is not None and (_SUPPRESSING.isdisjoint(get_current()) or is_instrumentation_enabled())


def current_call() -> Call | None:
    return call_in(get_current())


def start(
    op: Operation, context: Context | None = None, *, ids: Ids | None = None, start_ns: int = 0, arguments: Any = None
) -> Call:
    """Start an operation under the current span, or under `context` (pass `parent.context`).

    `ids` are correlation ids found in the request; those that the application declared around it win.
    The outermost `agent_step` becomes the task. A tool's `arguments` may show which inferred task it belongs to.
    """
    recorder = runtime.recorder
    assert recorder is not None
    if context is None:
        context = get_current()
    if runtime.traces.rival_spans:
        context = borrowed.back_in_place(context, op.type)
    if op.lender:
        recorder = borrowed.recorder_for(op, context, recorder)
    parent = call_in(context) if context else None
    known = with_found(ids_in(context), ids) if ids else ids_in(context)
    in_task = parent is not None and parent.task is not None and parent.task.open
    if not in_task and runtime.tasks.waiting and (inferred := inferred_parent(op, context, known, arguments)):
        parent, context, known = inferred, inferred.context, {**known, **inferred.ids}
    return begin(recorder, op, context, known, parent, start_ns or time_ns())


def emit(op: Operation, context: Context | None = None) -> Call:
    """Record something that takes no time and has no content."""
    call = start(op, context)
    call.end(end_ns=call.start_ns)
    return call
