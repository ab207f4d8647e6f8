"""What is known of recent traces before their spans end. A trace may pass several providers, so all gates share it."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, NamedTuple

from opentelemetry.trace import SpanContext

from spanloom.core.bounded import Recent
from spanloom.core.recorder import Ids
from spanloom.core.same_call import same_tool
from spanloom.semconv.types import SpanType

LIMIT = 10_000


class Work(NamedTuple):
    kind: SpanType
    subject: str

    def includes(self, inner: "Work") -> bool:
        """Whether a span within this one is the same call."""
        return self.kind == inner.kind and same_tool(self.subject, inner.subject)


class Ancestry(NamedTuple):
    in_task: bool
    inside: Work | None = None  # the call of ours that the span is within, with only plumbing between


class RivalCall(NamedTuple):
    span: Callable[[], Any]  # a weak reference
    span_ids: tuple[int, ...]  # its own, and those of the like spans around it: LiteLLM calls a provider's SDK
    parent: Any  # of the outermost

    def is_around(self, current: Any) -> bool:
        """Some vendors make their span current, and some do not."""
        if (span := self.span()) is None or not span.is_recording():
            return False
        return current is self.parent or (current is not None and current.get_span_context().span_id in self.span_ids)


class RivalSpan(NamedTuple):
    """Another vendor's span of a framework that we trace. All three are weak references."""

    span: Callable[[], Any]
    parent: Callable[[], Any]
    began_in: Callable[[], Any]  # the context that was current, which need not be its parent's


class TraceNotes:
    def __init__(self) -> None:
        self.ids: Recent[int, dict[str, Any]] = Recent(LIMIT)
        """By trace. None marks an id on which its spans disagree, as in a batch job that serves many users."""
        self.claimed_ids: Recent[int, Ids] = Recent(LIMIT)
        """By trace, from incoming baggage."""
        self.ancestry: Recent[int, Ancestry] = Recent(LIMIT)
        """By span, for others' spans and for ours directly under them."""
        self.rival_call: ContextVar[RivalCall | None] = ContextVar("spanloom-rival-call", default=None)
        """The latest span here of another vendor's instrumentor for a model's client."""
        self.rival_spans: Recent[int, RivalSpan] = Recent(LIMIT)
        self.children: Recent[int, int] = Recent(LIMIT)
        """By a library's span, how many have started directly under it. Counted only while an inferred task waits."""
        self.taken_over: Recent[int, SpanContext] = Recent(LIMIT)
        """By such a span: ours for the same call."""
        self.covered: Recent[int, SpanType] = Recent(LIMIT)
        """By another instrumentation's span: the type of the span of ours that started directly under it."""
