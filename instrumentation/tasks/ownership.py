"""Whose work the running code is doing: the application's span around it, and the loop that it last served."""

from typing import Any

from opentelemetry.context import Context
from opentelemetry.trace import Span

from spanloom import settings
from spanloom.core.recorder import SPAN_KEY, Ids
from spanloom.instrumentation.tasks.loop import Loop, registry
from spanloom.instrumentation.tasks.task import call_in
from spanloom.semconv import attributes as A

_MARKS_OF_A_FRAMEWORK = (A.OPERATION, "openinference.span.kind", "traceloop.span.kind")


def own_loop(ids: Ids, with_task: bool = False) -> Loop | None:
    """That loop, unless it was another user's. `with_task` looks past a call that only interrupted a task."""
    loop = registry.latest.get()
    if loop is None:
        return None
    loop = loop.before or loop
    if with_task and loop.root is None:
        loop = outer if (outer := loop.outer) is not None and outer.root is not None else None
    if loop is None or conflict(loop.ids, ids):
        return None
    if loop.busy and (root := loop.root) is not None and root.task is not None:
        callers = loop.callers
        root.task.look_at_stream()
        if loop.step is not None and loop.callers is not callers:
            loop.callers = {}  # those are the callers of whatever is running now, which may not have asked
    return loop


def conflict(ours: Ids, theirs: Ids) -> bool:
    return ours is not theirs and any(
        name in A.IDENTITIES and ours.get(name, id_) != id_ for name, id_ in theirs.items()
    )


def declared(ids: Ids) -> Ids:
    """Without the environment's, which all the work of a process shares."""
    defaults = settings.current().ids
    return {name: id_ for name, id_ in ids.items() if id_ is not defaults.get(name)} if defaults else ids


def person(ids: Ids) -> dict[str, str]:
    """The ids that say whose work this is."""
    return {name: id_ for name, id_ in declared(ids).items() if name in A.IDENTITIES and name != A.WORKFLOW_ID}


def same_person(ours: Ids, theirs: Ids) -> bool:
    """For ids that do not conflict: whether both name a user, or both a session."""
    shared = person(ours).keys() & person(theirs).keys()
    return A.USER_ID in shared or A.SESSION_ID in shared


def ambient_in(context: Context) -> Span | None:
    span: Any = context.get(SPAN_KEY)
    return span if span is not None and span.get_span_context().is_valid else None


def may_infer(ambient: Span | None, context: Context) -> bool:
    """Not where a real agent span, ours or another instrumentation's, already shows the task."""
    if not settings.current().infer_tasks:
        return False
    if ambient is None:
        return True
    call = call_in(context)
    if call is not None and call.task is not None and call.task.open:
        return False
    if call is not None and call.span is ambient:
        return True
    attributes = getattr(ambient, "attributes", None) or {}
    return not any(mark in attributes for mark in _MARKS_OF_A_FRAMEWORK)
