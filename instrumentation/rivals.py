"""Takes a model call out from under another vendor's span of the same call.

That span begins first, and often as a trace of its own. Left as the parent, it would cut a loop into one task a turn.
"""

from opentelemetry.context import Context

from spanloom.core.recorder import SPAN_KEY
from spanloom.instrumentation.driver import Call
from spanloom.runtime import runtime
from spanloom.runtime.traces import RivalCall


def around(context: Context) -> tuple[RivalCall, Context] | None:
    """Such a span, if one is open here, and the context as it would be without it."""
    rival = runtime.traces.rival_call.get()
    if rival is None or not rival.is_around(context.get(SPAN_KEY)):
        return None
    outside = {key: value for key, value in context.items() if key != SPAN_KEY}
    return rival, Context(outside if rival.parent is None else {**outside, SPAN_KEY: rival.parent})


def take_over(rival: RivalCall, call: Call) -> None:
    """The gate marks those spans as copies, and puts them under ours."""
    for span_id in rival.span_ids:
        runtime.traces.taken_over.put(span_id, call.span.get_span_context())
