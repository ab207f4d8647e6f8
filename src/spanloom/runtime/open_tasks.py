"""Every inferred task that may yet continue, within a memory budget."""

import threading
from collections.abc import Hashable
from contextvars import ContextVar
from itertools import islice
from time import monotonic
from typing import Generic, Protocol, TypeVar

from spanloom.core.bounded import Recent
from spanloom.core.guard import lost
from spanloom.core.recorder import Sweep

_MAX_OPEN_BYTES = 32 * 2**20
_MAX_TWINS = 32
_MAX_RECENT = 32


class Waiting(Protocol):
    keys: tuple[Hashable, ...]  # under which the next request will look for it
    ambient_id: int  # of the application's span around it
    touched: float

    @property
    def unfinished(self) -> bool: ...

    def is_due(self, level: Sweep, idle: float) -> bool: ...

    def outlived(self, error_type: str | None) -> None:
        """The application's span around it is ending."""

    def close(self) -> None: ...


T = TypeVar("T", bound=Waiting)


class OpenTasks(Generic[T]):
    def __init__(self) -> None:
        self.linger = 2.0
        """Seconds that an answered task stays open for a further call, such as a streamed final answer."""
        self.reset()

    def reset(self) -> None:
        self.lock = threading.RLock()
        self.latest: ContextVar[T | None] = ContextVar("spanloom-task", default=None)
        """The one that this thread or asyncio task last worked for. It may be serving somebody else by now."""
        self.by_reply: Recent[Hashable, list[T]] = Recent(10_000)
        self.waiting: dict[T, int] = {}  # oldest first, with the bytes that each holds
        self._under: dict[int, set[T]] = {}
        self._held = 0
        self.strays = 0
        """Requests that went on from a reply which no task could be shown to have got."""

    def enlist(self, task: T) -> None:
        for key in task.keys:
            twins = self.by_reply.get(key) or self.by_reply.put(key, [])
            twins.append(task)
            if len(twins) > _MAX_TWINS:
                del twins[0]

    def unlist(self, task: T) -> None:
        for key in task.keys:
            if task in (twins := self.by_reply.get(key, [])):
                twins.remove(task)
                if not twins:
                    del self.by_reply[key]
        task.keys = ()

    def keep(self, task: T, size: int) -> None:
        task.touched = monotonic()
        self._held += size - self.waiting.pop(task, 0)
        self.waiting[task] = size
        if task.ambient_id:
            self._under.setdefault(task.ambient_id, set()).add(task)
        while self._held > _MAX_OPEN_BYTES and (oldest := next(iter(self.waiting))) is not task:
            if oldest.unfinished:
                lost("inferred task", "too many open")
            oldest.close()

    def forget(self, task: T) -> None:
        self._held -= self.waiting.pop(task, 0)
        if siblings := self._under.get(task.ambient_id):
            siblings.discard(task)
            if not siblings:
                del self._under[task.ambient_id]

    def recent(self) -> list[T]:
        return list(islice(reversed(self.waiting), _MAX_RECENT))

    def under(self, span_id: int) -> list[T]:
        return sorted(self._under.get(span_id, ()), key=lambda task: task.touched)

    def span_ending(self, span_id: int, error_type: str | None) -> None:
        """Call it before an application's span is recorded, so that the tasks inside it can end first."""
        if span_id in self._under:
            with self.lock:
                for task in self.under(span_id):
                    task.outlived(error_type)

    def close_due(self, level: Sweep) -> None:
        now = monotonic()
        with self.lock:
            for task in list(self.waiting):
                if level is Sweep.EXIT or task.is_due(level, now - task.touched):
                    task.close()
