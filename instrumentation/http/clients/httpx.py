"""httpx, and its fork httpx2."""

from collections.abc import AsyncGenerator, Callable, Iterator
from itertools import chain
from typing import Any

from spanloom.instrumentation.formats.base import Headers, Json
from spanloom.instrumentation.http.attempts import Attempt, Sieve
from spanloom.instrumentation.http.bodies import form_file
from spanloom.instrumentation.http.reading import Reading
from spanloom.instrumentation.http.tap import Tap
from spanloom.instrumentation.http.watching import watch

_HOOKS = ("iter_bytes", "aiter_bytes", "iter_raw", "aiter_raw", "read", "aread", "close", "aclose", "__getstate__")
_Take = Callable[[bytes], None]


class HttpxSeam:
    def __init__(self) -> None:
        self._tap = Tap(self)

    def install(self, module: Any) -> None:
        # Just beneath `send`, since the openai SDK reads replies in another way once anybody has wrapped that.
        for client in (module.Client, module.AsyncClient):
            watch(client, "_send_handling_auth", self._begin)

    def _begin(self, args: Any, kwargs: Any) -> Attempt | None:
        request = args[1]
        url = request.url._uri_reference
        if not self._tap.may_match(request.method, url.path) or (target := self._tap.find(request.method, url)) is None:
            return None
        if (content := request.__dict__.get("_content")) is None:
            content = _form(request.stream) if hasattr(request.stream, "fields") else request.stream
        return self._tap.begin(target, request.headers, content)

    def head(self, response: Any) -> tuple[int, Headers]:
        return response.status_code, response.headers

    def content(self, response: Any) -> bytes | None:
        return response.__dict__.get("_content")  # type: ignore[no-any-return]

    def watch(self, response: Any, reading: Reading, sieve: Sieve | None) -> None:
        hooks = _Hooks(response, reading, sieve)
        response.__dict__.update({name: getattr(hooks, name) for name in _HOOKS[:-1]}, __getstate__=hooks.state)


def _form(stream: Any) -> Json:
    return {field.name: _file(field) if hasattr(field, "file") else field.value for field in stream.fields}


def _file(field: Any) -> Json:
    size = field.get_length()
    return form_file(field.headers.get("Content-Type"), size and size - len(field.render_headers()))


class _Hooks:
    """Stands on one response, above its decompression and beneath every SDK's helper, until the body ends."""

    def __init__(self, response: Any, reading: Reading, sieve: Sieve | None) -> None:
        self._response, self.reading, self._sieve = response, reading, sieve
        self._kind: Any = type(response)
        self._reader: Any = None

    def iter_bytes(self, *args: Any, **kwargs: Any) -> Iterator[bytes]:
        return _sieved(
            self._watched(self._kind.iter_bytes(self._response, *args, **kwargs), self.reading.take), self._sieve
        )

    def aiter_bytes(self, *args: Any, **kwargs: Any) -> AsyncGenerator[bytes, None]:
        return self._async(self._kind.aiter_bytes(self._response, *args, **kwargs), self.reading.take, self._sieve)

    def iter_raw(self, *args: Any, **kwargs: Any) -> Any:
        reader = self._kind.iter_raw(self._response, *args, **kwargs)
        return reader if self._is_reading else _sieved(self._watched(reader, self.reading.take_raw), self._raw_sieve)

    def aiter_raw(self, *args: Any, **kwargs: Any) -> Any:
        reader = self._kind.aiter_raw(self._response, *args, **kwargs)
        return reader if self._is_reading else self._async(reader, self.reading.take_raw, self._raw_sieve)

    def read(self) -> Any:
        self.reading.received.whole = True
        return self._kind.read(self._response)

    def aread(self) -> Any:
        self.reading.received.whole = True
        return self._kind.aread(self._response)

    def close(self) -> Any:
        self._closing()
        return self._kind.close(self._response)

    def aclose(self) -> Any:
        self._closing()
        return self._kind.aclose(self._response)

    def state(self) -> Any:
        """A copy or a pickle of the response has no hooks."""
        return {name: value for name, value in self._kind.__getstate__(self._response).items() if name not in _HOOKS}

    def end(self, error: BaseException | None = None, exhausted: bool = False) -> None:
        self._reader = None
        for name in _HOOKS:
            self._response.__dict__.pop(name, None)
        self.reading.end(error, exhausted)

    @property
    def _is_reading(self) -> bool:
        """Whether the caller is the client itself, from inside a read that is watched."""
        return getattr(self._reader, "gi_running", False) or getattr(self._reader, "ag_running", False)

    @property
    def _raw_sieve(self) -> Sieve | None:
        return None if self.reading.is_compressed else self._sieve

    def _async(self, reader: Any, take: _Take, sieve: Sieve | None) -> AsyncGenerator[bytes, None]:
        self._reader = reader
        return _AsyncReader(self, reader, take) if sieve is None else _SievedReader(self, reader, take, sieve)

    def _watched(self, reader: Iterator[bytes], take: _Take) -> Iterator[bytes]:
        self._reader = reader
        try:
            for chunk in reader:
                take(chunk)
                yield chunk
        except BaseException as error:
            self.end(error)
            raise
        self.end(exhausted=True)

    def _closing(self) -> None:
        # The client closes a response from inside the read that ends or fails; that read says which it was.
        if not self._is_reading:
            self.end()


class _AsyncReader(AsyncGenerator[bytes, None]):
    """Not an async generator itself: the event loop would try to close it and the one inside at the same time."""

    def __init__(self, hooks: _Hooks, reader: AsyncGenerator[bytes, None], take: _Take) -> None:
        self._hooks, self._reader, self._take = hooks, reader, take

    async def asend(self, value: None = None) -> bytes:
        try:
            chunk = await self._reader.__anext__()
        except StopAsyncIteration:
            self._hooks.end(exhausted=True)
            raise
        except BaseException as error:
            self._hooks.end(error)
            raise
        self._take(chunk)
        return chunk

    __anext__ = asend

    def athrow(self, *error: Any) -> Any:
        self._hooks.end()
        return self._reader.athrow(*error)

    def aclose(self) -> Any:
        self._hooks.end()
        return self._reader.aclose()


def _sieved(chunks: Iterator[bytes], sieve: Sieve | None) -> Iterator[bytes]:
    return chunks if sieve is None else (passed for passed in map(sieve, chain(chunks, (None,))) if passed)


class _SievedReader(_AsyncReader):
    def __init__(self, hooks: _Hooks, reader: AsyncGenerator[bytes, None], take: _Take, sieve: Sieve) -> None:
        super().__init__(hooks, reader, take)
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


def install(module: Any) -> None:
    HttpxSeam().install(module)
