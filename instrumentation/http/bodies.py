"""Reads a request's body from what an HTTP client holds, and never from a stream."""

import re
from typing import Any

from spanloom.core.guard import lost
from spanloom.instrumentation.formats.base import Headers, Json, loads

LARGEST = 64 * 2**20
"""Bytes of JSON. No provider takes as much, apart from inline media."""
_BOUNDARY = re.compile(r'multipart/form-data;.*?boundary="?([^";]+)', re.IGNORECASE)
_NAME = re.compile(rb'; ?name="([^"]*)"')
_MIME_TYPE = re.compile(rb"\r\ncontent-type: *([\w./+-]+)", re.IGNORECASE)
_MOST_PARTS = 256


def read_body(content: Any, headers: Headers) -> Json | None:
    """From bytes or text, a form that is already read, or None for no body. None if it cannot be read."""
    if type(content) is dict:
        return content
    if not isinstance(content, bytes | bytearray | str):
        return {} if content is None else None
    if content[:2] == b"--" and (boundary := _BOUNDARY.match(headers.get("content-type") or "")):
        return _form(bytes(content), boundary[1].encode())  # type: ignore[arg-type]
    if len(content) > LARGEST:
        lost("model request", "too large")
        return None
    body = loads(content) if content else {}  # type: ignore[arg-type]
    return body if type(body) is dict else None


def form_file(mime_type: str | None, size: int | None) -> Json:
    return {"mime_type": mime_type, "size": size}


def _form(data: bytes, boundary: bytes) -> Json:
    """It goes by offsets, since the standard library's parser would copy each file several times."""
    fields: Json = {}
    mark, start = b"\r\n--" + boundary, 0
    for _ in range(_MOST_PARTS):
        if (end := data.find(mark, start + 2)) < 0 or (blank := data.find(b"\r\n\r\n", start, end)) < 0:
            break
        head, value = data[start:blank], slice(blank + 4, end)
        if name := _NAME.search(head):
            mime_type = _MIME_TYPE.search(head)
            fields[name[1].decode(errors="replace")] = (
                form_file(mime_type[1].decode() if mime_type else None, end - value.start)
                if b"filename" in head
                else data[value].decode(errors="replace")
            )
        start = end
    return fields
