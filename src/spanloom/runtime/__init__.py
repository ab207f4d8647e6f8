"""What tracing holds in a process: the recorder, open work and work that is put off. Start-up wires it."""

from collections import deque
from collections.abc import Callable
from typing import Any, Protocol, TypeVar
from weakref import ref

from opentelemetry.context import Context
from opentelemetry.trace import SpanContext

from spanloom.core.bounded import Recent
from spanloom.core.guard import contained
from spanloom.core.recorder import Recorder, Sweep
from spanloom.core.request_keys import RequestKeys
from spanloom.runtime.forks import Forks
from spanloom.runtime.open_tasks import OpenTasks
from spanloom.runtime.traces import TraceNotes


class Unfinished(Protocol):
    def abandon(self) -> None:
        """Tracing is ending in the middle of it."""


class Stream(Unfinished, Protocol):
    def disown(self) -> None:
        """This is a forked child, and it is the parent's to report."""


T = TypeVar("T", bound=Unfinished)


class OpenWork(dict[ref[T], None]):
    """Oldest first, and held weakly. Unlike a WeakSet, it can be copied while other threads change it."""

    def forget(self, alive: ref[Any]) -> None:
        self.pop(alive, None)

    def take_all(self) -> list[T]:
        return [work for alive in list(self) if self.pop(alive, True) is None and (work := alive()) is not None]

    def abandon(self) -> None:
        for work in self.take_all():
            with contained:
                work.abandon()


class Runtime:
    def __init__(self) -> None:
        self.recorder: Recorder | None = None
        """None while Spanloom is not active: adapters then pass straight through."""
        self.implied_context: Callable[[], Context | None] = lambda: None
        """Names the task that the running code serves: a hand-written loop's tools run with no current span."""
        self.forks = Forks()
        self.tasks: OpenTasks[Any] = OpenTasks()
        self.calls: OpenWork[Unfinished] = OpenWork()
        self.streams: OpenWork[Stream] = OpenWork()
        self.postponed: deque[Callable[[], None]] = deque()
        self.jobs: dict[int, Any] = {}
        """By thread, the job of a pool that it is running."""
        self.traces = TraceNotes()
        self.pauses: Recent[str, tuple[SpanContext, int]] = Recent(20_000)
        """By approval id, the span and time of each pause, for its resume to link to."""
        self.memory_writes: Recent[str, SpanContext] = Recent(20_000)
        self.answers: Recent[int, tuple[Any, ...]] = Recent(10_000)
        """By a hash of their answer, the frameworks' runs whose session was inferred."""
        self.request_keys = RequestKeys()
        self.error_messages: deque[str] = deque(maxlen=32)
        """Of the latest failures in agent work. A retry helper logs them when the exception is no longer at hand."""
        self.tool_routes: Recent[tuple[Any, ...], tuple[tuple[Any, ...], int]] = Recent(1024)
        """By tool and stack, the ways to the tool's function, and how often they have led nowhere."""
        self.traced_tools: Recent[tuple[str, str], bool] = Recent(1024)
        """By task and tool, those whose last run had a span of a framework's, so that no function need be watched."""
        self.loop_origins: Recent[tuple[str, int, int], Any] = Recent(1024)
        """By the place of a model call in the application's code, what its function looks like."""
        self.adapters: set[str] = set()
        """Those at work. Another vendor's spans for the same libraries are copies."""
        self.foreign_tools: deque[tuple[int, object, int]] = deque(maxlen=1024)
        """Trace id, tool name and start of the latest tool spans of others. No span is inferred for these calls."""

    def postpone(self, job: Callable[[], None], size: int, in_finaliser: bool = False) -> None:
        """Leave work that nothing waits for to the next sweep, or to whoever needs its outcome first.

        A finaliser may have interrupted any code, with any lock in hand, so its work always waits.
        """
        if (recorder := self.recorder) is None or not (in_finaliser or recorder.can_wait):
            job()
        else:
            self.postponed.append(job)
            if not recorder.expect(size):
                self.catch_up()

    def catch_up(self) -> None:
        # At least one round, so that it also waits for the job that another thread is doing.
        for _ in range(len(self.postponed) or 1):
            with self.tasks.lock, contained:
                if self.postponed:
                    self.postponed.popleft()()

    def sweep(self, level: Sweep) -> None:
        """End the spans that are due. The gate calls it before each batch, at a flush and at exit."""
        if level is Sweep.EXIT:
            self.streams.abandon()  # before the tasks that they belong to
        self.catch_up()
        with contained:
            self.tasks.close_due(level)
        if level is Sweep.EXIT:
            with self.tasks.lock:
                self.calls.abandon()  # or what they have finished would have no parent

    def forget_open_work(self) -> None:
        """In a forked child it is the parent's to end."""
        for stream in self.streams.take_all():
            stream.disown()
        self.calls.clear()
        self.jobs.clear()
        self.tasks.reset()
        self.postponed.clear()


runtime = Runtime()
