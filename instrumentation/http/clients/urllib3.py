"""The responses of requests and botocore, which both read from urllib3's."""

from collections.abc import Iterator
from typing import Any

from wrapt import ObjectProxy

from spanloom.instrumentation.formats.base import Headers
from spanloom.instrumentation.http.attempts import Sieve
from spanloom.instrumentation.http.reading import Reading
from spanloom.instrumentation.http.tap import Tap


class Urllib3Seam:
    def __init__(self) -> None:
        self.tap = Tap(self)

    def head(self, response: Any) -> tuple[int, Headers]:
        return response.status_code, response.headers

    def content(self, response: Any) -> bytes | None:
        return content if type(content := response._content) is bytes else None

    def watch(self, response: Any, reading: Reading, sieve: Sieve | None) -> None:
        kind = _Streamed if hasattr(response.raw, "stream") else _Raw  # an adapter may give a plain file
        response.raw = kind(response.raw, reading)


class _Raw(ObjectProxy):  # type: ignore[type-arg]
    """A proxy, since hooks on the object itself would form a cycle, and keep a dropped response's socket open."""

    def __init__(self, raw: Any, reading: Reading) -> None:
        super().__init__(raw)
        self._self_reading = reading

    def read(self, amt: int | None = None, *args: Any, **kwargs: Any) -> Any:
        self._self_reading.received.whole = amt is None or amt < 0
        return self._self_read(self.__wrapped__.read, amt, *args, **kwargs)

    def read1(self, amt: int | None = None, *args: Any, **kwargs: Any) -> Any:
        return self._self_read(self.__wrapped__.read1, amt, *args, **kwargs)

    def readline(self, size: int | None = -1) -> Any:
        return self._self_read(self.__wrapped__.readline, size)

    def readlines(self, *hint: Any) -> Any:
        lines = self.__wrapped__.readlines(*hint)
        self._self_read(lambda _: b"".join(lines), -1)
        return lines

    def __next__(self) -> Any:
        return next(iter(self.readline, b""))

    def readinto(self, buffer: Any) -> int:
        data = self.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def __enter__(self) -> Any:
        self.__wrapped__.__enter__()
        return self

    def __exit__(self, *error: Any) -> Any:
        self._self_ended()
        return self.__wrapped__.__exit__(*error)

    def __iter__(self) -> Iterator[bytes]:
        return self._self_watched(iter(self.__wrapped__), True)

    def close(self) -> Any:
        self._self_ended()
        return self.__wrapped__.close()

    def _self_ended(self) -> None:
        reading = self._self_reading
        # urllib3 closes itself at the body's end, also where that was read by a method that is not watched here.
        read_beneath = bool(getattr(self.__wrapped__, "closed", False))
        reading.received.unread |= read_beneath and not (reading.received.size or reading.received.chunks)
        reading.end(exhausted=read_beneath)

    def _self_read(self, read: Any, amt: int | None, *args: Any, **kwargs: Any) -> Any:
        try:
            data = read(amt, *args, **kwargs)
        except BaseException as error:
            self._self_reading.end(error)
            raise
        reading = self._self_reading
        is_last = reading.received.whole or (amt and not data)
        self._self_take(data, args[0] if args else kwargs.get("decode_content"))
        if is_last or (getattr(self.__wrapped__, "length_remaining", None) == 0 and not reading.is_compressed):
            reading.end(exhausted=True)
        return data

    def _self_watched(self, chunks: Iterator[bytes], decoded: bool | None) -> Iterator[bytes]:
        try:
            for chunk in chunks:
                self._self_take(chunk, decoded)
                yield chunk
        except GeneratorExit:
            getattr(chunks, "close", bool)()
            if getattr(self.__wrapped__, "closed", True):  # otherwise the rest may yet be read
                self._self_reading.end()
            raise
        except BaseException as error:
            self._self_reading.end(error)
            raise
        self._self_reading.end(exhausted=True)

    def _self_take(self, data: bytes, decoded: bool | None) -> None:
        reading = self._self_reading
        if reading.is_compressed and not (getattr(self, "decode_content", False) if decoded is None else decoded):
            reading.take_raw(data)
        elif data:
            reading.take(data)


class _Streamed(_Raw):
    def stream(self, *args: Any, **kwargs: Any) -> Iterator[bytes]:
        decoded = args[1] if len(args) > 1 else kwargs.get("decode_content")
        return self._self_watched(self.__wrapped__.stream(*args, **kwargs), decoded)

    def read_chunked(self, amt: int | None = None, decode_content: bool | None = None) -> Iterator[bytes]:
        return self._self_watched(self.__wrapped__.read_chunked(amt, decode_content), bool(decode_content))
