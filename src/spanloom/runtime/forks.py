"""The one fork hook, through which threads, locks and queues stay sound across `os.fork`."""

import os
import time
from _thread import allocate_lock, get_ident
from collections.abc import Callable
from types import MethodType
from weakref import WeakMethod

from spanloom.core.guard import contained

Step = Callable[[], object]
Pause = Callable[[], Step | None]
"""Stops some work before a fork, and returns what lets it go on in the parent."""


class Forks:
    """Steps run in the order in which they were given. A method does not keep its object alive."""

    def __init__(self) -> None:
        self._pauses: list[Callable[[], Pause | None]] = []  # a list can be copied while another thread adds to it
        self._resets: list[Callable[[], Step | None]] = []
        self._resumes: dict[int, list[Step]] = {}

    def in_child(self, reset: Step, pause: Pause | None = None) -> None:
        if not self._resets and hasattr(os, "register_at_fork"):
            os.register_at_fork(before=self._before, after_in_parent=self._in_parent, after_in_child=self._in_child)
            self._resets.append(lambda: self._resumes.clear)
        self._resets.append(WeakMethod(reset, self._resets.remove) if type(reset) is MethodType else lambda: reset)
        if pause is not None:
            self._pauses.append(WeakMethod(pause, self._pauses.remove))

    def _before(self) -> None:
        resumes = self._resumes[get_ident()] = []
        for alive in self._pauses.copy():
            with contained:
                if (pause := alive()) and (resume := pause()):
                    resumes.append(resume)

    def _in_parent(self) -> None:
        for resume in self._resumes.pop(get_ident(), ()):
            resume()

    def _in_child(self) -> None:
        for alive in self._resets.copy():
            with contained:
                if reset := alive():
                    reset()


class ForkFence:
    """A lock around work that a fork should not interrupt. A fork waits until that work is `patience` seconds old."""

    def __init__(self, forks: Forks, patience: float) -> None:
        self._patience, self._since = patience, 0.0
        self._reset()
        forks.in_child(self._reset, self._pause)

    def _reset(self) -> None:
        self._lock = allocate_lock()

    def __enter__(self) -> None:
        self._since = time.monotonic()
        self._lock.acquire()

    def __exit__(self, *_: object) -> None:
        self._lock.release()

    def _pause(self) -> Step | None:
        held = self._lock.acquire(timeout=max(self._since + self._patience - time.monotonic(), 0.01))
        return self._lock.release if held else None
