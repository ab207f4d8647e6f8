"""The HTTP client of lm15, which DSPy carries within it. It writes to its own sockets."""

from collections.abc import AsyncIterator, Iterator
from typing import Any

from spanloom.instrumentation.formats.base import Headers
from spanloom.instrumentation.http.attempts import Attempt, Sieve
from spanloom.instrumentation.http.reading import Reading
from spanloom.instrumentation.http.tap import Tap
from spanloom.instrumentation.http.watching import watch


class Lm15Seam:
    def __init__(self) -> None:
        self._tap = Tap(self)

    def install(self, transports: Any) -> None:
        watch(transports.StdlibTransport, "stream", self._begin)
        watch(transports.StdlibAsyncTransport, "_do_stream", self._begin)

    def _begin(self, args: Any, kwargs: Any) -> Attempt | None:
        request = args[1] if len(args) > 1 else kwargs["request"]
        target = self._tap.find(request.method, request.url)
        return self._tap.begin(target, _by_name(request.headers), request.body) if target else None

    def head(self, response: Any) -> tuple[int, Headers]:
        return response.status, _by_name(response.headers)

    def content(self, response: Any) -> bytes | None:
        return None

    def watch(self, response: Any, reading: Reading, sieve: Sieve | None) -> None:
        chunks, release = response._chunks, response._release

        def released(is_whole: bool) -> Any:
            reading.end(exhausted=is_whole)
            return release(is_whole)

        response._chunks = (_async_chunks if hasattr(chunks, "__aiter__") else _chunks)(chunks, reading)
        response._release = released


def _by_name(headers: list[tuple[str, str]]) -> Headers:
    return {name.lower(): value for name, value in headers}


def _chunks(chunks: Iterator[bytes], reading: Reading) -> Iterator[bytes]:
    try:
        for chunk in chunks:
            reading.take(chunk)
            yield chunk
    except BaseException as error:
        reading.end(error)
        raise


async def _async_chunks(chunks: AsyncIterator[bytes], reading: Reading) -> AsyncIterator[bytes]:
    try:
        async for chunk in chunks:
            reading.take(chunk)
            yield chunk
    except BaseException as error:
        reading.end(error)
        raise


def install(transports: Any) -> None:
    Lm15Seam().install(transports)
