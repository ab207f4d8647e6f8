"""The one stream tap. It watches the bytes that the application reads from a response, beneath every SDK helper.

The application keeps the SDK's own objects. The tap holds a span but no context, and finishes exactly once: at the
stream's end, on an error, when the response is closed or collected, or when the process exits.
"""

from __future__ import annotations

import os
import weakref
from collections.abc import AsyncGenerator, Callable, Iterator
from itertools import islice
from time import time_ns
from typing import TYPE_CHECKING, Any

from spanloom.core.guard import contained
from spanloom.core.recorder import Sweep, sweepers
from spanloom.instrumentation import sse
from spanloom.instrumentation.driver import Call

if TYPE_CHECKING:
    from spanloom.instrumentation.exchange import Assembler

_BATCH = 1024  # chunks that are parsed together, once the first token has come
_HOOKS = ("iter_bytes", "aiter_bytes", "close", "aclose")
_open: weakref.WeakSet[Tap] = weakref.WeakSet()


class Tap:
    def __init__(self, response: Any, call: Call, assembler: Assembler | None, finish: Callable[..., None]) -> None:
        """Without an assembler, the body is one JSON document that the application reads in its own time."""
        self._finish: Callable[..., None] | None = finish
        self._response = response
        self._call = call
        self._assembler = assembler
        self._chunks: list[bytes] = []
        self._due = 1 if assembler else 2**62  # the number of chunks at which to parse
        self._reader: Any = None
        self._seen_events = False
        self._last_ns = time_ns()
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

        vars(response).update(zip(_HOOKS, (iter_bytes, aiter_bytes, close, aclose), strict=True))
        _open.add(self)

    def _read(self, reader: Iterator[bytes]) -> Iterator[bytes]:
        self._reader = reader
        chunks = self._chunks
        keep = chunks.append
        try:
            while True:
                room = max(self._due - len(chunks) - 1, 0)
                for chunk in islice(reader, room):  # the least work for each chunk
                    keep(chunk)
                    yield chunk
                if (chunk := next(reader, None)) is None:
                    break
                keep(chunk)
                self._parse()
                yield chunk
        except BaseException as error:
            self.end(error)
            raise
        self.end(exhausted=True)

    def _closing(self) -> None:
        # The HTTP client closes a response from inside the read that ends or fails; that read says which it was.
        if not (getattr(self._reader, "gi_running", False) or getattr(self._reader, "ag_running", False)):
            self.end(
                exhausted=self._reader is None and self._response.is_stream_consumed and not self._response.is_closed
            )

    def _parse(self, final: bool = False) -> None:
        assembler, op = self._assembler, self._call.op
        if assembler is None or (self._finish is None and not final):
            self._chunks.clear()
            return
        self._due = 2**62  # stays so after a fault
        with contained:
            self._last_ns = time_ns()
            elapsed = (self._last_ns - self._call.start_ns) / 1e9
            data = b"".join(self._chunks)
            if b"\r" in data:
                data = data.replace(b"\r\n", b"\n")
            whole, _, rest = (data, b"", b"") if final else data.rpartition(b"\n\n")
            self._chunks[:] = [rest] if rest else ()
            if found := sse.events(whole):
                if not self._seen_events:
                    self._seen_events, op.time_to_first_chunk = True, elapsed
                assembler.feed(found)
                if op.time_to_first_token is None and assembler.has_output:
                    op.time_to_first_token = elapsed
            # An event that is still arriving is looked at again only when it has grown by a share of its size.
            self._due = _BATCH if assembler.has_output else len(self._chunks) + 1 + len(rest) // 2**16

    def end(self, error: BaseException | None = None, exhausted: bool = False, end_ns: int = 0) -> None:
        finish, self._finish = self._finish, None
        if finish is None:
            return
        end_ns = end_ns or time_ns()
        body: Any = None
        with contained:
            _open.discard(self)
            for hook in _HOOKS:
                vars(self._response).pop(hook, None)
            assembler, op = self._assembler, self._call.op
            data = b"" if self._seen_events else b"".join(self._chunks)
            if assembler is None or data.lstrip()[:1] == b"{":
                body, complete = data, exhausted or sse.loads(data) is not None
            else:
                self._parse(final=True)
                body, complete = assembler.body(), assembler.complete
            if complete:
                error = None  # the reply had all arrived; what came after is not the call's
            elif error is None and not exhausted:
                op.status = "cancelled"
            elif error is None and self._seen_events:
                op.status, op.error_type = "failed", "incomplete_stream"
            if not complete and isinstance(body, bytes):
                body = None
        self._chunks.clear()
        self._reader = self._response = None
        finish(body, error, end_ns)

    def __del__(self) -> None:
        self.end(end_ns=self._last_ns)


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
        tap._chunks.append(chunk)
        if len(tap._chunks) >= tap._due:
            tap._parse()
        return chunk

    __anext__ = asend

    def athrow(self, *error: Any) -> Any:  # type: ignore[override]
        self._tap.end()
        return self._reader.athrow(*error)

    def aclose(self) -> Any:
        self._tap.end()
        return self._reader.aclose()


def _end_open_streams(level: Sweep) -> None:
    for tap in list(_open) if level is Sweep.EXIT else ():
        tap.end(end_ns=tap._last_ns)


def _disown() -> None:
    """A stream that was open at a fork is the parent's to report."""
    for tap in list(_open):
        tap._finish = None
    _open.clear()


sweepers.insert(0, _end_open_streams)  # before the tasks that they belong to
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_disown)
