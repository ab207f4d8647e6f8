"""Stops a run that hangs."""

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

_AGAIN = 1.0  # seconds; the way out may wait too, as for a thread pool


class Overdue(BaseException):
    """Not an `Exception`, so that no retry catches it."""


@contextmanager
def within(seconds: float) -> Iterator[None]:
    """Raise `Overdue` in a block that takes longer; or after it, where it cannot be interrupted. 0 is no limit."""
    started = time.monotonic()
    can_interrupt = hasattr(signal, "setitimer") and threading.current_thread() is threading.main_thread()
    with _alarm(seconds) if seconds and can_interrupt else nullcontext():
        yield
    if 0 < seconds <= time.monotonic() - started:
        raise Overdue


@contextmanager
def _alarm(seconds: float) -> Iterator[None]:
    def interrupt(*_: object) -> None:
        raise Overdue

    started = time.monotonic()
    handler = signal.signal(signal.SIGALRM, interrupt)
    left, interval = signal.setitimer(signal.ITIMER_REAL, seconds, _AGAIN)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, handler)
        if left:  # someone else's, such as pytest-timeout's
            signal.setitimer(signal.ITIMER_REAL, max(left - (time.monotonic() - started), 0.001), interval)
