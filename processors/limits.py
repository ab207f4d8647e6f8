"""The last stage: cuts values to size, keeping JSON valid, and moves redacted content onto the span."""

from typing import Any

import orjson

from spanloom import settings
from spanloom.core.frozen import EncodedText, dumps, parsed, utf8
from spanloom.core.guard import lost
from spanloom.processors.long_prompts import without_oldest
from spanloom.processors.redaction import Redacted
from spanloom.semconv import attributes as A
from spanloom.semconv.record import ERROR, SpanRecord

_MAX_NAME = 256
_SHORTEST = 200  # characters: below this, whole items are dropped instead


class Limit:
    """It must follow redaction: a cut could otherwise halve a secret, which no rule would then find."""

    def __call__(self, record: SpanRecord) -> None:
        limit = settings.current().max_content_bytes
        attributes = record.attributes
        cuts = 0 if record.native and _all_fit(attributes, limit) else _fit(attributes, limit)
        if record.content:
            texts = {name: each.text for name, each in record.content.items() if type(each) is Redacted}
            if A.INPUT_MESSAGES in texts:
                texts[A.INPUT_MESSAGES], omitted = without_oldest(texts[A.INPUT_MESSAGES], limit)
                if omitted:
                    attributes[A.OMITTED_MESSAGES] = omitted
                    cuts += 1
            cuts += _fit(texts, limit)
            attributes.update(texts)
            record.content = {}
        if A.EXCEPTION_MESSAGE in attributes and record.attributes.get(A.SPAN_TYPE):
            _restore_message(record, attributes.pop(A.EXCEPTION_MESSAGE))
        if record.events:
            record.events = tuple(
                [it._replace(name=it.name[:_MAX_NAME], attributes=dict(it.attributes)) for it in record.events]
            )
            cuts += sum([_fit(event.attributes, limit) for event in record.events])
        if record.links and not record.native:
            record.links = tuple([link._replace(attributes=dict(link.attributes)) for link in record.links])
            cuts += sum([_fit(link.attributes, limit) for link in record.links])
        if len(record.name) > _MAX_NAME or len(record.status_message) > limit:
            record.name, record.status_message = record.name[:_MAX_NAME], cut(record.status_message, limit)
            cuts += 1
        if cuts:
            attributes[A.TRUNCATED] = True
            lost("value", "over SPANLOOM_MAX_CONTENT_BYTES", cuts)


def drop_content(record: SpanRecord, /) -> None:
    """A gate ends with this, so that a sink finds nothing beside a span, whatever stages came before."""
    if record.content:
        record.content = {}


def _restore_message(record: SpanRecord, message: str) -> None:
    if record.status_code == ERROR:
        record.status_message = message
    for event in reversed(record.events):
        if event.name == A.EXCEPTION_EVENT:
            event.attributes[A.EXCEPTION_MESSAGE] = message
            return
    if record.status_code != ERROR:
        record.attributes[A.EXCEPTION_MESSAGE] = message


def _all_fit(metadata: dict[str, Any], limit: int) -> bool:
    """One call into C, where looking at each value of a usual span takes ten times as long."""
    try:
        return len(orjson.dumps(metadata)) <= limit
    except TypeError:
        return False


def _fit(attributes: dict[str, Any], limit: int) -> int:
    cuts = 0
    safe = limit // 4  # characters that fit whatever they are
    for name, value in attributes.items():
        kind = type(value)
        if kind is str or kind is EncodedText:
            if len(value) > safe and (short := cut(value, limit)) is not value:
                attributes[name] = short
                cuts += 1
        elif kind is bytes:
            if len(value) > limit:
                attributes[name] = f"[{len(value)} bytes]"
                cuts += 1
        elif kind in (tuple, list, dict) and len(whole := dumps(value)) > limit:
            attributes[name] = parsed(cut(whole.decode(), limit))
            cuts += 1
    return cuts


def cut(text: str, limit: int) -> str:
    """`text` in at most `limit` bytes. JSON keeps its shape: long strings are shortened, then middle items dropped."""
    if len(text) <= limit and text.isascii():
        return text
    data = utf8(text)
    if len(data) <= limit:
        return text
    value = parsed(text)
    if value is text:
        note = f"…[{len(data)} bytes in all]"
        return data[: max(limit - len(note) - 2, 0)].decode("utf-8", "ignore") + note
    lengths: list[int] = []
    items = _survey(value, lengths)
    chars = max(_level(lengths, len(data) - limit), min(_SHORTEST, limit // 8))
    while len(short := dumps(_shrunk(value, chars, items))) > limit:
        share = 0.95 * limit / len(short)
        if chars > _SHORTEST or (items <= 4 and chars > 16):
            chars = max(int(chars * share), _SHORTEST if chars > _SHORTEST else 16)
        elif items:
            items = int(items * share)
        else:
            return "[]" if isinstance(value, list) else "{}"
    return short.decode()


def _survey(value: Any, lengths: list[int]) -> int:
    """Collect the bytes that each string takes as JSON, and return the size of the largest container."""
    largest, pending = 0, [value]
    while pending:
        item = pending.pop()
        if isinstance(item, str):
            lengths.append(len(dumps(item)))
        elif isinstance(item, dict | list):
            largest = max(largest, len(item))
            pending.extend(item.values() if isinstance(item, dict) else item)
    return largest


def _level(lengths: list[int], excess: int) -> int:
    """The length to which the longest strings must be cut to save `excess` bytes."""
    lengths.sort(reverse=True)
    total = 0
    for count, length in enumerate(lengths, 1):
        total += length - 32  # room for the note
        level = (total - excess) // count
        if count == len(lengths) or level >= lengths[count]:
            return level
    return 0


def _shrunk(value: Any, chars: int, items: int, depth: int = 0) -> Any:
    if isinstance(value, str):
        return value if len(value) <= chars + 32 else f"{value[:chars]}…[{len(value) - chars} more]"
    if depth > 64:
        return "…"
    if isinstance(value, list):
        if len(value) > items:  # a conversation's start and its latest messages say most
            head = (items + 2) // 4
            value = value[:head] + value[len(value) - (items - head) :]
        return [_shrunk(item, chars, items, depth + 1) for item in value]
    if isinstance(value, dict):
        pairs = list(value.items())[: max(items, 8)]
        return {key[: chars + 32]: _shrunk(item, chars, items, depth + 1) for key, item in pairs}
    return value
