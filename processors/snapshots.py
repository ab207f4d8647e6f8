"""Decides which traces keep their content."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from time import monotonic

from spanloom import policy, settings
from spanloom.core.bounded import Recent, weigh
from spanloom.core.frozen import Unshown, size_of
from spanloom.core.guard import lost
from spanloom.core.recorder import Ids, Sweep
from spanloom.processors import redaction
from spanloom.semconv import attributes as A
from spanloom.semconv.operation import Operation
from spanloom.semconv.record import ERROR, SpanRecord
from spanloom.semconv.types import MEMORY_READ

_INPUTS = A.with_privacy(A.Privacy.INPUT) | {A.OUTPUT_SCHEMA}
_PART_BYTES = 256  # an event or a link
_RECORD_BYTES = 1024  # what a held record costs besides its text


def in_sample(trace_id: int, rate: float) -> bool:
    """The same answer in every service. The id is mixed, as trace samplers already select by its low bits."""
    return (trace_id ^ trace_id >> 64) * 0x9E3779B97F4A7C15 % 2**64 < rate * 2**64


def _brings_data(span_type: object, operation: object) -> bool:
    """A later turn may be captured, and repeat a name from such a span without resending the record that has it."""
    return span_type in ("tool_call", "rag_query") or operation == MEMORY_READ


def may_need_content(trace_id: int, op: Operation) -> bool:
    """Asked when an operation starts, before its ids and its outcome are known."""
    options = settings.current()
    redaction.prepare()
    if options.scan_without_capture:
        return True
    if not options.content_allowed:
        return False
    if options.snapshot_on_failure:
        return True
    if options.snapshot_rate and (_brings_data(op.type, op.operation) or in_sample(trace_id, options.snapshot_rate)):
        return True
    return options.policy is not None and policy.current().may_capture


def captured(trace_id: int, ids: Ids) -> bool:
    return _reason(trace_id, ids) is not None


def _forbidden() -> bool:
    return not settings.current().content_allowed or policy.current().forbids_content


def _reason(trace_id: int, ids: Ids) -> str | None:
    if _forbidden() or ids.get(A.SNAPSHOT) == "declined":
        return None
    if in_sample(trace_id, settings.current().snapshot_rate):
        return "rate"
    return "policy" if policy.current().captures(trace_id, ids) else None


@dataclass(slots=True)
class _Held:
    touched: float
    size: int = 0
    records: list[SpanRecord] = field(default_factory=list)


class DecideSnapshot:
    """Drops content that is not to be captured. For snapshots on failure, holds spans until the outcome is known."""

    def __init__(self) -> None:
        self._failed: Recent[int, bool] = Recent(10_000)  # False once a trace has ended well
        self._cut: Recent[int, bool] = Recent(10_000)
        self.after_fork()

    def after_fork(self) -> None:
        self._held: dict[int, _Held] = {}
        self._size = 0

    def __call__(self, record: SpanRecord) -> Sequence[SpanRecord] | None:
        if record.content:
            if not record.flags & 1 or record.attributes.get(A.SNAPSHOT) == "declined":
                record.content = {}
            elif reason := _reason(record.trace_id, record.attributes):
                _keep(record, reason)
            elif _forbidden() or settings.current().never_needs_content:
                record.content = {}
            elif not settings.current().snapshot_on_failure:
                _withhold(record)
        if not settings.current().snapshot_on_failure:
            return None
        return self._await_outcome(record, undecided=bool(record.content) and A.SNAPSHOT not in record.attributes)

    def release(self, level: Sweep) -> list[SpanRecord]:
        oldest = monotonic() - settings.current().task_timeout
        due = [trace for trace, held in self._held.items() if level is not Sweep.DUE or held.touched < oldest]
        return [record for trace in due for record in self._let_go(trace, keep=False, early=True)]

    def _await_outcome(self, record: SpanRecord, undecided: bool) -> list[SpanRecord]:
        trace = record.trace_id
        if record.status_code == ERROR:
            self._failed.put(trace, True)
            if self._cut.pop(trace, None):
                lost("snapshot", "released before the trace failed")
                record.attributes[A.TRUNCATED] = True
        elif record.is_local_root and trace not in self._failed:
            self._failed.put(trace, False)
        failed = self._failed.get(trace)
        passing = [] if undecided else [record]
        if undecided:
            held = self._held.setdefault(trace, _Held(0))
            size = _weigh(record)
            held.records.append(record)
            held.touched, held.size, self._size = monotonic(), held.size + size, self._size + size
        if failed is not None:
            return self._let_go(trace, keep=failed) + passing
        while self._size > settings.current().snapshot_budget:
            lost("snapshot", "over SPANLOOM_SNAPSHOT_BUDGET")
            for evicted in self._let_go(next(iter(self._held)), keep=False):
                evicted.attributes[A.SNAPSHOT] = "dropped"
                passing.append(evicted)
        return passing

    def _let_go(self, trace: int, keep: bool, early: bool = False) -> list[SpanRecord]:
        held = self._held.pop(trace, None)
        if held is None:
            return []
        if early:
            self._cut.put(trace, True)
        self._size -= held.size
        for record in held.records:
            if keep:
                _keep(record, "failure")
            else:
                _withhold(record)
        return held.records


def _weigh(record: SpanRecord) -> int:
    parts = [event.attributes for event in record.events] + [link.attributes for link in record.links]
    texts = [record.name, record.status_message, *(event.name for event in record.events)]
    size = _RECORD_BYTES + _PART_BYTES * len(parts)
    return size + size_of(record.content.values()) + weigh([record.attributes, *parts, *texts])


def _withhold(record: SpanRecord) -> None:
    has_data = _brings_data(record.attributes.get(A.SPAN_TYPE), record.attributes.get(A.OPERATION))
    record.content = {name: _unshown(value) for name, value in record.content.items()} if has_data else {}


def _unshown(content: object) -> Unshown:
    return content if type(content) is Unshown else Unshown([content])


def _keep(record: SpanRecord, reason: str) -> None:
    options = settings.current()
    if not (options.capture_input and options.capture_output):
        wanted = {True: options.capture_input, False: options.capture_output}
        record.content = {
            name: value if wanted[name in _INPUTS] else _unshown(value) for name, value in record.content.items()
        }
    record.attributes[A.SNAPSHOT] = reason
