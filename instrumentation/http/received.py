"""The bytes of a reply as the application read them, and the body that they add up to."""

from time import time_ns

from spanloom.core.guard import contained
from spanloom.instrumentation.driver import Call
from spanloom.instrumentation.formats.base import Assembler, Json, WireFormat, loads
from spanloom.instrumentation.http.framing import Framing, framing_for


class Received:
    """Chunks are only kept and timed as they pass. They are parsed later, and together."""

    exhausted = False
    watched = True  # False if the application read the raw bytes, beneath the tap
    size = 0
    _framing: Framing | None = None
    _assembler: Assembler | None = None  # made at the first event

    def __init__(self, call: Call, wire: WireFormat, streamed: bool) -> None:
        """Unless `streamed`, the body is one document that the application reads in its own time."""
        self.chunks: list[bytes] = []
        self.times: list[int] = []
        self.last_ns = time_ns()
        """When the last chunk that has been parsed came."""
        self._call = call
        self._wire = wire
        self._kind = wire.assembler if streamed else None
        self._document: list[bytes] = []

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
        body: bytes | Json | None
        closed = self._framing is not None and self._framing.closed
        if self._kind is None:
            document = b"".join(self._document)
            complete = self.exhausted or loads(document) is not None
            body = document if complete else None
        else:
            if self._framing is not None:
                self._assemble(self._framing.flush(), self.last_ns)
                closed = self._framing.closed
            assembler = self._assembler or self._kind()
            body, complete = assembler.body(), assembler.complete
            complete |= closed and self._assembler is not None  # some servers give no finish reason
        if complete:
            return body, None, self.last_ns  # the reply had all arrived; what came after is not the call's
        if error is None and not (self.exhausted or closed):
            op.status = "cancelled"
        elif error is None:
            op.status, op.error_type = "failed", "incomplete_stream" if self._assembler else "invalid_response"
        return body, error, end_ns

    def _feed(self, data: bytes, at_ns: int) -> None:
        self.size += len(data)
        if self._kind is not None and self._framing is None and (start := data.lstrip()[:1]):
            self._framing = framing_for(start, self._wire.json_lines)
            if self._framing is None:
                self._kind = None
        if self._framing is not None:
            self._assemble(self._framing.feed(data), at_ns)
        elif self._kind is None:
            self._document.append(data)

    def _assemble(self, events: list[Json], at_ns: int) -> None:
        if events and self._kind is not None:
            op, elapsed = self._call.op, (at_ns - self._call.start_ns) / 1e9
            if self._assembler is None:
                self._assembler, op.time_to_first_chunk = self._kind(), elapsed
            self._assembler.feed(events)
            if op.time_to_first_token is None and self._assembler.has_output:
                op.time_to_first_token = elapsed
