"""Cuts a stream's bytes into events, however the network has cut them."""

import json
from typing import Protocol

from spanloom.instrumentation.formats.base import Json, loads
from spanloom.instrumentation.http.eventstream import AwsFrames
from spanloom.instrumentation.http.sse import ServerSentEvents


class Framing(Protocol):
    @property
    def held(self) -> int:
        """The bytes of an event that has not all arrived."""

    @property
    def closed(self) -> bool:
        """Whether the stream has said that it is over."""

    def feed(self, data: bytes) -> list[Json]: ...

    def flush(self) -> list[Json]:
        """The last event, if it lacks only its ending."""


def framing_for(start: bytes, json_lines: bool) -> Framing | None:
    """Told from the first byte that is not blank, since gateways mislabel streams. None for a whole JSON document."""
    if start == b"\0":  # a frame starts with its length, and text with no NUL
        return AwsFrames()
    if start == b"{":
        return JsonLines() if json_lines else None
    return JsonArray() if start == b"[" else ServerSentEvents()


class JsonLines:
    closed = False

    def __init__(self) -> None:
        self._rest = bytearray()

    @property
    def held(self) -> int:
        return len(self._rest)

    def feed(self, data: bytes) -> list[Json]:
        whole, newline, rest = data.rpartition(b"\n")
        if not newline:
            self._rest += data
            return []
        lines, self._rest = (bytes(self._rest) + whole).split(b"\n"), bytearray(rest)
        return [event for event in map(loads, filter(None, lines)) if type(event) is dict]

    def flush(self) -> list[Json]:
        return self.feed(b"\n")


class JsonArray:
    """One array, whose items arrive one by one. Gemini sends this unless it is asked for server-sent events."""

    closed = False

    def __init__(self) -> None:
        self._rest = bytearray()
        self._tried = 0

    @property
    def held(self) -> int:
        return len(self._rest)

    def feed(self, data: bytes) -> list[Json]:
        self._rest += data
        # Only a parse tells where an item ends. Waiting for twice the bytes after each failure keeps the cost linear.
        return self.flush() if b"}" in data and len(self._rest) >= 2 * self._tried else []

    def flush(self) -> list[Json]:
        text, decoder, events, at = self._rest.decode(errors="surrogateescape"), json.JSONDecoder(), [], 0
        while (start := text.find("{", at)) >= 0:
            try:
                event, at = decoder.raw_decode(text, start)
            except (ValueError, RecursionError):
                break
            events.append(event)
        self._rest = bytearray(text[at:].encode(errors="surrogateescape"))
        self._tried = len(self._rest)
        return events
