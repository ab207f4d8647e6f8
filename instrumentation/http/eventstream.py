"""Reads AWS's binary event stream, in which Bedrock wraps a model's events."""

import re
from base64 import b64decode
from struct import Struct

from spanloom.core.frozen import dumps
from spanloom.instrumentation.http.sse import loads

_PRELUDE = Struct(">II4x")  # the length of the frame and of its headers, and a checksum
_CHECKSUM = 4
_ERROR_HEADER = re.compile(rb":(?:exception-type|error-code)\x07\x00(.)", re.DOTALL)


def as_sse(data: bytes) -> tuple[bytes, bytes]:
    """The whole frames as server-sent events, and the bytes that are left."""
    events, at = [], 0
    while len(data) - at >= _PRELUDE.size:
        size, header_size = _PRELUDE.unpack_from(data, at)
        if size < _PRELUDE.size + header_size + _CHECKSUM:
            at = len(data)  # broken; the SDK raises on it
        if at + size > len(data) or at == len(data):
            break
        start = at + _PRELUDE.size
        at += size
        event = _event(data[start : start + header_size], loads(data[start + header_size : at - _CHECKSUM]))
        events.append(b"data: %b\n\n" % event.replace(b"\n", b" "))
    return b"".join(events), data[at:]


def _event(headers: bytes, payload: object) -> bytes:
    fields = payload if isinstance(payload, dict) else {}
    if error := _ERROR_HEADER.search(headers):
        kind = headers[error.end() : error.end() + error[1][0]].decode(errors="replace")
        return dumps({"type": "error", "error": {"type": kind, "message": fields.get("message")}})
    return b64decode(fields["bytes"]) if fields.get("bytes") else b"{}"
