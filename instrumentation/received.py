"""The bytes of a reply as the application read them, and the body that they add up to."""

from collections.abc import Iterable
from time import time_ns
from typing import Any, Protocol

from spanloom.core.guard import contained
from spanloom.instrumentation import sse
from spanloom.instrumentation.driver import Call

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

    def __init__(self, call: Call, assembler: type[Assembler] | None) -> None:
        """Without an assembler, the body is one JSON document that the application reads in its own time."""
        self.chunks: list[bytes] = []
        self.times: list[int] = []
        self.exhausted = False
        self.last_ns = time_ns()
        """When the last chunk that has been parsed came."""
        self._call = call
        self._kind = assembler
        self._assembler: Assembler | None = None  # made at the first event
        self._rest: list[bytes] = []  # of an event that has not all arrived

    def digest(self) -> None:
        """Parse the chunks so far, and let go of them."""
        chunks, at = self.chunks, 0
        self.last_ns = self.times[-1] if self.times else self.last_ns
        with contained:
            # Up to the first token, it matters when each one came.
            while at < len(chunks) and self._kind and self._call.op.time_to_first_token is None:
                self._feed(chunks[at], self.times[at])
                at += 1
            if at < len(chunks):
                self._feed(b"".join(chunks[at:]), self.times[-1])
        chunks.clear()
        del self.times[:]

    def whole_body(self) -> Json | None:
        self.digest()
        return self._assembler.body() if self._assembler is not None and self._assembler.complete else None

    def outcome(
        self, error: BaseException | None, end_ns: int
    ) -> tuple[bytes | Json | None, BaseException | None, int]:
        """The body, the error if it is the call's, and the end. Sets the status of a reply that stopped short."""
        op = self._call.op
        self.digest()
        rest = b"".join(self._rest)
        body: bytes | Json | None
        if self._kind is None or (self._assembler is None and rest.lstrip()[:1] == b"{"):
            complete = self.exhausted or sse.loads(rest) is not None
            body = rest if complete else None
        else:
            if rest:
                self._feed(b"\n\n", self.last_ns)
            assembler = self._assembler or self._kind()
            body, complete = assembler.body(), assembler.complete
        if complete:
            return body, None, self.last_ns  # the reply had all arrived; what came after is not the call's
        if error is None and not self.exhausted:
            op.status = "cancelled"
        elif error is None and self._assembler is not None:
            op.status, op.error_type = "failed", "incomplete_stream"
        return body, error, end_ns

    def _feed(self, data: bytes, at_ns: int) -> None:
        self._rest.append(data)
        if self._kind is None or b"\n" not in data:
            return
        block = b"".join(self._rest)
        if b"\r" in block:
            block = block.replace(b"\r\n", b"\n")
        whole, _, rest = (block, b"", b"") if block.endswith(b"\n\n") else block.rpartition(b"\n\n")
        self._rest = [rest] if rest else []
        if events := sse.events(whole):
            op, elapsed = self._call.op, (at_ns - self._call.start_ns) / 1e9
            if self._assembler is None:
                self._assembler, op.time_to_first_chunk = self._kind(), elapsed
            self._assembler.feed(events)
            if op.time_to_first_token is None and self._assembler.has_output:
                op.time_to_first_token = elapsed
