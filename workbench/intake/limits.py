"""What one request may hold. Two bytes of a body can become hundreds in memory, so its size alone is no bound."""

from google.protobuf.descriptor import Descriptor
from google.protobuf.message import DecodeError
from opentelemetry.proto.trace.v1.trace_pb2 import Span, TracesData

from spanloom.core.errors import UserError

MAX_BYTES = 20 * 2**20  # what the Collector takes
MAX_PARTS = 100_000
"""Resources, scopes, spans, events and links."""
MAX_VALUES = 2_000_000
"""What a parser would make. Each takes about 100 bytes, and a larger thing counts as several."""

_SPAN_VALUES = 3
# The first byte of each repeated field of a request, and the last byte of any tag that is written longer than need be.
_TAGS = b"\x0a\x12\x1a\x22\x4a\x5a\x6a\x00"
_FIXED_BYTES = {1: 8, 5: 4}  # by wire type


class TooLarge(UserError):
    def __init__(self, what: str) -> None:
        super().__init__(f"the body {what}; send smaller batches")


def check_json(body: bytes) -> None:
    """Count JSON's values by their punctuation. Text counts too, since the stages parse the JSON in attributes."""
    objects = body.count(b"{") + body.count(b"\\u007")
    if 2 * objects + body.count(b"[") + body.count(b",") > MAX_VALUES:
        raise TooLarge(f"holds more than {MAX_VALUES:,} values of JSON")


def check_protobuf(body: bytes) -> None:
    """Count a request's values without making them. Few bodies have enough bytes that could be tags to need it."""
    if _SPAN_VALUES * (len(body) - len(body.translate(None, _TAGS))) <= MAX_VALUES:
        return
    values = at = 0
    inside: list[tuple[Descriptor, int]] = [(TracesData.DESCRIPTOR, len(body))]
    while inside:
        message, end = inside[-1]
        if at >= end:
            inside.pop()
            continue
        tag, at = _varint(body, at)
        if (wire_type := tag & 7) == 0:
            _, at = _varint(body, at)
        elif wire_type != 2:
            at += _FIXED_BYTES.get(wire_type, 0)
        else:
            size, at = _varint(body, at)
            field = message.fields_by_number.get(tag >> 3)
            inner = field and field.message_type
            if field and not field.has_presence:  # an item of a list, or a key, name or id
                values += _SPAN_VALUES if inner is Span.DESCRIPTOR else 1
                if values > MAX_VALUES:
                    raise TooLarge(f"holds more than {MAX_VALUES:,} values")
            if not inner:
                at += size
            elif len(inside) > 100:  # as in protobuf's own parser
                raise DecodeError
            else:
                inside.append((inner, at + size))


def _varint(body: bytes, start: int) -> tuple[int, int]:
    number = 0
    for place, byte in enumerate(body[start : start + 10]):
        number |= (byte & 0x7F) << 7 * place
        if byte < 0x80:
            return number, start + place + 1
    raise DecodeError
