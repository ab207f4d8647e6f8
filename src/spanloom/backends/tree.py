"""The `tree` backend: holds each task's spans until the task is whole, then prints it."""

import sys
import time
from _thread import allocate_lock, start_new_thread
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from spanloom import settings
from spanloom.backends.drawing import Node, draw, take_rows
from spanloom.core.guard import contained
from spanloom.runtime import runtime
from spanloom.semconv.record import SpanRecord

MAX_HELD = 10_000
GRACE = 4.0
"""Seconds that a finished task waits for the span around it."""


@dataclass
class _Trace:
    nodes: dict[int, Node] = field(default_factory=dict)
    absent_parents: set[int] = field(default_factory=set)
    touched: float = 0.0
    task_ended: float = 0.0


class TreeSink:
    def __init__(self) -> None:
        self.reset()
        runtime.forks.in_child(self.reset)

    def reset(self) -> None:
        self._lock = allocate_lock()
        self._traces: dict[int, _Trace] = {}
        self._printed: dict[int, None] = {}  # recent span ids, so that a late child does not wait for its parent
        self._held = 0
        self._watching = False

    def accept(self, records: Sequence[SpanRecord]) -> None:
        now = time.monotonic()
        with self._lock:
            for record in records:
                with contained:
                    self._hold(record, now)
            touched = dict.fromkeys(record.trace_id for record in records if record.trace_id in self._traces)
            text = [self._release(id_) for id_ in touched if not self._traces[id_].absent_parents]
            while self._held > MAX_HELD:
                text.append(self._release(next(iter(self._traces))))
            if self._traces and not self._watching:
                with suppress(RuntimeError):  # no new threads at interpreter shutdown; the flush prints instead
                    start_new_thread(self._watch, ())
                    self._watching = True
            _write(text)

    def flush(self, deadline: float) -> bool:
        if not self._lock.acquire(timeout=max(deadline - time.monotonic(), 0)):
            return False
        try:
            _write([self._release(trace_id) for trace_id in list(self._traces)])
        finally:
            self._lock.release()
        return True

    def close(self, deadline: float) -> None:
        self.flush(deadline)

    def _hold(self, record: SpanRecord, now: float) -> None:
        node = Node.of(record)
        trace = self._traces.setdefault(record.trace_id, _Trace())
        self._held += record.span_id not in trace.nodes
        trace.nodes[record.span_id] = node
        trace.touched = now
        trace.absent_parents.discard(record.span_id)
        if not (record.is_local_root or record.parent_id in trace.nodes or record.parent_id in self._printed):
            trace.absent_parents.add(record.parent_id)
        if node.is_task:
            trace.task_ended = trace.task_ended or now

    def _watch(self) -> None:
        """Print the tasks inside a span that lasts, and the spans whose parent never comes."""
        while self._watching:
            time.sleep(0.5)
            now, patience = time.monotonic(), settings.current().task_timeout + GRACE
            with self._lock, contained:
                for trace_id, trace in list(self._traces.items()):
                    if now - trace.touched > patience:
                        _write([self._release(trace_id)])
                    elif trace.task_ended and now - trace.task_ended > GRACE:
                        _write([self._release(trace_id, only_tasks=True)])
                if not self._traces:
                    self._watching = False
                    return

    def _release(self, trace_id: int, only_tasks: bool = False) -> str:
        trace = self._traces[trace_id]
        rows = take_rows(trace.nodes, only_tasks)
        self._printed.update(dict.fromkeys(node.span_id for _, node in rows))
        self._held -= len(rows)
        trace.task_ended = 0.0
        if not trace.nodes:
            del self._traces[trace_id]
        if len(self._printed) > 2 * MAX_HELD:
            self._printed = dict.fromkeys(list(self._printed)[-MAX_HELD:])
        return draw(trace_id, rows)


def render(records: Sequence[SpanRecord]) -> str:
    """The text of one trace."""
    nodes = {record.span_id: Node.of(record) for record in records}
    return draw(records[0].trace_id, take_rows(nodes)) if records else ""


def _write(trees: list[str]) -> None:
    if trees and sys.stderr:
        with suppress(OSError, ValueError):  # the application closed the stream
            sys.stderr.write("".join(trees))
            sys.stderr.flush()
