"""Where instrumentation meets the gate. Neither imports the other."""

from collections.abc import Mapping, Sequence
from enum import IntEnum
from typing import Protocol, cast

from opentelemetry.context import Context, create_key
from opentelemetry.trace import INVALID_SPAN, Span, set_span_in_context

from spanloom import settings
from spanloom.semconv import attributes as A
from spanloom.semconv.operation import Operation

Ids = Mapping[str, str]
"""Correlation ids by attribute name."""
DECLINED: Ids = {A.SNAPSHOT: "declined"}
"""An application's refusal of content. Among the ids, it reaches every span and log record that they reach."""
IDS_KEY = create_key("spanloom-ids")
TRACE_KEY = create_key("spanloom-trace")
"""Set by `new_trace`: the id that root spans take, and the ids from before."""
(SPAN_KEY,) = set_span_in_context(INVALID_SPAN, Context())


def ids_in(context: Context) -> Ids:
    return cast(Ids, context.get(IDS_KEY)) or settings.current().ids


class Recorder(Protocol):
    """Turns operations into spans."""

    def open(self, op: Operation, context: Context, ids: Ids, start_ns: int) -> Span:
        """Start a span under the one in `context`."""

    def enclose(self, children: Sequence[Span], op: Operation, start_ns: int) -> Span | None:
        """Start a span between open siblings and their parent, or return None if that cannot be done."""

    def take_in(self, children: Sequence[Span], task: Span, opening: Sequence[Span]) -> None:
        """Move open spans under a task that has just begun, with the spans in `opening`, innermost first."""

    def new_trace_id(self) -> int:
        """An id from the provider's generator."""

    def close(self, span: Span, op: Operation, ids: Ids, end_ns: int) -> None: ...

    @property
    def can_wait(self) -> bool:
        """Whether a span may be filled in and closed at the next sweep: nobody looks at it before."""

    def expect(self, size: int) -> bool:
        """Note that the next sweep has this many more bytes to deal with. False if they cannot wait for it."""

    def wants_content(self, span: Span, op: Operation) -> bool:
        """Whether this span's content may be needed. If not, it is not even copied."""


class Sweep(IntEnum):
    DUE = 0  # end what has timed out
    FLUSH = 1  # also what is finished and only waits for more evidence
    EXIT = 2  # end everything
