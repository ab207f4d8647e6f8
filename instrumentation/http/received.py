"""The bytes of a reply as the application read them, and the body that they add up to."""

from collections import deque
from time import time_ns

from spanloom.core.frozen import dumps
from spanloom.core.guard import contained, lost
from spanloom.instrumentation.formats.base import Assembler, Json, WireFormat, loads
from spanloom.instrumentation.http.framing import Framing, framing_for

MOST_KEPT = 16 * 2**20
"""Bytes of a reply that the application reads piece by piece. Of a longer stream, the start and the end are kept."""
_BATCH = 2**19  # bytes that wait to be parsed
_CHUNK_COST = 80  # bytes, for its object and its time
_LAST_EVENTS = 8  # they hold the finish reason and the usage


class Received:
    """Chunks are only kept and timed as they pass. They are parsed later, and together."""

    exhausted = False
    whole = False
    """True if the application reads it all at once, so that keeping it costs nothing more."""
    unread = False
    """True if some of it was too large, still compressed, or read beneath the tap."""
    size = 0
    first_chunk_ns = first_token_ns = 0
    _room = _BATCH
    _kept = 0
    _framing: Framing | None = None
    _assembler: Assembler | None = None  # made at the first event
    _last_events: deque[Json] | None = None

    def __init__(self, wire: WireFormat, streamed: bool, is_media: bool = False) -> None:
        """Unless `streamed`, the body is one document that the application reads in its own time."""
        self.chunks: list[bytes] = []
        self._times: list[int] = []
        self.last_ns = time_ns()
        """When the last chunk that has been parsed came."""
        self._json_lines = wire.json_lines
        self._kind = wire.assembler if streamed and not is_media else None
        self._document: list[bytes] | None = None if is_media else []

    def add(self, chunk: bytes) -> None:
        self._times.append(time_ns())
        self.chunks.append(chunk)
        self._room -= len(chunk) + _CHUNK_COST
        if self._room < 0:
            self._room = _BATCH
            self._digest(goes_on=True)

    @property
    def last_read_ns(self) -> int:
        return max([self.last_ns, *self._times[-1:]])

    @property
    def began(self) -> bool:
        """Whether any event came."""
        return self._assembler is not None

    @property
    def ended(self) -> bool:
        """Whether the server has sent all that it will."""
        return self.exhausted or (self._framing is not None and self._framing.closed)

    def whole_body(self) -> Json | None:
        """Of a stream that is still open, if its reply has all arrived."""
        self._digest()
        return self._assembler.body() if self._assembler is not None and self._assembler.complete else None

    def outcome(self) -> tuple[bytes | Json | None, bool]:
        """The body, and whether it is complete."""
        self._digest()
        if self._kind is None:
            if self._document is None:
                return None if self.unread else {}, self.exhausted
            document = b"".join(self._document)
            complete = self.exhausted or loads(document) is not None
            return document if complete and not self.unread else None, complete
        if self._framing is not None:
            self._assemble(self._framing.flush(), self.last_ns)
        assembler = self._assembler or self._kind()
        if self._last_events:
            assembler.feed(self._last_events)
            self._last_events.clear()
        # Some servers give no finish reason.
        said_done = self._framing is not None and self._framing.closed and self.began
        complete = assembler.complete or said_done or (self.unread and self.exhausted)
        return assembler.body() if self.began or not self.unread else None, complete

    def _digest(self, goes_on: bool = False) -> None:
        """Parse the chunks so far, and let go of them. Another thread may be adding more."""
        chunks, at = self.chunks[:], 0
        if not chunks:
            return
        times = self._times[: len(chunks)]
        del self.chunks[: len(chunks)], self._times[: len(chunks)]
        self.last_ns = times[-1]
        with contained:
            # Up to the first token, it matters when each one came.
            while at < len(chunks) and self._kind and not self.first_token_ns:
                self._feed(chunks[at], times[at], goes_on)
                at += 1
            if at < len(chunks):
                self._feed(b"".join(chunks[at:]), times[-1], goes_on)

    def _feed(self, data: bytes, at_ns: int, goes_on: bool) -> None:
        self.size += len(data)
        if self._kind is not None and self._framing is None and (start := data.lstrip()[:1]):
            self._framing = framing_for(start, self._json_lines)
            if self._framing is None:
                self._kind = None
        if self._framing is not None:
            events = self._framing.feed(data)
            self._assemble(events, at_ns)
            self._kept += len(dumps(events)) if goes_on else 0
            if self._kept > MOST_KEPT and self._last_events is None:
                self._last_events = deque(maxlen=_LAST_EVENTS)
                self._cut()
            if self._framing.held > MOST_KEPT:
                self._framing = type(self._framing)()
                self._cut()
        elif self._kind is None and self._document is not None:
            self._document.append(data)
            if self.size > MOST_KEPT and not self.whole:
                self._document = None
                self._cut()

    def _assemble(self, events: list[Json], at_ns: int) -> None:
        if self._last_events is not None:
            self._last_events += events
        elif events and self._kind is not None:
            if self._assembler is None:
                self._assembler, self.first_chunk_ns = self._kind(), at_ns
            self._assembler.feed(events)
            if not self.first_token_ns and self._assembler.has_output:
                self.first_token_ns = at_ns

    def _cut(self) -> None:
        if not self.unread:
            self.unread = True
            lost("model reply", "too large")
