"""What lies above a span. A span ends before its ancestors do, so the gate notes this when it starts."""

from typing import Any, NamedTuple

from spanloom.core.bounded import Recent
from spanloom.core.same_call import same_tool
from spanloom.processors.classify import tables as T
from spanloom.processors.classify.kinds import kind_of
from spanloom.runtime import runtime
from spanloom.semconv.types import SpanType

LIMIT = 10_000


class Work(NamedTuple):
    kind: SpanType
    subject: str

    def includes(self, inner: "Work") -> bool:
        """Whether a span within this one is the same call."""
        return self.kind == inner.kind and same_tool(self.subject, inner.subject)


def work_of(kind: SpanType, operation: object, tool: object) -> Work:
    # A tool may call another, and a chat may embed its prompt to look in a cache.
    return Work(kind, str(tool) if kind == "tool_call" else "embeddings" if operation == "embeddings" else "other")


class Place(NamedTuple):
    in_task: bool
    inside: Work | None = None  # the call of ours that the span is within, with only plumbing between


_TOP = Place(in_task=False)
covered: Recent[int, SpanType] = Recent(LIMIT)
"""By the id of another instrumentation's span: the type of the span of ours that started directly under it."""
places: Recent[int, Place] = Recent(LIMIT)
"""By span id, for others' spans and for ours directly under them."""


def note_start(span_id: int, parent: Any) -> None:
    """`parent` is the span, if any, in the context in which this one starts."""
    place = _TOP
    if (op := getattr(parent, "op", None)) is not None:
        counted = op.type in T.COUNTED
        place = Place(op.type != "custom", work_of(op.type, op.operation, op.tool_name) if counted else None)
    elif (attributes := getattr(parent, "attributes", None)) is not None:
        place = places.get(parent.get_span_context().span_id, _TOP)
        kind, _ = kind_of(attributes)
        library = T.RIVAL_SCOPES.get(getattr(getattr(parent, "instrumentation_scope", None), "name", ""))
        # A parent that will be demoted is no task. OpenInference says what a span of a chain is only at its end.
        if library not in runtime.adapters and (library or kind != "custom"):
            in_task = place.in_task or kind == "agent_step" or library is not None
            place = Place(in_task, place.inside if kind in T.COUNTED else None)
    places.put(span_id, place)
