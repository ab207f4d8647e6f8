"""What is known of recent traces before their spans end. A trace may pass several providers, so all gates share it."""

from typing import Any, NamedTuple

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


class TraceNotes:
    def __init__(self) -> None:
        self.ids: Recent[int, dict[str, Any]] = Recent(LIMIT)
        """By trace. None marks an id on which its spans disagree, as in a batch job that serves many users."""
        self.claimed_ids: Recent[int, Ids] = Recent(LIMIT)
        """By trace, from incoming baggage."""
        self.ancestry: Recent[int, Ancestry] = Recent(LIMIT)
        """By span, for others' spans and for ours directly under them."""
        self.covered: Recent[int, SpanType] = Recent(LIMIT)
        """By another instrumentation's span: the type of the span of ours that started directly under it."""
