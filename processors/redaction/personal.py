"""Finds personal data by the key before it: in JSON at any depth of encoding, reprs, queries, YAML, XML and labels."""

import re
from collections.abc import Callable, Generator, Iterator
from string import ascii_letters, digits
from typing import NamedTuple

from spanloom.processors.redaction import keyed_values
from spanloom.processors.redaction.checks import before
from spanloom.processors.redaction.personal_keys import (
    CAPITALISED,
    FULL_NAME,
    KEYS,
    Kind,
    fits,
    is_person,
    kind_of,
    part_of,
    with_breaks,
)


class Field(NamedTuple):
    start: int
    end: int
    kind: Kind


Search = Callable[[int], tuple[int, int] | None]
"""The bounds of the first match of a reader's pattern from a place on."""

_QUOTE = r"""\\*["']"""
_SEPARATOR = rf"(?:(?:{_QUOTE}|\*\*|\])? ?(?:=>|[:=>]|：)(?:\*\*)?|{_QUOTE}, ?{_QUOTE}value{_QUOTE}:) *"
_VAGUE = ("person", "any name")
TELLING_KEYS = with_breaks("|".join(keys for kind, keys in KEYS.items() if kind not in _VAGUE))
VAGUE_KEYS = with_breaks("|".join(KEYS[kind] for kind in KEYS if kind in _VAGUE))
# No key counts before a marker. Every tool call has a `name`, so a vague one needs what could be a person's name.
PATTERN = (
    rf"""(?i:{TELLING_KEYS}){_SEPARATOR}(?:[^\["'\\ ]|\[[^R]|{_QUOTE}(?:[^\[\\]|\\+u)|\\+u)"""
    rf"|(?i:{VAGUE_KEYS}){_SEPARATOR}(?:[{{\[]|(?:{_QUOTE})?(?:[A-Z]|[^\x00-\x7f])|{_QUOTE}[a-z]+ [a-z])"
)

_separator = re.compile(_SEPARATOR.encode()).search
_opening = re.compile(rb"""u?\\*+["']""").match
_simple_string = re.compile(rb"""(\\*+["'])([^\\"']++)\1""").match
_token = re.compile(rb"""[{}\[\]"']|(?<![\w.])\d++(?![\w.])""").search
_colon = re.compile(rb"""\\*+["'] ?:""").match
_IN_KEY = (ascii_letters + digits + "_-.[] ").encode() + bytes(range(128, 256))
_BEFORE_KEY = re.compile(r".*(?:\. |^-|\[(?= )|，|。|；|、)".encode())
_keys = re.compile(rb"""(?<![\w\x80-\xff])([\w\x80-\xff]++)(?:\\*+["']|\*\*)? ?(?:[:=]|\xef\xbc\x9a)""").findall
_nested = re.compile(rb"\{[^{}]*+\}|(?<=\w)\([^()]*+\)").subn
_flat_object = re.compile(rb"\{[^{}]*+\}").match
_product_follows = re.compile(rb"""[\\"', ]++(?:price|sku|product_id|item_id)\\*["']""").match
_bracket = re.compile(rb"([{}]|(?<=\w)\()").split
_parent = re.compile(rb"""(?<![\w\x80-\xff])([\w\x80-\xff]++)(?:\\*["'])?(?: ?[:=])?(?:[\s\[,]|\\+n)*+$""").search
_LONGEST, _REACH, _LABEL_REACH = 400, 400, 100
_MAX_DEPTH = 8
_WHOLES = ("name", "any name", "birth", "street", "address")

# Without quotes, a value's shape must say where it ends.
_ENDS = r"""(?=$|[,;|&<)\]}"'\\\r\n，。；、）]|\.(?!\w)| [(|-]| [\w]+[=:：])"""
_HAN = "[一-鿿]"
_MONTH = r"[A-Z][a-z]{2,8}\.?"
_STREET_WORD = rf"(?:{CAPITALISED}(?:\.(?=,| (?:Apt|Suite|Unit)))?|#?\d[\w/-]*+|de|la|du|des|rue|of)"
_STREET = rf"(?=[^,\\\n]*\d){_STREET_WORD}(?: {_STREET_WORD}){{1,7}}"
_STREET += rf"(?:, {_STREET_WORD}(?: {_STREET_WORD}){{0,4}}(?![:\w])){{0,6}}"
_BARE_SHAPES: dict[Kind, str] = {
    "name": rf"{_HAN}{{2,4}}(?!{_HAN})|(?:{FULL_NAME}|{CAPITALISED}){_ENDS}",
    "birth": rf"\d{{1,4}}(?:[-./年]|\\+/)\d\d?(?:(?:[-./月]|\\+/)\d{{1,4}}日?|月)?|\d{{4}}(?:\d{{4,9}})?(?!\w)"
    rf"|(?:{_MONTH} \d\d?(?:st|nd|rd|th)?,?|\d\d?(?:st|nd|rd|th)?[ -]{_MONTH})[ -]\d{{4}}"
    r"|(?:datetime\.)?date(?:time)?\([\d, ]+\)",
    "street": rf"{_HAN}[\w#-]*|{_STREET}",
    "postcode": r"(?:\d{3} \d\d|\d{3,8}(?:-\d{3,4}| [A-Z]{2}\b)?|[A-Z]{1,2}\d[A-Z\d]? ?\d[A-Z][A-Z\d])"
    r"(?![A-Za-z\d]|\.\d)",
    "number": r"[A-Z]{0,4}[ -]?\d[\dA-Z]*(?:[ .-][\dA-Z]*\d[\dA-Z]*)*(?![A-Za-z\d])",
    "person": rf"{_HAN}{{2,4}}(?!{_HAN})|{FULL_NAME}{_ENDS}(?!\.)",
}
_BARE_SHAPES |= {"address": _BARE_SHAPES["street"], "any name": _BARE_SHAPES["name"]}
_BARE = {kind: re.compile(shape).match for kind, shape in _BARE_SHAPES.items()}
_in_query = re.compile(rb"""[^&"'\\\s]++(?: [^&"'\\\s]++)*?(?=&)|[^&"'\\\s]++""").match
_in_xml = re.compile(rb"[^<>]{1,%d}(?=</)" % _LONGEST).match


def read(data: bytes, search: Search) -> Iterator[Field]:
    place = walked = 0
    while bounds := search(place):
        if not (separator := _separator(data, *bounds)):
            place = bounds[1]
            continue
        key, lead = _key_before(data, separator.start())
        place = separator.end()
        if (kind := kind_of(key)) is None:
            continue
        if data[place : place + 1] in (b"{", b"["):
            if place >= walked and _may_have_parts(data, place, kind):
                walked = yield from _walk(data, place, kind)
            continue
        is_quoted = _opening(data, place)
        span = _quoted(data, is_quoted) if is_quoted else _bare(data, place, kind, separator[0], lead)
        if span and (kind != "any name" or _names_person(data, separator.start(), span[1], bool(is_quoted))):
            start, place = span[0], span[1]
            if fits(kind, data[start:place]) or (kind == "birth" and not is_quoted):
                yield Field(start, place, kind)
            else:
                place = start


def _key_before(data: bytes, end: int) -> tuple[bytes, bytes]:
    """The key, and the character before it."""
    window = before(data, end, 48)
    lead = window.rstrip(_IN_KEY)
    key = window[len(lead) + lead.endswith(b"\\") :]  # without the `n` of a `\n`
    if lead.endswith(b"'") and key.startswith(b"s "):
        key = window.rsplit(b" ", 2)[-2] + key[1:]  # "driver's licence"
    return key[cut.end() :] if (cut := _BEFORE_KEY.match(key)) else key, lead[-1:]


def _quoted(data: bytes, opening: re.Match[bytes]) -> tuple[int, int] | None:
    start = opening.end()
    if simple := _simple_string(data, opening.start(), start + _LONGEST):
        return simple.span(2)
    end = keyed_values.end_of_string(data, start, start + _LONGEST)
    return (start, end) if start < end < start + _LONGEST else None


def _bare(data: bytes, start: int, kind: Kind, separator: bytes, lead: bytes) -> tuple[int, int] | None:
    if separator.startswith(b">"):
        whole = _in_xml(data, start) if lead in b"<:" else None
        return whole and whole.span()
    text = data[start : start + _LONGEST].decode(errors="surrogateescape")
    if separator.endswith(b"=") and (whole := _in_query(data, start, start + _LONGEST)):
        if data.startswith(b"&", whole.end()):
            return whole.span()
        if lead in (b"?", b"&") and not _BARE[kind](text):
            return whole.span()
    shaped = _BARE[kind](text)
    return shaped and (start, start + len(shaped[0].encode(errors="surrogateescape")))


def _names_person(data: bytes, key_end: int, value_end: int, in_record: bool) -> bool:
    """Whether the keys around a `name` are a person's. Those of the records inside this one do not count."""
    if _product_follows(data, value_end):
        return False
    reach = _REACH if in_record else _LABEL_REACH
    *outside, earlier = _bracket(_flattened(before(data, key_end, reach)))
    later = _bracket(_flattened(data[value_end : value_end + reach]), 1)[0]
    parent = _parent(outside[-2][-96:]) if outside and outside[-1] != b"}" else None
    if in_record and b")" in later and outside[-1:] == [b"("]:
        later = later.partition(b")")[0]
    return is_person(_keys(earlier + b" " + later), parent[1] if parent else b"")


def _flattened(text: bytes) -> bytes:
    for _ in range(_MAX_DEPTH):
        text, count = _nested(b"", text)
        if not count:
            break
    return text


def _may_have_parts(data: bytes, start: int, kind: Kind) -> bool:
    if kind not in (*_WHOLES, "person") or data.startswith(b"[REDACTED:", start):
        return False
    flat = _flat_object(data, start, start + _REACH)
    return not flat or (kind != "person" and any(part_of(kind, key) for key in _keys(flat[0])))


def _walk(data: bytes, place: int, kind: Kind) -> Generator[Field, None, int]:
    """The parts of a name, date or address that is an object or a list. Returns where that ends."""
    outer: list[tuple[Kind | None, Kind | None]] = []
    whole: Kind | None = None  # what the innermost object is
    expected: Kind | None = kind  # what the next value is
    while token := _token(data, place):
        start, place = token.span()
        if token[0] in b"{[":
            outer.append((whole, expected))
            if len(outer) > _MAX_DEPTH or (kind == "person" and token[0] == b"{"):
                return start  # a person's record has keys of its own
            if token[0] == b"{":
                whole, expected = expected if expected in _WHOLES else None, None
            continue
        if token[0] in b"}]":
            whole, expected = outer.pop()
            if not outer:
                return place
            continue
        end = place
        if token[0] in b"\"'":
            start, end = place, keyed_values.end_of_string(data, place, len(data))
            place = closing.end() if (closing := _opening(data, end)) else end
            if _colon(data, end):
                key = data[start : min(end, start + 48)]
                expected = (whole and part_of(whole, key)) or kind_of(key)
                continue
        if expected and expected != "any name" and end - start < _LONGEST and fits(expected, data[start:end]):
            yield Field(start, end, expected)
    return len(data)
