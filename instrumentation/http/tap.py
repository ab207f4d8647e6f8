"""The one stream tap. It watches the bytes that the application reads from a response, beneath every SDK helper.

The application keeps the SDK's own objects. The tap holds a span but no context, and finishes exactly once: at the
stream's end, on an error, when the response is closed or collected, or when the process exits.
"""

import weakref
from collections.abc import AsyncGenerator, Callable, Iterator
from functools import partial
from itertools import chain, islice
from time import time_ns
from typing import Any

from spanloom.core.guard import contained
from spanloom.instrumentation.http.received import Received
from spanloom.runtime import runtime

_BATCH = 2048  # chunks that are kept before they are parsed
_HOOKS = ("iter_bytes", "aiter_bytes", "close", "aclose", "__getstate__")
Finish = Callable[[Received, BaseException | None, int], None]
Sieve = Callable[[bytes | None], bytes]
"""Gives what the application may see of each chunk, and for None what it still holds at the end."""


class Tap:
    def __init__(self, response: Any, received: Received, finish: Finish, sieve: Sieve | None = None) -> None:
        self._finish: Finish | None = finish
        self._response = response
        self._received = received
        self._reader: Any = None
        kind: Any = type(response)

        def iter_bytes(*args: Any, **kwargs: Any) -> Iterator[bytes]:
            chunks = self._read(kind.iter_bytes(response, *args, **kwargs))
            return chunks if sieve is None else _sieved(chunks, sieve)

        def aiter_bytes(*args: Any, **kwargs: Any) -> AsyncGenerator[bytes, None]:
            self._reader = kind.aiter_bytes(response, *args, **kwargs)
            return _AsyncReader(self, self._reader) if sieve is None else _SievedReader(self, self._reader, sieve)

        def close() -> Any:
            self._closing()
            return kind.close(response)

        def aclose() -> Any:
            self._closing()
            return kind.aclose(response)

        def state() -> Any:
            """A copy or a pickle of the response has no tap."""
            return {name: value for name, value in kind.__getstate__(response).items() if name not in _HOOKS}

        response.__dict__.update(
            iter_bytes=iter_bytes, aiter_bytes=aiter_bytes, close=close, aclose=aclose, __getstate__=state
        )
        self._alive: weakref.ref[Any] = weakref.ref(self, runtime.streams.forget)
        runtime.streams[self._alive] = None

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
                runtime.streams.forget(self._alive)
                for hook in _HOOKS:
                    self._response.__dict__.pop(hook, None)
                received = self._received
                received.exhausted, received.watched = exhausted, self._reader is not None
                self._reader = self._response = None
                if self._alive() is not None:
                    finish(received, error, end_ns or time_ns())
                else:  # the garbage collector is ending it, long after it was last read
                    job = partial(finish, received, error or GeneratorExit(), received.last_read_ns)
                    runtime.postpone(job, sum(map(len, received.chunks)), in_finaliser=True)

    def abandon(self) -> None:
        """End it at the moment when it was last read."""
        if self._finish is not None:
            self.end(end_ns=self._received.last_read_ns)

    __del__ = abandon

    def disown(self) -> None:
        self._finish = None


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


def _sieved(chunks: Iterator[bytes], sieve: Sieve) -> Iterator[bytes]:
    yield from filter(None, map(sieve, chain(chunks, (None,))))


class _SievedReader(_AsyncReader):
    def __init__(self, tap: Tap, reader: AsyncGenerator[bytes, None], sieve: Sieve) -> None:
        super().__init__(tap, reader)
        self._sieve = sieve

    async def asend(self, value: None = None) -> bytes:
        try:
            while not (passed := self._sieve(await super().asend())):
                pass
        except StopAsyncIteration:
            if not (passed := self._sieve(None)):
                raise
        return passed

    __anext__ = asend
