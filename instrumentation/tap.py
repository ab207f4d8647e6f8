"""The one stream tap. It watches the bytes that the application reads from a response, beneath every SDK helper.

The application keeps the SDK's own objects. The tap holds a span but no context, and finishes exactly once: at the
stream's end, on an error, when the response is closed or collected, or when the process exits.
"""

import os
import weakref
from collections.abc import AsyncGenerator, Callable, Iterator
from itertools import chain, islice
from time import time_ns
from typing import Any

from spanloom.core.guard import contained
from spanloom.core.recorder import Sweep, sweepers
from spanloom.instrumentation.received import Received

_BATCH = 2048  # chunks that are kept before they are parsed
Finish = Callable[[Received, BaseException | None, int], None]


class Tap:
    def __init__(self, response: Any, received: Received, finish: Finish) -> None:
        self._finish: Finish | None = finish
        self._response = response
        self._received = received
        self._reader: Any = None
        kind = type(response)

        def iter_bytes(*args: Any, **kwargs: Any) -> Iterator[bytes]:
            return self._read(kind.iter_bytes(response, *args, **kwargs))

        def aiter_bytes(*args: Any, **kwargs: Any) -> AsyncGenerator[bytes, None]:
            self._reader = kind.aiter_bytes(response, *args, **kwargs)
            return _AsyncReader(self, self._reader)

        def close() -> Any:
            self._closing()
            return kind.close(response)

        def aclose() -> Any:
            self._closing()
            return kind.aclose(response)

        response.__dict__.update(iter_bytes=iter_bytes, aiter_bytes=aiter_bytes, close=close, aclose=aclose)
        _open.add(self)

    def _read(self, reader: Iterator[bytes]) -> Iterator[bytes]:
        self._reader, received = reader, self._received
        keep, stamp = received.chunks.append, received.times.append
        try:
            for first in reader:
                if received.chunks and self._finish is not None:
                    received.digest()
                for chunk in chain((first,), islice(reader, _BATCH)):  # the least work for each chunk
                    stamp(time_ns())
                    keep(chunk)
                    yield chunk
        except BaseException as error:
            self.end(error)
            raise
        self.end(exhausted=True)

    def _closing(self) -> None:
        # The HTTP client closes a response from inside the read that ends or fails; that read says which it was.
        reader, response = self._reader, self._response
        if response is not None and not (getattr(reader, "gi_running", False) or getattr(reader, "ag_running", False)):
            self.end(exhausted=reader is None and response.is_stream_consumed and not response.is_closed)

    def end(self, error: BaseException | None = None, exhausted: bool = False, end_ns: int = 0) -> None:
        finish, self._finish = self._finish, None
        if finish is not None:
            with contained:
                _open.discard(self)
                for hook in ("iter_bytes", "aiter_bytes", "close", "aclose"):
                    self._response.__dict__.pop(hook, None)
                self._reader = self._response = None
                self._received.exhausted = exhausted
                finish(self._received, error, end_ns or time_ns())

    def abandon(self) -> None:
        """End it at the moment when it was last read."""
        if self._finish is not None:
            self.end(end_ns=max([self._received.last_ns, *self._received.times[-1:]]))

    __del__ = abandon


class _AsyncReader(AsyncGenerator[bytes, None]):
    """Not an async generator itself: the event loop would try to close it and the one inside at the same time."""

    def __init__(self, tap: Tap, reader: AsyncGenerator[bytes, None]) -> None:
        self._tap = tap
        self._reader = reader

    async def asend(self, value: None = None) -> bytes:
        tap = self._tap
        try:
            chunk = await self._reader.__anext__()
        except StopAsyncIteration:
            tap.end(exhausted=True)
            raise
        except BaseException as error:
            tap.end(error)
            raise
        if tap._finish is not None:
            received = tap._received
            if len(received.chunks) >= _BATCH:
                received.digest()
            received.times.append(time_ns())
            received.chunks.append(chunk)
        return chunk

    __anext__ = asend

    def athrow(self, *error: Any) -> Any:
        self._tap.end()
        return self._reader.athrow(*error)

    def aclose(self) -> Any:
        self._tap.end()
        return self._reader.aclose()


_open: weakref.WeakSet[Tap] = weakref.WeakSet()


def _end_open_streams(level: Sweep) -> None:
    for tap in list(_open) if level is Sweep.EXIT else ():
        tap.abandon()


def _disown() -> None:
    """A stream that was open at a fork is the parent's to report."""
    for tap in list(_open):
        tap._finish = None
    _open.clear()


sweepers.insert(0, _end_open_streams)  # before the tasks that they belong to
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_disown)
