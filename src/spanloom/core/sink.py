"""The two kinds of thing that the gate is built from."""

from collections.abc import Sequence
from typing import Protocol

from spanloom.semconv.record import SpanRecord


class Stage(Protocol):
    """One step of the gate. It changes the record in place.

    It returns None to pass the record on, or the records to pass on in its place: none, to hold it back. A stage that
    holds records also has `release(level: Sweep)`, which returns those that are due. The gate runs one stage at a time.
    If a stage raises, the gate strips the record of all text.
    """

    def __call__(self, record: SpanRecord, /) -> Sequence[SpanRecord] | None: ...


class Sink(Protocol):
    """A destination for records that passed the gate. Deadlines are on the `time.monotonic` clock.

    A sink may also have `prepare()`, which the gate calls before it sets a deadline: the place for slow imports.
    """

    def accept(self, records: Sequence[SpanRecord]) -> None:
        """Take records without waiting for I/O. They are shared with other sinks, and must not be changed."""

    def flush(self, deadline: float) -> bool:
        """Deliver what was accepted, and say whether that worked."""

    def close(self, deadline: float) -> None: ...
