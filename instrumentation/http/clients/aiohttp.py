"""aiohttp."""

from collections.abc import Awaitable, Callable, Coroutine, Mapping
from functools import partial
from typing import Any

from wrapt import ObjectProxy

from spanloom.core.frozen import dumps
from spanloom.core.guard import contained
from spanloom.core.patching import Function, patch
from spanloom.instrumentation.formats.base import Headers
from spanloom.instrumentation.http.attempts import Attempt, Sieve
from spanloom.instrumentation.http.reading import Reading
from spanloom.instrumentation.http.tap import Tap
from spanloom.instrumentation.http.watching import watched


class AiohttpSeam:
    def __init__(self) -> None:
        self._tap = Tap(self)
        self._send = watched(_send, self._begin)

    def install(self, module: Any) -> None:
        # Above `_request`, which vcrpy and aioresponses replace.
        for name in ("post", "get"):
            patch(
                module.ClientSession, name, partial(self._watching, partial(_in_session, name.upper())), key=AiohttpSeam
            )
        patch(module.ClientSession, "request", partial(self._watching, _request_in_session), key=AiohttpSeam)
        patch(module, "request", partial(self._watching, _request), key=AiohttpSeam)

    def _watching(self, arguments: Callable[..., tuple[Any, Any, Any]], original: Function) -> Function:
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            manager = original(*args, **kwargs)
            with contained:
                session, method, url = arguments(*args, **kwargs)
                if self._tap.may_match(method, str(url)) and hasattr(manager, "_coro"):
                    send = partial(self._send, manager._coro, session or manager._session, method, url, kwargs)
                    manager._coro = _Unsent(manager._coro, send)
            return manager

        return wrapper

    def _begin(self, args: Any, kwargs: Any) -> Attempt | None:
        _, session, method, url, given = args
        try:
            url = session._build_url(url)
        except (ValueError, TypeError, AssertionError):  # the session is about to refuse it
            return None
        if (target := self._tap.find(method, url)) is None:
            return None
        data, json = given.get("data"), given.get("json")
        content = dumps(json) if json is not None else data.items() if type(data) is dict else data
        headers = given.get("headers")
        rereadable = headers if isinstance(headers, Mapping | list | tuple) else None
        return self._tap.begin(target, session._prepare_headers(rereadable), content)

    def head(self, response: Any) -> tuple[int, Headers]:
        return response.status, response.headers

    def content(self, response: Any) -> bytes | None:
        return content if type(content := response._body) is bytes else None

    def watch(self, response: Any, reading: Reading, sieve: Sieve | None) -> None:
        # The parser counts compressed bytes apart only if it decompresses them.
        reading.is_compressed &= getattr(response.content, "total_compressed_bytes", 0) is None
        response.content = _Content(response.content, reading)


def _in_session(method: str, session: Any, /, url: Any, **_: Any) -> tuple[Any, Any, Any]:
    return session, method, url


def _request_in_session(session: Any, /, method: Any, url: Any, **_: Any) -> tuple[Any, Any, Any]:
    return session, method, url


def _request(method: Any, url: Any, **_: Any) -> tuple[Any, Any, Any]:
    return None, method, url


async def _send(unsent: Awaitable[Any], *_: Any) -> Any:
    return await unsent


class _Unsent(Coroutine[Any, Any, Any]):
    """It is wrapped only as it starts, or a task that is cancelled before then would leave it "never awaited"."""

    def __init__(self, coroutine: Any, send: Function) -> None:
        self._coroutine = coroutine
        self._watched: Function | None = send

    def _started(self) -> Any:
        if self._watched is not None:
            self._coroutine, self._watched = self._watched(), None
        return self._coroutine

    def send(self, value: Any) -> Any:
        return self._started().send(value)

    def __await__(self) -> Any:
        return self._started().__await__()

    def throw(self, *error: Any) -> Any:
        self._watched = None
        return self._coroutine.throw(*error)

    def close(self) -> None:
        self._watched = None
        self._coroutine.close()


def _reads(name: str) -> Function:
    async def read(self: "_Content", *args: Any, **kwargs: Any) -> Any:
        return await self._self_read(getattr(self.__wrapped__, name)(*args, **kwargs))

    return read


def _iterates(name: str) -> Function:
    """The reader's own iterator, over the methods of its proxy."""
    return lambda self, *args, **kwargs: getattr(type(self.__wrapped__), name)(self, *args, **kwargs)


class _Content(ObjectProxy):  # type: ignore[type-arg]
    """Stands for a response's `StreamReader`, which has no room for hooks."""

    def __init__(self, reader: Any, reading: Reading) -> None:
        super().__init__(reader)
        self._self_reading = reading

    readany, readline, readuntil = _reads("readany"), _reads("readline"), _reads("readuntil")
    readexactly, readchunk = _reads("readexactly"), _reads("readchunk")
    __aiter__, iter_any = _iterates("__aiter__"), _iterates("iter_any")
    iter_chunked, iter_chunks = _iterates("iter_chunked"), _iterates("iter_chunks")

    async def read(self, n: int = -1) -> Any:
        self._self_reading.received.whole = n < 0
        return await self._self_read(self.__wrapped__.read(n))

    def read_nowait(self, n: int = -1) -> Any:
        return self._self_take(self.__wrapped__.read_nowait(n))

    def set_exception(self, *args: Any, **kwargs: Any) -> Any:
        """This is how a response says that it has been released or closed."""
        self._self_reading.end()
        return self.__wrapped__.set_exception(*args, **kwargs)

    async def _self_read(self, read: Awaitable[Any]) -> Any:
        try:
            return self._self_take(await read)
        except Exception as error:  # a read that is only cancelled may be tried again
            self._self_reading.end(error)
            raise

    def _self_take(self, result: Any) -> Any:
        reading, data = self._self_reading, result[0] if type(result) is tuple else result
        if data:
            reading.take_raw(data)
        if self.__wrapped__.at_eof():
            reading.end(exhausted=True)
        return result


def install(module: Any) -> None:
    AiohttpSeam().install(module)
