"""Turns content into redacted text. A loop resends its history; only what is new is converted and redacted."""

import re
from typing import Any, NamedTuple

from spanloom.core.bounded import Recent
from spanloom.core.frozen import Encoded, Frozen, Unshown, continuation, dumps, utf8
from spanloom.processors import redaction
from spanloom.processors.redaction import Redacted, Redactor
from spanloom.semconv import attributes as A
from spanloom.semconv.record import SpanRecord

_DATA_URI = re.compile(r"data:([\w.+/-]{0,100})(?:;[\w.=-]{1,100}){0,4};base64,([A-Za-z0-9+/=]+)")
_MAX_REMEMBERED = 2**19  # bytes of one history


class _Rendered(NamedTuple):
    source: bytes
    text: str
    by: object


class Render:
    def __init__(self) -> None:
        self._histories: Recent[int, _Rendered] = Recent(32)
        self._definitions: Recent[bytes, _Rendered] = Recent(32)

    def __call__(self, record: SpanRecord) -> None:
        if not record.content:
            return
        redactor = redaction.current()
        content, record.content = record.content, {}  # if anything below fails, no text is left on the record
        rendered = {}
        for name, value in content.items():
            if type(value) is Redacted:
                rendered[name] = value.text
            elif type(value) is Unshown:
                continue
            elif type(value) is not Frozen:
                value = _without_media(value)
                rendered[name] = redactor.text(value) if isinstance(value, str) else redactor.json(value)
            elif name == A.INPUT_MESSAGES and value.convert is not None:
                rendered[name] = self._history(value, record.trace_id, redactor)
            elif name == A.TOOL_DEFINITIONS and len(value.data) < _MAX_REMEMBERED // 8:
                known = self._definitions.get(value.data)
                if known is None or known.by is not redactor:
                    known = self._definitions.put(value.data, _Rendered(b"", _text(name, value, redactor), redactor))
                rendered[name] = known.text
            else:
                rendered[name] = _text(name, value, redactor)
        record.content = {name: Redacted(text) for name, text in rendered.items()}

    def _history(self, messages: Frozen, trace_id: int, redactor: Redactor) -> str:
        data, last = messages.data, self._histories.get(trace_id)
        start = continuation(last.source, data) if last and last.by is redactor and len(last.text) > 2 else 0
        text = _text(A.INPUT_MESSAGES, messages, redactor, start)
        if last is not None and start and len(text) > 2:
            both = b"".join((memoryview(utf8(last.text))[:-1], b",", utf8(text)[1:]))
            text = Encoded.of(both, f"{last.text[:-1]},{text[1:]}")
        elif last is not None and start:
            text = last.text
        if len(data) <= _MAX_REMEMBERED and text[:1] == "[":
            self._histories.put(trace_id, _Rendered(data, text, redactor))
        return text


def _text(name: str, content: Frozen, redactor: Redactor, start: int = 0) -> str:
    hits = redactor.scanner.screen(content, start)
    reshape = redactor.scanner.has_media(hits)
    if content.convert is None and not reshape and content.data[:1] != b'"':
        return Encoded.of(redactor.redact(content.data, is_json=True, hits=hits))
    value = content.thaw(start)
    value = _without_media(value) if reshape else value
    if isinstance(value, str):
        return Encoded.of(redactor.redact(value.encode(), hits=None if hits else hits))
    # Converting moves text about and parses JSON strings, so only a scan that found nothing still holds.
    return Encoded.of(redactor.redact(dumps(value), is_json=True, hits=None if hits else hits))


def _without_media(value: Any, depth: int = 0) -> Any:
    """Inline media as its type and size, wherever it stands: in a tool's result, or in another library's messages."""
    if isinstance(value, str):
        return _DATA_URI.sub(_describe, value) if ";base64," in value else value
    if depth > 64:
        return dumps(value).decode()
    if isinstance(value, list | tuple):
        return [_without_media(item, depth + 1) for item in value]
    if not isinstance(value, dict):
        return value
    if value.get("type") in ("blob", "base64", "image", "audio", "file"):
        for key in ("content", "data", "base64"):
            if isinstance(value.get(key), str) and value[key]:
                return {**value, key: "", "size": len(value[key]) * 3 // 4}
    return {key: _without_media(item, depth + 1) for key, item in value.items()}


def _describe(match: re.Match[str]) -> str:
    return f"[{match[1] or 'data'}, {(match.end(2) - match.start(2)) * 3 // 4} bytes]"
