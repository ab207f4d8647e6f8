"""Reads AWS's binary event stream."""

import re
from base64 import b64decode
from struct import Struct

from spanloom.instrumentation.formats.base import Json, loads
from spanloom.instrumentation.formats.fields import as_dict

_PRELUDE = Struct(">II4x")  # the length of the frame and of its headers, and a checksum
_CHECKSUM = 4
_TYPE_HEADER = re.compile(rb":(event-type|exception-type|error-code)\x07\x00(.)", re.DOTALL)


class AwsFrames:
    closed = False

    def __init__(self) -> None:
        self._rest = bytearray()

    @property
    def held(self) -> int:
        return len(self._rest)

    def feed(self, data: bytes) -> list[Json]:
        rest, events, at = self._rest, [], 0
        rest += data
        while len(rest) - at >= _PRELUDE.size:
            size, header_size = _PRELUDE.unpack_from(rest, at)
            if size < _PRELUDE.size + header_size + _CHECKSUM:
                at = len(rest)  # broken; the SDK raises on it
            elif at + size <= len(rest):
                frame = bytes(rest[at + _PRELUDE.size : at + size - _CHECKSUM])
                events.append(_event(frame[:header_size], as_dict(loads(frame[header_size:]))))
                at += size
            else:
                break
        del rest[:at]
        return events

    def flush(self) -> list[Json]:
        return []


def _event(headers: bytes, payload: Json) -> Json:
    header = _TYPE_HEADER.search(headers)
    kind = headers[header.end() : header.end() + header[2][0]].decode(errors="replace") if header else "chunk"
    if header and header[1] != b"event-type":
        return {"type": "error", "error": {"type": kind, "message": payload.get("message")}}
    if kind != "chunk":
        return {kind: payload}
    try:
        return as_dict(loads(b64decode(payload.get("bytes", ""))))
    except (ValueError, TypeError):
        return {}
