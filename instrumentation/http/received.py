"""The bytes of a reply as the application read them, and the body that they add up to."""

from collections.abc import Iterable
from time import time_ns
from typing import Any, Protocol

from spanloom.core.guard import contained
from spanloom.instrumentation.driver import Call
from spanloom.instrumentation.http import eventstream, sse

Json = dict[str, Any]


class Assembler(Protocol):
    """Builds, from a stream's events, the body that the same call would have had unstreamed."""

    @property
    def has_output(self) -> bool: ...

    @property
    def complete(self) -> bool: ...

    def feed(self, events: Iterable[Json]) -> None: ...

    def body(self) -> Json: ...


class Received:
    """Chunks are only kept and timed as they pass. They are parsed later, and together."""

    exhausted = False
    watched = True  # False if the application read the raw bytes, beneath the tap
    _framed: bool | None = None  # whether it is an AWS event stream; None before the first byte
    _frames = b""  # the start of a frame that has not all arrived
    _done = False

    def __init__(self, call: Call, assembler: type[Assembler] | None) -> None:
        """Without an assembler, the body is one JSON document that the application reads in its own time."""
        self.chunks: list[bytes] = []
        self.times: list[int] = []
        self.last_ns = time_ns()
        """When the last chunk that has been parsed came."""
        self._call = call
        self._kind = assembler
        self._assembler: Assembler | None = None  # made at the first event
        self._rest: list[bytes] = []  # of an event that has not all arrived

    @property
    def last_read_ns(self) -> int:
        return max([self.last_ns, *self.times[-1:]])

    def digest(self) -> None:
        """Parse the chunks so far, and let go of them. Another thread may be adding more."""
        chunks, at = self.chunks[:], 0
        if not chunks:
            return
        times = self.times[: len(chunks)]
        del self.chunks[: len(chunks)], self.times[: len(chunks)]
        self.last_ns = times[-1]
        with contained:
            # Up to the first token, it matters when each one came.
            while at < len(chunks) and self._kind and self._call.op.time_to_first_token is None:
                self._feed(chunks[at], times[at])
                at += 1
            if at < len(chunks):
                self._feed(b"".join(chunks[at:]), times[-1])

    def whole_body(self) -> Json | None:
        self.digest()
        return self._assembler.body() if self._assembler is not None and self._assembler.complete else None

    def outcome(
        self, error: BaseException | None, end_ns: int
    ) -> tuple[bytes | Json | None, BaseException | None, int]:
        """The body, the error if it is the call's, and the end. Sets the status of a reply that stopped short."""
        op = self._call.op
        if self.exhausted and not self.watched:
            return None, None, end_ns
        self.digest()
        rest = b"".join(self._rest)
        body: bytes | Json | None
        if self._kind is None or (self._assembler is None and rest.lstrip()[:1] == b"{"):
            complete = self.exhausted or sse.loads(rest) is not None
            body = rest if complete else None
        else:
            if rest:
                self._take_events(b"\n\n", self.last_ns)
            assembler = self._assembler or self._kind()
            body, complete = assembler.body(), assembler.complete
            complete |= self._done and self._assembler is not None  # some servers give no finish reason
        if complete:
            return body, None, self.last_ns  # the reply had all arrived; what came after is not the call's
        if error is None and not (self.exhausted or self._done):
            op.status = "cancelled"
        elif error is None:
            op.status, op.error_type = "failed", "incomplete_stream" if self._assembler else "invalid_response"
        return body, error, end_ns

    def _feed(self, data: bytes, at_ns: int) -> None:
        if self._kind is None:
            self._rest.append(data)
            return
        if self._framed is None and data:
            self._framed = data[0] == 0  # a frame starts with its length, and text with no NUL
        if self._framed:
            data, self._frames = eventstream.as_sse(self._frames + data)
        self._take_events(data, at_ns)

    def _take_events(self, data: bytes, at_ns: int) -> None:
        assert self._kind is not None
        self._rest.append(data)
        # Joining only where an event can end keeps the cost linear, whatever the server sends.
        if not (b"\n\n" in data or b"\n\r" in data or data.startswith((b"\n", b"\r\n"))):
            return
        block = b"".join(self._rest)
        if b"\r" in block:
            block = block.replace(b"\r\n", b"\n")
        whole, _, rest = (block, b"", b"") if block.endswith(b"\n\n") else block.rpartition(b"\n\n")
        self._rest = [rest] if rest else []
        self._done |= whole[-24:].rstrip().endswith((b"data: [DONE]", b"data:[DONE]"))
        if events := sse.events(whole):
            op, elapsed = self._call.op, (at_ns - self._call.start_ns) / 1e9
            if self._assembler is None:
                self._assembler, op.time_to_first_chunk = self._kind(), elapsed
            self._assembler.feed(events)
            if op.time_to_first_token is None and self._assembler.has_output:
                op.time_to_first_token = elapsed
