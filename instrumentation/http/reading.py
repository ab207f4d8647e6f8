"""A reply that the application has yet to read.

The application keeps its client's own objects. A reading holds a span but no context, and ends exactly once: at the
body's end, on an error, when the response is closed or collected, or when the process exits.
"""

import weakref
import zlib
from collections.abc import Callable
from functools import partial
from time import time_ns
from typing import Any

from spanloom.core.guard import contained
from spanloom.instrumentation.formats.base import Headers
from spanloom.instrumentation.http.received import Received
from spanloom.runtime import runtime

Finish = Callable[[Received, BaseException | None, int], None]
_GZIP_OR_ZLIB = 32 + zlib.MAX_WBITS
_STEP = 2**18  # bytes


class Reading:
    """Only the response refers to it, so that it is collected with the response."""

    _is_collected = False
    _inflater: Any = None

    def __init__(self, received: Received, finish: Finish, headers: Headers) -> None:
        self._finish: Finish | None = finish
        self.received = received
        self.is_compressed = headers.get("content-encoding", "identity") != "identity"
        self.alive: weakref.ref[Any] = weakref.ref(self, runtime.streams.forget)
        runtime.streams[self.alive] = None

    def take(self, chunk: bytes) -> None:
        if self._finish is not None:
            self.received.add(chunk)

    def take_raw(self, chunk: bytes) -> None:
        """Bytes as they were sent, which is how a proxy reads them. Of compressions, it knows gzip and deflate."""
        if not self.is_compressed:
            self.take(chunk)
            return
        self._inflater = inflater = self._inflater or zlib.decompressobj(_GZIP_OR_ZLIB)
        try:
            while (
                self._finish is not None and not self.received.unread and (piece := inflater.decompress(chunk, _STEP))
            ):
                self.received.whole = False  # what the application holds may be a thousandth of it
                self.take(piece)
                chunk = inflater.unconsumed_tail
        except zlib.error:
            self.received.unread = True

    def end(self, error: BaseException | None = None, exhausted: bool = False, end_ns: int = 0) -> None:
        finish, self._finish = self._finish, None
        if finish is None:
            return
        with contained:
            runtime.streams.forget(self.alive)
            received = self.received
            received.exhausted = exhausted
            if self.alive() is not None and not self._is_collected:
                finish(received, error, end_ns or time_ns())
            else:  # the garbage collector is ending it, long after it was last read
                job = partial(finish, received, error or GeneratorExit(), received.last_read_ns)
                runtime.postpone(job, sum(map(len, received.chunks)), in_finaliser=True)

    def abandon(self) -> None:
        """End it at the moment when it was last read."""
        if self._finish is not None:
            self.end(end_ns=self.received.last_read_ns)

    def disown(self) -> None:
        self._finish = None

    def __del__(self) -> None:
        self._is_collected = True
        self.abandon()
