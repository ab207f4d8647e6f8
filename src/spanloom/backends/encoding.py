"""Span records as OTLP protobuf bytes, written directly: messages concatenate, and most attributes repeat."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from struct import Struct
from typing import Any

from spanloom.core.frozen import utf8
from spanloom.core.guard import contained, lost
from spanloom.semconv.record import Scope, SpanRecord

_CACHE_ENTRIES = 8192
_CACHED_LENGTH = 96  # longer text rarely repeats, and hashing it would cost more than copying it
_MAX_DEPTH = 24  # a map takes three levels of messages, and protobuf's parsers refuse a request past 100
_INT64 = range(-(2**63), 2**63)
_BYTES = [bytes([number]) for number in range(128)]
_double = Struct("<d").pack
_fixed64 = Struct("<Q").pack
_kind_and_times = Struct("<BBBQBQ").pack
_LOCAL_PARENT, _REMOTE_PARENT = b"\x85\x01\x00\x01\x00\x00", b"\x85\x01\x00\x03\x00\x00"
_LOCAL_LINK, _REMOTE_LINK = b"\x35\x00\x01\x00\x00", b"\x35\x00\x03\x00\x00"

# Only exact `str` and `int` values are keys here, so True, 1 and 1.0 cannot be taken for each other.
_pairs: dict[tuple[str, Any], bytes] = {}
_prefixes: dict[object, bytes] = {}  # all that stands before a float, or before items of some length
_items: dict[int, bytes] = {}
_ONLY_INT = {int}


def _varint(number: int) -> bytes:
    if number < 0x80:
        return _BYTES[number]
    if number < 0x4000:
        return bytes((number & 0x7F | 0x80, number >> 7))
    return bytes((number & 0x7F | 0x80,)) + _varint(number >> 7)


def _field(tag: bytes, data: bytes) -> bytes:
    return b"".join((tag, _BYTES[size] if (size := len(data)) < 0x80 else _varint(size), data))


def _text(tag: bytes, text: str) -> bytes:
    return _field(tag, text.encode("utf-8", "replace")) if text else b""


def _value(value: Any, depth: int) -> bytes:
    """An AnyValue. What OTLP cannot hold becomes text, so that it costs neither its span nor the batch."""
    if isinstance(value, str):
        return _field(b"\x0a", utf8(value))
    if isinstance(value, bool):
        return b"\x10\x01" if value else b"\x10\x00"
    if isinstance(value, int):
        if int(value) in _INT64:
            return b"\x18" + _varint(value & (2**64 - 1))
        return _value(str(value) if value.bit_length() < 2000 else hex(value), depth)  # str() refuses huge ones
    if isinstance(value, float):
        return b"\x21" + _double(value)
    if isinstance(value, bytes | bytearray):
        return _field(b"\x3a", bytes(value))
    if value is None:
        return b""
    if depth < _MAX_DEPTH:
        if isinstance(value, tuple | list | Sequence):
            return _field(b"\x2a", b"".join([_item(item, depth + 1) for item in value]))
        if isinstance(value, Mapping):
            return _field(b"\x32", b"".join([b"\x0a" + _pair(key, item, depth + 1) for key, item in value.items()]))
    lost("attribute", "not encodable")
    return _value(f"<{type(value).__name__}>", depth)


def _item(value: Any, depth: int = 1) -> bytes:
    return _field(b"\x0a", _value(value, depth))


def _pair(key: Any, value: Any, depth: int = 0) -> bytes:
    """A KeyValue with its length before it, and no tag."""
    name, data = _text(b"\x0a", str(key)), _value(value, depth)
    size = _varint(len(data))
    return b"".join((_varint(len(name) + 1 + len(size) + len(data)), name, b"\x12", size, data))


def _text_pair(key: str, text: str) -> bytes:
    """For an id, which is new on every span: only its length has been seen before."""
    data = utf8(text)
    size = key, -len(data) - 1
    return (_prefixes.get(size) or _remember(_prefixes, size, _pair(key, text)[: -len(data) or None])) + data


def _remember(cache: dict[Any, bytes], key: object, data: bytes) -> bytes:
    if len(cache) >= _CACHE_ENTRIES:
        cache.clear()
    if len(data) < 1024:
        cache[key] = data
    return data


def _attributes(tag: bytes, attributes: Mapping[str, Any]) -> bytes:
    parts = [b""]
    cached = _pairs.get
    for item in attributes.items():
        key, value = item
        kind = type(value)
        if kind is str and len(value) <= _CACHED_LENGTH:
            parts.append(cached(item) or _remember(_pairs, item, _text_pair(key, value)))
        elif kind is int:
            parts.append(cached(item) or _remember(_pairs, item, _pair(key, value)))
        elif kind is float:
            prefix = _prefixes.get(key) or _remember(_prefixes, key, _pair(key, 0.0)[:-8])
            parts.append(prefix + _double(value))
        elif kind is bool:
            item = (key, (bool, value))
            parts.append(cached(item) or _remember(_pairs, item, _pair(key, value)))
        elif (kind is tuple or kind is list) and len(value) == 1 and type(value[0]) is str:
            item = (key, (list, value[0]))
            parts.append(cached(item) or _remember(_pairs, item, _pair(key, value)))
        elif kind is tuple and set(map(type, value)) == _ONLY_INT:  # a request's parts, on every model span
            items = b"".join([_items.get(each) or _remember(_items, each, _item(each)) for each in value])
            size = key, len(items)
            parts.append((_prefixes.get(size) or _remember(_prefixes, size, _pair(key, value)[: -len(items)])) + items)
        else:
            parts.append(_pair(key, value))
    return tag.join(parts)


def _ids(trace_id: int, span_id: int) -> bytes:
    return b"\x0a\x10%b\x12\x08%b" % (trace_id.to_bytes(16), span_id.to_bytes(8))


def _span(record: SpanRecord) -> bytes:
    """A span as a field of ScopeSpans."""
    parts = [
        _ids(record.trace_id, record.span_id),
        _text(b"\x2a", record.name),
        _kind_and_times(0x30, record.kind, 0x39, record.start_ns, 0x41, record.end_ns),
        _attributes(b"\x4a", record.attributes),
        _REMOTE_PARENT if record.remote_parent else _LOCAL_PARENT,
    ]
    if record.parent_id:
        parts.append(b"\x22\x08" + record.parent_id.to_bytes(8))
    if record.trace_state:
        parts.append(_text(b"\x1a", record.trace_state))
    for name, time_ns, attributes, dropped in record.events:
        event = b"\x09" + _fixed64(time_ns) + _text(b"\x12", name) + _attributes(b"\x1a", attributes)
        parts.append(_field(b"\x5a", event + b"\x20" + _varint(dropped) if dropped else event))
    for to in record.links:
        link = _ids(to.trace_id, to.span_id) + _text(b"\x1a", to.trace_state) + _attributes(b"\x22", to.attributes)
        link += _REMOTE_LINK if to.remote else _LOCAL_LINK
        parts.append(_field(b"\x6a", link + b"\x28" + _varint(to.dropped) if to.dropped else link))
    if record.status_code or record.status_message:
        parts.append(_field(b"\x7a", _text(b"\x12", record.status_message) + b"\x18" + _varint(record.status_code)))
    else:
        parts.append(b"\x7a\x00")
    if record.dropped != (0, 0, 0):
        parts += [tag + _varint(count) for tag, count in zip((b"\x50", b"\x60", b"\x70"), record.dropped, strict=True)]
    return _field(b"\x12", b"".join(parts))


def _encoded(records: Iterable[SpanRecord]) -> Iterator[tuple[SpanRecord, bytes]]:
    for record in records:
        span = b""
        with contained:
            span = _span(record)
        if span:
            yield record, span
        else:
            lost("span", "not encodable")


def _request(spans: Iterable[tuple[SpanRecord, bytes]]) -> bytes:
    groups: dict[int, tuple[SpanRecord, dict[Scope, list[bytes]]]] = {}
    for record, span in spans:
        group = groups.get(id(record.resource)) or groups.setdefault(id(record.resource), (record, {}))
        group[1].setdefault(record.scope, []).append(span)
    request: list[bytes] = []
    for first, scopes in groups.values():
        parts = [_field(b"\x0a", _attributes(b"\x0a", first.resource)), _text(b"\x1a", first.resource_schema_url)]
        for scope, members in scopes.items():
            named = _text(b"\x0a", scope.name) + _text(b"\x12", scope.version)
            members.append(_field(b"\x0a", named + _attributes(b"\x1a", scope.attributes or {})))
            members.append(_text(b"\x1a", scope.schema_url))
            parts += [b"\x12", _varint(sum(map(len, members))), *members]
        request += [b"\x0a", _varint(sum(map(len, parts))), *parts]
    return b"".join(request)


def encode_request(records: Iterable[SpanRecord]) -> bytes:
    """One serialized ExportTraceServiceRequest."""
    return _request(_encoded(records))


def encode_batches(
    records: Iterable[SpanRecord], max_bytes: int, max_spans: int
) -> Iterator[tuple[bytes, list[SpanRecord]]]:
    """Requests and the records in each. A span that alone is past `max_bytes` gets a request to itself."""
    batch: list[tuple[SpanRecord, bytes]] = []
    size = 0
    for member in _encoded(records):
        if batch and (size + len(member[1]) > max_bytes or len(batch) >= max_spans):
            yield _request(batch), [record for record, _ in batch]
            batch, size = [], 0
        batch.append(member)
        size += len(member[1])
    if batch:
        yield _request(batch), [record for record, _ in batch]
