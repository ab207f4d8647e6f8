"""Captures spans in tests, as they are after the gate."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider

from spanloom import settings, startup
from spanloom.core.errors import UserError
from spanloom.core.recorder import Sweep
from spanloom.processors.gate import Gate
from spanloom.runtime import runtime
from spanloom.semconv import attributes as A
from spanloom.semconv.record import SpanRecord


class CapturedSpans:
    def __init__(self, gate: Gate) -> None:
        self._gate = gate
        self._records: list[SpanRecord] = []

    def all(self) -> list[SpanRecord]:
        """Every span that has ended, in order of start. A task that waits for its tools has not."""
        runtime.sweep(Sweep.FLUSH)
        self._gate.worker.drain(Sweep.FLUSH)
        return sorted(self._records, key=lambda record: (record.start_ns, -record.end_ns))

    def of_type(self, span_type: str) -> list[SpanRecord]:
        return [record for record in self.all() if record.attributes.get(A.SPAN_TYPE) == span_type]

    def named(self, name: str) -> list[SpanRecord]:
        return [record for record in self.all() if record.name == name]

    def tree(self) -> str:
        """The names, indented by depth."""
        records = self.all()
        known = {record.span_id for record in records}
        children: dict[int, list[SpanRecord]] = {}
        for record in records:
            children.setdefault(record.parent_id if record.parent_id in known else 0, []).append(record)

        def lines(parent: int, depth: int) -> Iterator[str]:
            for record in children.get(parent, ()):
                yield "  " * depth + record.name
                yield from lines(record.span_id, depth + 1)

        return "\n".join(lines(0, 0))

    def clear(self) -> None:
        self.all()
        self._records.clear()

    def accept(self, records: Sequence[SpanRecord]) -> None:
        self._records += records

    def flush(self, deadline: float) -> bool:
        return True

    def close(self, deadline: float) -> None:
        """The records stay readable."""


@contextmanager
def capture_spans(**options: Any) -> Iterator[CapturedSpans]:
    """Trace a block. `options` override settings inside it, such as `snapshot_rate=1` for content.

    If Spanloom is not running yet, it is started with no backend.
    """
    before = settings.current()
    settings.use(replace(before, exporters=()))
    try:
        startup.start()
        provider = trace.get_tracer_provider()
        if not isinstance(provider, TracerProvider):
            raise UserError(f"spans cannot be captured from a {type(provider).__name__}; it is not the SDK's provider")
        settings.use(replace(before, **options))
        gate = Gate.install(provider)
        captured = CapturedSpans(gate)
        captured.clear()
        gate.worker.sinks.append(captured)
        try:
            yield captured
        finally:
            captured.all()
            gate.worker.sinks.remove(captured)
    finally:
        settings.use(before)
