"""Wakes a `multiprocessing` child that has slept through its SIGTERM.

Python runs a handler only between instructions. If the signal lands as a blocking call begins, ours would wait for that
call, where the default action ends the process at once. A pool's idle worker blocks for ever, and its parent's `join`
with it. So the parent interrupts the call with SIGURG, which does nothing to a process that has no handler for it.
"""

import math
import os
import signal
import time
from contextlib import suppress
from typing import Any
from weakref import WeakSet

from spanloom.core.patching import Function, patch, when_imported

_FIRST_WAIT_SECONDS = 0.1  # it doubles, so that a child's own long handler is seldom interrupted


def install() -> None:
    """Take both parts: any process may be a parent or a child."""
    _swap_handler(signal.SIG_DFL, _wake)
    when_imported("multiprocessing.process", _watch_joins, key=__name__)


def withdraw() -> None:
    _swap_handler(_wake, signal.SIG_DFL)


def _wake(number: int, frame: object) -> None:
    """Being called is enough: Python runs every handler that is due."""


def _swap_handler(old: Any, new: Any) -> None:
    if signal.getsignal(signal.SIGURG) == old:
        with suppress(ValueError):  # only the main thread may
            signal.signal(signal.SIGURG, new)


def _watch_joins(module: Any) -> None:
    terminated: WeakSet[Any] = WeakSet()

    def noting(original: Function) -> Function:
        def terminate(self: Any) -> None:
            original(self)
            terminated.add(self)

        return terminate

    def waking(original: Function) -> Function:
        def join(self: Any, timeout: float | None = None) -> Any:
            if self in terminated:
                deadline = time.monotonic() + (math.inf if timeout is None else timeout)
                _wake_until_gone(self, deadline)
                timeout = timeout and max(deadline - time.monotonic(), 0)
            return original(self, timeout)

        return join

    patch(module.BaseProcess, "terminate", noting)
    patch(module.BaseProcess, "join", waking)


def _wake_until_gone(child: Any, deadline: float) -> None:
    from multiprocessing.connection import wait

    pause = _FIRST_WAIT_SECONDS
    while time.monotonic() + pause < deadline and not wait([child.sentinel], pause) and child.exitcode is None:
        with suppress(OSError):
            os.kill(child.pid, signal.SIGURG)
        pause *= 2
