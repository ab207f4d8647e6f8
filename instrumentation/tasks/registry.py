"""Every loop that may yet continue, within a memory budget, and the work that waits for the next sweep."""

from __future__ import annotations

import os
import threading
from collections import deque
from collections.abc import Callable, Hashable
from itertools import islice
from time import monotonic
from typing import TYPE_CHECKING

from spanloom import settings
from spanloom.core.bounded import Recent
from spanloom.core.guard import contained, lost
from spanloom.core.recorder import Sweep, before_end, catch_ups, sweepers
from spanloom.instrumentation import driver

if TYPE_CHECKING:
    from spanloom.instrumentation.tasks.loop import Loop

_MAX_OPEN_BYTES = 32 * 2**20
_MAX_TWINS = 32
_MAX_RECENT = 32
_LONGEST_CALL = 3600.0
_LONGEST_BACK_OFF = 120.0  # rate limits are counted by the minute


class Registry:
    def __init__(self) -> None:
        self.linger = 2.0
        """Seconds that an answered task stays open for a further call, such as a streamed final answer."""
        self.reset()

    def reset(self) -> None:
        self.lock = threading.RLock()
        self.by_reply: Recent[Hashable, list[Loop]] = Recent(10_000)
        self.waiting: dict[Loop, int] = {}  # open loops, oldest first, with the bytes that each holds
        self.postponed: deque[Callable[[], None]] = deque()
        self._under: dict[int, set[Loop]] = {}  # open loops by the id of the application's span around them
        self._held = 0

    def postpone(self, job: Callable[[], None], size: int, in_finaliser: bool = False) -> None:
        """Leave work that nothing waits for to the next sweep, or to whoever needs its outcome first.

        A finaliser may have interrupted any code, with any lock in hand, so its work always waits.
        """
        if (recorder := driver.recorder) is None or not (in_finaliser or recorder.can_wait):
            job()
        else:
            self.postponed.append(job)
            if not recorder.expect(size):
                self.catch_up()

    def catch_up(self) -> None:
        # At least one round, so that it also waits for the job that another thread is doing.
        for _ in range(len(self.postponed) or 1):
            with self.lock, contained:
                if self.postponed:
                    self.postponed.popleft()()

    def enlist(self, loop: Loop) -> None:
        for key in loop.keys:
            twins = self.by_reply.get(key) or self.by_reply.put(key, [])
            twins.append(loop)
            if len(twins) > _MAX_TWINS:
                del twins[0]

    def unlist(self, loop: Loop) -> None:
        for key in loop.keys:
            if loop in (twins := self.by_reply.get(key, [])):
                twins.remove(loop)
                if not twins:
                    del self.by_reply[key]
        loop.keys = ()

    def keep(self, loop: Loop, size: int) -> None:
        loop.touched = monotonic()
        self._held += size - self.waiting.pop(loop, 0)
        self.waiting[loop] = size
        if loop.ambient is not None:
            self._under.setdefault(loop.ambient_id, set()).add(loop)
        while self._held > _MAX_OPEN_BYTES and (oldest := next(iter(self.waiting))) is not loop:
            if oldest.expects_tools or oldest.busy:
                lost("inferred task", "too many open")
            oldest.close()

    def forget(self, loop: Loop) -> None:
        self._held -= self.waiting.pop(loop, 0)
        if siblings := self._under.get(loop.ambient_id):
            siblings.discard(loop)
            if not siblings:
                del self._under[loop.ambient_id]

    def recent(self) -> list[Loop]:
        return list(islice(reversed(self.waiting), _MAX_RECENT))

    def under(self, span_id: int) -> list[Loop]:
        return sorted(self._under.get(span_id, ()), key=lambda loop: loop.touched)

    def close_under(self, span_id: int, error_type: str | None) -> None:
        """The application's span is ending, so the tasks that were answered inside it, or broke off, are over."""
        if span_id in self._under:
            with self.lock:
                for loop in self.under(span_id):
                    if loop.expects_tools and error_type and loop.root is not None:
                        op = loop.root.op
                        op.status, op.error_type, op.failure_mode = "failed", error_type, "tool"
                        loop.expects_tools = False
                    if not loop.expects_tools and not loop.busy:
                        loop.close()

    def sweep(self, level: Sweep) -> None:
        self.catch_up()
        now, timeout = monotonic(), settings.current().task_timeout
        with self.lock:
            for loop in list(self.waiting):
                idle = now - loop.touched
                if loop.busy:
                    due = level is Sweep.EXIT or idle > max(timeout, _LONGEST_CALL)
                elif loop.expects_tools:
                    due = level is Sweep.EXIT or idle > timeout
                else:
                    patience = min(timeout, _LONGEST_BACK_OFF) if loop.failed else self.linger
                    due = level is not Sweep.DUE or idle > patience
                if due:
                    loop.close()
            if level is Sweep.EXIT:
                driver.end_open_calls()


registry = Registry()
sweepers.append(registry.sweep)
catch_ups.append(registry.catch_up)
before_end.append(registry.close_under)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=registry.reset)  # the parent ends its own tasks
