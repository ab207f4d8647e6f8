"""Cuts a span's content into the pieces that other spans repeat, and joins them again, byte for byte.

A JSON list of objects, such as a history, is cut into its items. A long text is taken out of its item, so that a reply
or a tool's result is the same piece alone and in every later request. Any other value is one piece: its JSON.
"""

import re
import zlib
from collections.abc import Iterable, Iterator
from typing import Any

import orjson

from spanloom.core.frozen import dumps, utf8
from spanloom.workbench.store.words import words_in

_OPENING = re.compile(rb'\[(\{"\w{1,40}":)')
_TEXT = re.compile(rb'("(?:content|response)": ?)("[^"\\]*+(?:\\.[^"\\]*+)*+")')
_LONG_TEXT = 32  # bytes
_HOLE = b"\0"  # where an item's text was; JSON never has this byte
_LABEL = b"\1"
# Part of the format: every piece is compressed as if it followed this.
_PRIMER = (
    b' the order please would like you your and with that for have this can to is of "name\\": \\"id\\": true, false, '
    b'{"type":"function","name":"","description":"","parameters":{"type":"object","properties":{"string"},"required":['
    b'{"role":"system","parts":[{"role":"user","parts":[{"type":"text","content":"'
    b'{"role":"tool","parts":[{"type":"tool_call_response","id":"call_","response":\0,"name":"'
    b'{"role":"assistant","parts":[{"type":"tool_call","id":"call_","name":"","arguments":{"}}],"finish_reason":'
    b'"tool_call"}"}],"finish_reason":"stop"}{"role":"assistant","parts":[{"type":"text","content":"'
)

Joint = tuple[str, str] | None
"""What stood between a list's items, and how each began. None for a value that is one piece."""


def cut(value: Any) -> tuple[Joint, list[bytes]]:
    """A list's items, each without its first key; or the value's JSON."""
    if isinstance(value, str) and value.startswith('[{"') and value.endswith("]"):
        text = utf8(value)
        if (opening := _OPENING.match(text)) and _HOLE not in text:
            first_key = opening[1]
            comma = b", " if text[opening.end()] == ord(" ") else b","
            return (comma.decode(), first_key.decode()), text[opening.end() : -1].split(comma + first_key)
    return None, [dumps(value)]


def pieces_of(joint: Joint, item: bytes) -> list[bytes]:
    """An item with holes, then the texts that fill them."""
    if not joint:
        return [item]
    parts, texts = _TEXT.split(joint[1].encode() + item), []
    for at in range(2, len(parts), 3):
        if len(parts[at]) >= _LONG_TEXT:
            texts.append(parts[at])
            parts[at] = _HOLE
    return [b"".join(parts), *texts]


def joined(comma: str | None, pieces: Iterable[bytes]) -> Any:
    rest, items = iter(pieces), []
    if comma is None:
        return orjson.loads(next(rest))
    for item in rest:
        first, *after_holes = item.split(_HOLE)
        items.append(first + b"".join([next(rest) + part for part in after_holes]))
    return f"[{comma.encode().join(items).decode()}]"


def label_piece(text: str) -> bytes:
    """Metadata for the search to find. It never equals a piece of content, which expires sooner."""
    return _LABEL + dumps(text)


def is_label(piece: bytes) -> bool:
    return piece.startswith(_LABEL)


def value_of(piece: bytes) -> Any:
    text = piece.removeprefix(_LABEL).replace(_HOLE, b"null")
    try:
        return orjson.loads(text)
    except ValueError:  # an item that was cut where an object inside it began like an item
        return "{" + text.decode()


def words_of(piece: bytes) -> str:
    return words_in(value_of(piece))


def compressed(piece: bytes) -> bytes:
    # Setting up the full window takes longer than compressing a message.
    window, memory = (12, 4) if len(piece) < 3000 else (15, 8)
    stream = zlib.compressobj(6, zlib.DEFLATED, -window, memory, zdict=_PRIMER)
    return stream.compress(piece) + stream.flush()


def expanded(body: bytes) -> bytes:
    return zlib.decompressobj(-15, _PRIMER).decompress(body)


def packed_id(number: int) -> bytes:
    """Seven bits to a byte, lowest first. No byte is zero, so that one can end a list of ids."""
    packed = bytearray()
    while number > 127:
        packed.append(number & 127 | 128)
        number >>= 7
    packed.append(number)
    return bytes(packed)


def unpacked_ids(packed: bytes) -> Iterator[int]:
    number = shift = 0
    for byte in packed:
        number |= (byte & 127) << shift
        shift += 7
        if byte < 128:
            yield number
            number = shift = 0
