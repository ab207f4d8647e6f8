"""Carries ended spans through the stages to the sinks, in batches, off the application's threads."""

import threading
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress
from functools import partial
from time import monotonic
from typing import Any

from spanloom import settings
from spanloom.core.guard import contained
from spanloom.core.recorder import Sweep
from spanloom.core.sink import Sink, Stage
from spanloom.processors import pipeline
from spanloom.runtime import runtime
from spanloom.semconv.record import SpanRecord

SPAN_BYTES = 2048  # what a waiting span holds besides its content
_WAKE_BYTES = 2 * 2**20
_MAX_BYTES = 16 * 2**20  # beyond this the worker is not keeping up, and the caller does the work: nothing is dropped
GRACE = 0.3  # seconds past its deadline in which a job can still report what it lost
_BATCH = 256
_LOCK_WAIT = 1.0  # a finaliser can end a span at any point, so no wait for the lock may be endless


class Worker:
    def __init__(self, to_record: Callable[[Any], SpanRecord], stages: Sequence[Stage], sinks: Sequence[Sink]) -> None:
        self.stages = list(stages)
        self.sinks = list(sinks)
        self.listener: Callable[[list[SpanRecord]], None] | None = None
        """Gets every record, unsampled ones too, with no lock held."""
        self.is_urgent: Callable[[], object] = bool
        """Whether spans must pass on the thread that ends them."""
        self.sweeps = False
        """True once the driver records here. Only then are the open tasks this gate's to end."""
        self._to_record = to_record
        self.closed = False
        self._reset()
        runtime.forks.in_child(self._in_child, self._pause)

    def _pause(self) -> Callable[[], None] | None:
        """A child must not inherit a half-changed stage."""
        return self._lock.release if self._lock.acquire(timeout=_LOCK_WAIT) else None

    def _in_child(self) -> None:
        self._reset()  # what is waiting is the parent's to send
        for stage in self.stages:
            if hasattr(stage, "after_fork"):
                stage.after_fork()

    def _reset(self) -> None:
        self._queue: deque[Any] = deque()
        self._bytes = self._expected = 0
        self._lock = threading.RLock()
        self._draining = False
        self._thread: int | None = None
        self._handing_over = threading.RLock()  # held by the worker's own thread, so that a flush can wait for it
        # Released to wake the worker. An Event would deadlock if a finaliser set it from inside its `wait`.
        self._asleep: threading.Lock | None = None

    def put(self, span: Any, size: int) -> None:
        self._bytes += size
        if self.is_urgent() or self._bytes > _MAX_BYTES or self.closed:
            self.drain(own=(span,))
        else:
            self._queue.append(span)
            if self._bytes + self._expected > _WAKE_BYTES:
                self._wake()
        if self._asleep is None:
            self._start()

    def expect(self, size: int) -> bool:
        """Count bytes that a sweeper holds until the next sweep. False if they are too many, and it must act now."""
        self._expected += size
        if self._expected > _MAX_BYTES:
            self._expected = 0
            return False
        if self._bytes + self._expected > _WAKE_BYTES:
            self._wake()
        if self._asleep is None:
            self._start()
        return True

    def _wake(self) -> None:
        if self._asleep is not None and self._asleep.locked():
            with suppress(RuntimeError):  # another thread was first
                self._asleep.release()

    def drain(self, level: Sweep | None = None, patience: float = _LOCK_WAIT, own: Sequence[Any] = ()) -> None:
        """Pass on what has ended. `own` spans are queued under the lock, so that no other thread takes them."""
        passed: list[SpanRecord] = []
        locked = self._lock.acquire(timeout=patience)
        try:
            self._queue += own
            if locked and not self._draining:  # otherwise this is a finaliser or signal handler inside `_drain`
                self._draining = True
                try:
                    passed = self._drain(level)
                finally:
                    self._draining = False
        finally:
            if locked:
                self._lock.release()
        if passed and (listener := self.listener) is not None:
            with self._handing_over if threading.get_ident() == self._thread else nullcontext():
                listener(passed)

    def _drain(self, level: Sweep | None) -> list[SpanRecord]:
        queue, passed = self._queue, []
        self._bytes = 0
        # Bounded by what is there now, so that a busy application cannot keep one caller here.
        for _ in range(len(queue) // _BATCH + 2):
            records = []
            for _ in range(min(len(queue), _BATCH)):
                with contained:
                    records.append(self._to_record(queue.popleft()))
            passed += self._pass_on(records, None)
        return passed + self._pass_on([], level)

    def _pass_on(self, records: list[SpanRecord], level: Sweep | None) -> list[SpanRecord]:
        """Returns the records that the listener is owed."""
        if (records or level is not None) and (records := pipeline.run(self.stages, records, level)):
            sampled = [record for record in records if record.flags & 1]
            for sink in self.sinks if sampled else ():
                with contained:
                    sink.accept(sampled)
        return records if self.is_urgent() else []

    def settle(self, level: Sweep) -> None:
        """End what is due at this level, and pass on all that has ended."""
        if self.sweeps:
            self._expected = 0  # what the sweep lets go of is counted again as it is put
            runtime.sweep(level)
        self.drain(level, _LOCK_WAIT * 10)
        if self._handing_over.acquire(timeout=_LOCK_WAIT * 10):
            self._handing_over.release()

    def flush(self, seconds: float, level: Sweep, companions: Sequence[Any]) -> bool:
        """`seconds` bounds the wait for backends. It starts after our own work, which a busy CPU can stretch."""
        self.settle(level)
        outlets = companions if self.closed else (*self.sinks, *companions)
        for outlet in outlets:
            with contained:
                if hasattr(outlet, "prepare"):
                    outlet.prepare()
        deadline = monotonic() + seconds
        if level is Sweep.EXIT:
            self.closed = True
            self._wake()
        jobs = [partial(it.close if level is Sweep.EXIT else it.flush, deadline) for it in outlets]
        return side_by_side(jobs, deadline)

    def _start(self) -> None:
        asleep = self._asleep = threading.Lock()  # made now, so that under gevent it is of the worker's kind
        asleep.acquire()
        with suppress(RuntimeError):  # no thread can start at exit; the final flush does the work
            threading.Thread(target=self._work, args=(asleep,), name="spanloom-gate", daemon=True).start()

    def _work(self, asleep: "threading.Lock") -> None:
        self._thread = threading.get_ident()
        while not self.closed and asleep is self._asleep:
            asleep.acquire(timeout=settings.current().tick)
            with contained:
                self.settle(Sweep.DUE)
            if self._bytes + self._expected <= _WAKE_BYTES:
                asleep.acquire(blocking=False)  # this round has answered the calls made during it


def side_by_side(jobs: Sequence[Callable[[], object]], deadline: float) -> bool:
    """Run jobs so that one that hangs uses up no other's time. False if any said False or missed the deadline."""
    results: list[bool] = []

    def work(job: Callable[[], object]) -> None:
        with contained:
            results.append(job() is not False)

    threads = [threading.Thread(target=work, args=(job,), name="spanloom-flush", daemon=True) for job in jobs]
    for thread in threads:
        try:
            thread.start()
        except RuntimeError:  # Python 3.12 starts no threads at exit
            thread.run()
    for thread in threads:
        if thread.is_alive():
            thread.join(max(0, deadline + GRACE - monotonic()))
    return results.count(True) == len(jobs)
