"""A stream's events as each API sends them: the media type, and the bytes."""

import struct
from base64 import b64encode
from collections.abc import Callable, Iterable
from zlib import crc32

from spanloom.core.frozen import dumps
from spanloom.workbench.datasets.cases import Json

Framing = Callable[[Iterable[Json], str], tuple[str, bytes]]
"""It is given the request's URL too."""


def sse(events: Iterable[Json], url: str) -> tuple[str, bytes]:
    def frame(event: Json) -> bytes:
        name = f"event: {event['type']}\n".encode() if "type" in event else b""
        return name + b"data: %s\n\n" % dumps(event)

    return "text/event-stream", b"".join(map(frame, events))


def sse_until_done(events: Iterable[Json], url: str) -> tuple[str, bytes]:
    media_type, data = sse(events, url)
    return media_type, data + b"data: [DONE]\n\n"


def sse_or_array(events: Iterable[Json], url: str) -> tuple[str, bytes]:
    return sse(events, url) if "alt=sse" in url else ("application/json", dumps(list(events)))


def sse_with_status(events: Iterable[Json], url: str) -> tuple[str, bytes]:
    frames = (b"id:%d\nevent:result\n:HTTP_STATUS/200\ndata:%s\n\n" % (n, dumps(it)) for n, it in enumerate(events, 1))
    return "text/event-stream", b"".join(frames)


def json_lines(events: Iterable[Json], url: str) -> tuple[str, bytes]:
    return "application/x-ndjson", b"".join(dumps(event) + b"\n" for event in events)


def aws_events(events: Iterable[Json], url: str) -> tuple[str, bytes]:
    """Each event is an object with one key, which is its type."""

    def frame(kind: str, payload: Json) -> bytes:
        named = {":event-type": kind, ":content-type": "application/json", ":message-type": "event"}
        headers = b"".join(
            bytes([len(name)]) + name.encode() + struct.pack(">BH", 7, len(value)) + value.encode()
            for name, value in named.items()
        )
        lengths = struct.pack(">II", 16 + len(headers) + len(body := dumps(payload)), len(headers))
        start = lengths + struct.pack(">I", crc32(lengths)) + headers + body
        return start + struct.pack(">I", crc32(start))

    return "application/vnd.amazon.eventstream", b"".join(frame(*item) for event in events for item in event.items())


def aws_chunks(events: Iterable[Json], url: str) -> tuple[str, bytes]:
    return aws_events(({"chunk": {"bytes": b64encode(dumps(event)).decode()}} for event in events), url)
