"""Lets background work give way to requests, with which it shares one interpreter and one write lock."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

_SHARE = 0.05  # of the time, which background work gets however busy the server is
_BETWEEN_REQUESTS = 0.01  # a sender's next batch follows within this


class _Foreground:
    def __init__(self) -> None:
        self._requests = 0
        self._busy_until = 0.0
        self._job = threading.local()

    @contextmanager
    def serving(self) -> Iterator[None]:
        """Around each request, in the event loop's thread."""
        self._requests += 1
        try:
            yield
        finally:
            self._busy_until = time.monotonic() + _BETWEEN_REQUESTS
            self._requests -= 1

    def give_way(self) -> None:
        """Between small steps of a job: wait for a lull, or until the last step is paid for."""
        used = time.thread_time() - getattr(self._job, "cpu", time.thread_time())
        deadline = time.monotonic() + used / _SHARE
        while (now := time.monotonic()) < deadline and (self._requests or now < self._busy_until):
            time.sleep(_BETWEEN_REQUESTS)
        self._job.cpu = time.thread_time()


foreground = _Foreground()
