"""Turns content into redacted text. A loop resends its history; only what is new is converted and redacted."""

import re
from typing import Any, NamedTuple

from spanloom.core.bounded import Recent
from spanloom.core.frozen import Frozen, continuation, dumps, thaw
from spanloom.processors import redaction
from spanloom.processors.tool_risk import summarise_results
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
            if type(value) is not Frozen:
                value = _without_media(value)
                if name == A.INPUT_MESSAGES and isinstance(value, list):
                    value = _summarised(value, record.trace_id)
                rendered[name] = _text(value, redactor)
            elif name == A.INPUT_MESSAGES:
                rendered[name] = self._history(value, record, redactor)
            elif name == A.TOOL_DEFINITIONS and len(value.data) < _MAX_REMEMBERED // 8:
                known = self._definitions.get(value.data)
                if known is None or known.by is not redactor:
                    known = self._definitions.put(value.data, _Rendered(b"", _text(_thaw(value), redactor), redactor))
                rendered[name] = known.text
            else:
                rendered[name] = _text(_thaw(value), redactor)
        record.content = rendered

    def _history(self, messages: Frozen, record: SpanRecord, redactor: redaction.Redactor) -> str:
        data, trace = messages.data, record.trace_id
        last = self._histories.get(trace)
        start = continuation(last.source, data) if last and last.by is redactor and len(last.text) > 2 else 0
        text = _text(_summarised(_thaw(messages, start), trace), redactor)
        if last is not None and start:
            text = f"{last.text[:-1]},{text[1:]}" if len(text) > 2 else last.text
        if record.parent_id and len(data) <= _MAX_REMEMBERED and text[:1] == "[":
            self._histories.put(trace, _Rendered(data, text, redactor))
        return text


def _summarised(messages: Any, trace_id: int) -> Any:
    return summarise_results(messages, trace_id) if isinstance(messages, list) else messages


def _text(value: Any, redactor: redaction.Redactor) -> str:
    return redactor.text(value) if isinstance(value, str) else redactor.json(value)


def _thaw(value: Frozen, start: int = 0) -> Any:
    thawed = value.thaw(start)
    return _without_media(thawed) if value.data.find(b"base64", start) >= 0 else thawed


def _without_media(value: Any, depth: int = 0) -> Any:
    """Inline media as its type and size, wherever it stands: in a tool's result, or in another library's messages."""
    if isinstance(value, str):
        return _DATA_URI.sub(_describe, value) if ";base64," in value else value
    if depth > 64:
        return dumps(thaw(value)).decode()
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
