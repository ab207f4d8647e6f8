"""Puts markers in place of findings, so that JSON stays valid at every depth and keeps its layout."""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence

from spanloom.core.frozen import dumps
from spanloom.processors.redaction.scanner import Finding

Edit = tuple[int, int, bytes]
Mark = Callable[[bytes, Finding], bytes]
_NUMBER_CHARACTERS = b"0123456789+-.eE"
_REST_OF_NUMBER = re.compile(rb"[-+.\deE]*")
_MAY_BREAK_JSON = re.compile(rb'["\\]')
_OPENS_JSON = re.compile(rb'(?:\s|\\[nrt])*+[{\["\\]')
_BEFORE_COLON = re.compile(rb"\s*+:")
_TOKENS = re.compile(rb'"(?:[^"\\]++|\\.)*+"|-?\d[-+.\deE]*')


def is_json(data: bytes) -> bool:
    """Whether this is a JSON object, list or string."""
    if data.lstrip()[:1] not in (b"{", b"[", b'"'):
        return False
    try:
        json.loads(data.decode(), parse_int=len)  # unlike orjson, it takes NaN and lone surrogates
    except (ValueError, RecursionError):
        return False
    return True


def _decoded(literal: bytes) -> bytes:
    text: str = json.loads(literal.decode())
    return text.encode("utf-8", "replace")


def apply(data: bytes, edits: Iterable[Edit]) -> bytes:
    pieces, place = [], 0
    for start, end, text in edits:
        pieces += [data[place:start], text]
        place = end
    return b"".join([*pieces, data[place:]])


def _is_plain(data: bytes, start: int, end: int) -> bool:
    """Whether a marker can stand here whatever the text is: if it is JSON, this is plainly inside one string."""
    lead = data[max(0, start - 24) : start]
    if lead.endswith(b"\\") or (
        lead.endswith(b'"') and data[start] in b",:]} \t\r\n"
    ):  # that quote may be a closing one
        return False
    if _MAY_BREAK_JSON.search(data, start, end):
        return False
    if data[start] not in b"-0123456789{[":
        return True
    return lead[-1:] not in b"-.0123456789" and lead.rstrip(b" \t\r\n\\nrt")[-1:] not in b":,["


def splice(data: bytes, found: Sequence[Finding], mark: Mark, redact: Callable[[bytes], bytes], known: bool) -> bytes:
    """`known` says that `data` is JSON. `redact` is called for JSON that a string holds."""
    if all(_is_plain(data, start, end) for start, end, _ in found) or not (known or is_json(data)):
        return apply(data, [(finding.start, finding.end, mark(data, finding)) for finding in found])
    return apply(data, _json_edits(data, found, mark, redact))


def _json_edits(data: bytes, found: Sequence[Finding], mark: Mark, redact: Callable[[bytes], bytes]) -> Iterator[Edit]:
    # Every quote that is left in the mask opens or closes a string.
    mask = data.replace(b"\\\\", b"\\\0").replace(b'\\"', b"\\\0")
    done = counted = quotes = 0
    opening = closing = -1
    holds_json = False
    for finding in found:
        start, end, _ = finding
        if start < done:
            continue
        quotes += mask.count(b'"', counted, start)
        counted = start
        marker = mark(data, finding)
        if quotes % 2 == 0:  # a number, or the object or list under a sensitive key
            if data[start] not in b"{[":
                while start and data[start - 1] in _NUMBER_CHARACTERS:
                    start -= 1
                end = rest.end() if (rest := _REST_OF_NUMBER.match(data, start)) else end
            if end > start:
                yield start, (done := end), b'"%s"' % marker
            continue
        if start > closing:
            opening, closing = mask.rfind(b'"', 0, start), mask.find(b'"', start)
            is_whole = start == opening + 1 and end >= closing
            holds_json = bool(not is_whole and _OPENS_JSON.match(data, opening + 1)) and is_json(
                inner := _decoded(data[opening : closing + 1])
            )
        if holds_json:
            redacted = redact(inner)  # it finds nothing if the key outside was what gave the value away
            yield opening, (done := closing + 1), dumps((marker if redacted == inner else redacted).decode())
        elif start < closing:
            start -= mask[start - 1] == ord("\\")  # never half an escape
            end = min(end + (mask[end - 1] == ord("\\")), closing)
            yield max(start, done), (done := end), marker


def map_scalars(data: bytes, change: Callable[[bytes], bytes]) -> bytes:
    """Change the text of each key, string and number in JSON. Keys that were different stay so."""
    keys: dict[bytes, dict[bytes, int]] = {}

    def replace(token: re.Match[bytes]) -> bytes:
        raw = token[0]
        text = _decoded(raw) if b"\\" in raw else raw.strip(b'"')
        changed = change(text)
        if changed != text and _BEFORE_COLON.match(data, token.end()):
            alike = keys.setdefault(changed, {})
            if number := alike.setdefault(text, len(alike)):
                changed += b" %d" % (number + 1)
        return raw if changed == text else dumps(changed.decode(errors="replace"))

    return _TOKENS.sub(replace, data)
