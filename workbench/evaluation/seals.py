"""Seals: markers that stand for one private value, so that it can be checked for without being kept.

`[REDACTED:email.k1a2b#3c4d5e6f]` has the rule, a tag of the hash key, and the value's keyed hash.
"""

import re
from typing import Any
from unicodedata import normalize

from spanloom.core.errors import UserError
from spanloom.core.frozen import dumps, parsed
from spanloom.core.keys import keyed_hash
from spanloom.processors import redaction

MARKER = re.compile(r"\[REDACTED:([\w.-]+?)(?:\.k([0-9a-f]{4}))?(?:#([0-9a-f]{8}))?\]")


def folded(text: str) -> str:
    return " ".join(normalize("NFC", text).casefold().split())


def _key() -> str:
    return keyed_hash("seal")[:4]


def _digest(value: Any) -> str:
    return keyed_hash(folded(value) if isinstance(value, str) else dumps(value, sort_keys=True))[:8]


def _seal(rule: str, value: Any) -> str:
    return f"[REDACTED:{rule}.k{_key()}#{_digest(value)}]"


def _require_key(marker: re.Match[str]) -> None:
    if marker[2] not in (None, _key()):
        raise UserError("a private value was sealed with another key; set SPANLOOM_HASH_KEY as it was set then")


def sealed_text(text: str) -> str:
    """Redacted, with a seal for each value that was taken out."""
    shown = redaction.current().text(text)
    markers = list(MARKER.finditer(shown)) if shown != text else []
    if not markers:
        return shown
    pieces, at = [shown[: markers[0].start()]], markers[0].start()
    for marker, following in zip(markers, [*markers[1:], None], strict=True):
        after = shown[marker.end() : following.start() if following else None]
        if text.startswith(marker[0], at):  # it was a marker already
            end = at + len(marker[0])
            pieces += [marker[0], after]
        else:
            end = text.find(after, at + 1) if following else len(text) - len(after)
            pieces += [_seal(marker[1], text[at:end]), after]
        at = end + len(after)
    return "".join(pieces)


def sealed_data(value: Any) -> Any:
    """Redacted, with one seal for each whole item that had something private in it."""

    def walk(raw: Any, shown: Any) -> Any:
        if isinstance(raw, dict) and isinstance(shown, dict) and len(raw) == len(shown):
            return {key: walk(mine, shown[key]) for mine, key in zip(raw.values(), shown, strict=True)}
        if isinstance(raw, list) and isinstance(shown, list) and len(raw) == len(shown):
            return list(map(walk, raw, shown))
        marker = MARKER.search(str(shown)) if raw != shown else None
        return _seal(marker[1], raw) if marker else shown

    return walk([value], parsed(redaction.current().json([value])))[0]


def is_sealed_in(wanted: Any, value: Any) -> bool | None:
    """Whether `wanted` is the seal of this value. None if it is no seal."""
    if not (isinstance(wanted, str) and (seal := MARKER.fullmatch(wanted)) and seal[2]):
        return None
    _require_key(seal)
    hidden = MARKER.fullmatch(value) if isinstance(value, str) else None
    return seal[3] == (hidden[3] if hidden else _digest(value))


def blurred(text: str) -> str:
    """With the markers that plain redaction leaves."""
    return MARKER.sub(r"[REDACTED:\1]", text)


def has_text(text: str, sought: str, whole_words: bool = False) -> bool | None:
    """Whether a text, redacted or not, has another. None if it has a marker just there, which may be any value."""

    def has(within: str, part: str) -> bool:
        if not whole_words:
            return folded(part) in folded(within)
        return bool(re.search(rf"(?<![a-z\d])(?<!\d[.,]){re.escape(folded(part))}(?![a-z\d]|[.,]\d)", folded(within)))

    if not (markers := list(MARKER.finditer(sealed := sealed_text(sought)))):
        return has(text, sought)
    for marker in markers:
        _require_key(marker)
    seen = sealed_text(text)
    if not any(marker[3] for marker in markers):  # it asks for any value of the kind
        return has(blurred(seen), sealed)
    if has(MARKER.sub(r"[\3]", seen), MARKER.sub(r"[\3]", sealed)):
        return True
    unknown = MARKER.sub(lambda marker: "[]" if marker[3] else marker[0], seen)
    return None if has(unknown, blurred(sealed)) else False


def may_hide(shown: Any, value: Any) -> bool:
    """Whether a redacted value is this one, if its markers stand for what is in their place."""
    if isinstance(shown, dict) and isinstance(value, dict):
        return shown.keys() == value.keys() and all(may_hide(shown[key], value[key]) for key in shown)
    if isinstance(shown, list) and isinstance(value, list):
        return len(shown) == len(value) and all(map(may_hide, shown, value))
    if not isinstance(shown, str):
        return bool(shown == value)
    first, *rest = MARKER.split(normalize("NFC", shown))[::4]
    if not isinstance(value, str):
        return [first, *rest] == ["", ""]
    if not (value := normalize("NFC", value)).startswith(first):
        return False
    at = len(first)
    for literal in rest[:-1]:
        if (at := value.find(literal, at + 1)) < 0:
            return False
        at += len(literal)
    return len(value) > at + len(rest[-1]) and value.endswith(rest[-1]) if rest else value == first
