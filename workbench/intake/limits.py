"""What one request may hold. Two bytes of a body can become hundreds in memory, so its size alone is no bound."""

from google.protobuf.descriptor import Descriptor
from opentelemetry.proto.trace.v1.trace_pb2 import TracesData

from spanloom.core.errors import UserError

MAX_BYTES = 20 * 2**20  # what the Collector takes
MAX_PARTS = 100_000
"""Resources, scopes, spans, events and links."""
MAX_VALUES = 2_000_000
"""What a parser would make, at about 100 bytes each: items of lists, keys, names and ids."""

_PARTS = {"ResourceSpans", "ScopeSpans", "Span", "Event", "Link"}
_CONTAINERS = {"ArrayValue", "KeyValueList"}
# The first byte of each field that is counted, and the last byte of any tag that is written longer than need be.
_TAGS = b"\x0a\x12\x1a\x22\x2a\x32\x4a\x5a\x6a\x00"
_UNMARKED = bytes(set(range(256)) - set(_TAGS + b"{[,"))
_SPAN_VALUES, _CONTAINER_VALUES = 3, 2  # what an empty one takes
_FIXED_BYTES = {1: 8, 5: 4}  # by wire type


class TooLarge(UserError):
    def __init__(self, what: str) -> None:
        super().__init__(f"the body {what}; send smaller batches")


class NotProtobuf(UserError):
    def __init__(self) -> None:
        super().__init__("the body is not OTLP protobuf, or is cut short or nested too deeply")


def check_counts(parts: int = 0, values: int = 0) -> None:
    if parts > MAX_PARTS:
        raise TooLarge(f"holds more than {MAX_PARTS:,} spans, events, links, scopes and resources")
    if values > MAX_VALUES:
        raise TooLarge(f"holds more than {MAX_VALUES:,} values")


def check_body(body: bytes, is_protobuf: bool) -> None:
    """Count a request's values without making them. JSON counts in text too, since the stages parse that."""
    marks = body.translate(None, _UNMARKED)  # the one pass over the whole body
    braces = marks.count(b"{") + (0 if is_protobuf else body.count(b"\\u007"))
    punctuation = marks.count(b"[") + marks.count(b",")
    check_counts(values=_CONTAINER_VALUES * braces + punctuation)
    # Walking the fields takes 50 us a span, so it is spared where even a span for each mark would fit.
    if is_protobuf and _SPAN_VALUES * (len(marks) - braces - punctuation) > MAX_VALUES:
        _count_fields(body)


def _count_fields(body: bytes) -> None:
    parts = values = at = 0
    inside: list[tuple[Descriptor, int]] = [(TracesData.DESCRIPTOR, len(body))]
    while inside:
        message, end = inside[-1]
        if at > end:
            raise NotProtobuf
        if at == end:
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
            if inner and inner.name in _CONTAINERS:
                values += _CONTAINER_VALUES
            elif field and not field.has_presence:
                parts, values = parts + bool(inner and inner.name in _PARTS), values + 1
            check_counts(parts, values)
            if not (inner and size):
                at += size
            elif len(inside) > 100:  # as in protobuf's own parser
                raise NotProtobuf
            else:
                inside.append((inner, at + size))


def _varint(body: bytes, at: int) -> tuple[int, int]:
    number = shift = 0
    while at < len(body) and shift < 70:
        number |= ((byte := body[at]) & 0x7F) << shift
        at += 1
        if byte < 0x80:
            return number, at
        shift += 7
    raise NotProtobuf
