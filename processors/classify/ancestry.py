"""What lies above a span. A span ends before its ancestors do, so the gate notes this when it starts."""

from typing import Any

from spanloom.processors.classify import tables as T
from spanloom.processors.classify.kinds import kind_of
from spanloom.runtime import runtime
from spanloom.runtime.traces import Ancestry, Work
from spanloom.semconv.types import SpanType

_TOP = Ancestry(in_task=False)


def work_of(kind: SpanType, operation: object, tool: object) -> Work:
    # A tool may call another, and a chat may embed its prompt to look in a cache.
    return Work(kind, str(tool) if kind == "tool_call" else "embeddings" if operation == "embeddings" else "other")


def note_start(span_id: int, parent: Any) -> None:
    """`parent` is the span, if any, in the context in which this one starts."""
    above = _TOP
    if runtime.tasks.waiting and parent is not None:
        parent_id = parent.get_span_context().span_id
        runtime.traces.children.put(parent_id, runtime.traces.children.get(parent_id, 0) + 1)
    if (op := getattr(parent, "op", None)) is not None:
        counted = op.type in T.COUNTED
        above = Ancestry(op.type != "custom", work_of(op.type, op.operation, op.tool_name) if counted else None)
    elif (attributes := getattr(parent, "attributes", None)) is not None:
        above = runtime.traces.ancestry.get(parent.get_span_context().span_id, _TOP)
        kind, _ = kind_of(attributes)
        library = T.RIVAL_SCOPES.get(getattr(getattr(parent, "instrumentation_scope", None), "name", ""))
        # A parent that will be demoted is no task. OpenInference says what a span of a chain is only at its end.
        if library not in runtime.adapters and (library or kind != "custom"):
            in_task = above.in_task or kind == "agent_step" or library is not None
            above = Ancestry(in_task, above.inside if kind in T.COUNTED else None)
    runtime.traces.ancestry.put(span_id, above)
