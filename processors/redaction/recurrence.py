"""Personal values that a conversation has shown under telling keys, found again where no key announces them."""

import re
from collections.abc import Iterable, Iterator
from string import ascii_lowercase, digits
from typing import Literal, NamedTuple

from spanloom.core.guard import lost
from spanloom.processors.redaction.checks import before
from spanloom.processors.redaction.common_words import ALSO_WORDS, NEVER_NAMES
from spanloom.processors.redaction.personal_keys import STREET_WORDS, Kind

MAX_BYTES = 2 * 2**20
_FORM_BYTES = 320  # what a value or one of its forms costs besides its text
_CHUNK, _OVERLAP = 4096, 512
_MONTHS = "january february march april may june july august september october november december"

_LETTERS_ONLY, _DIGITS_ONLY = (
    bytes(byte if chr(byte) in kept else 32 for byte in range(256)) for kept in (ascii_lowercase, digits)
)
_ASCII = bytes(range(128))
_ESCAPED_SPACE = re.compile(rb"\\[nrt]")
_name_parts = re.compile(r"[^\W\d_]+").findall
_address_parts = re.compile(r"\\+[nr]|[,\n，]").split
_street = re.compile(rf"(?:(\d\S*) )?(.+) (?:{STREET_WORDS})\b\.?", re.IGNORECASE).match
_street_word = re.compile(rf" (?:{STREET_WORDS})\b".encode()).match
_street_zh = re.compile(r"(?:.*[省市区县])?(.{2,}?[路街道巷弄]\d+号)").match
_date = re.compile(r"(\d{4})[-/.年](\d\d?)[-/.月](\d\d?)").match
_has_json_syntax = re.compile(r'["\\\[\]{}]|^[,: ]|^(?:true|false|null)[, ]').search
_has_han = re.compile("[一-鿿]").search
_in_marker = re.compile(rb"\[redacted:[\w.#-]*$").search
_letter_before = re.compile(rb"(?:[a-z]|[\xc3-\xd4][\x80-\xbf]|(?<![a-z])\d+[a-z]+\d+|[a-z]\d+)$").search
_title_word_before = re.compile(rb"\b[A-Z]\w+ $").search
_model_after = re.compile(rb" (?:[IVX]{2,}|[A-Z]?\d+)\b").match
_letter_after = re.compile(rb"\d*[a-z]|[\xc3-\xd4]").match
_other_number_before = re.compile(
    rb"(?:[a-z\d$]|\d[.,-]|\xe2\x82\xac|\xc2[\xa3\xa5]|(?:price|amount|total|cost|balance|quantity|(?<!ac)count"
    rb"""|order|item|product|sku)(?:[ _]?(?:ids?|number|no))?[\\"'*:=# \[]++)$"""
).search
_other_number_after = re.compile(rb"[a-z\d]|[.,]\d").match


class Value(NamedTuple):
    kind: Kind
    text: bytes


FormKind = Literal["name", "word", "street", "other", "secret"]  # a `word` is a name that is an ordinary word too


class Form(NamedTuple):
    """One way to write a value or a part of it, with its ASCII letters in lower case."""

    text: bytes
    kind: FormKind


class KnownValues:
    def __init__(self) -> None:
        self.values: set[Value] = set()
        self.size = 0
        self.stamp = object()  # another whenever a value is added
        self._by_anchor: dict[bytes, dict[Form, Value]] = {}

    def add(self, values: Iterable[Value]) -> None:
        for value in values:
            if value in self.values:
                continue
            if self.size > MAX_BYTES:
                lost("personal value", "too many in one conversation to look for again")
                return
            self.values.add(value)
            self.stamp = object()
            self.size += _FORM_BYTES + len(value.text)
            for form in _forms(value):
                if anchor := _anchor(form.text):
                    self._by_anchor.setdefault(anchor, {})[form] = value
                    self.size += _FORM_BYTES + len(form.text)

    def find(self, data: bytes) -> Iterator[tuple[int, int, bool]]:
        """The bounds of each recurrence, and whether it is a secret's."""
        folded = _folded(data)
        found = [
            (start, form)
            for low in range(0, len(data), _CHUNK)
            for form in self.forms_among(_words(folded[low : low + _CHUNK + _OVERLAP]))
            for start in _places(folded, form.text, low)
            if _stands_alone(folded, start, start + len(form.text), form)
        ]
        names = [(start, start + len(form.text)) for start, form in found if form.kind in ("name", "word")]
        starts, ends = {start for start, _ in names}, {end for _, end in names}
        for start, (text, kind) in found:
            end = start + len(text)
            if kind == "word" and not _is_name(data, start, end) and start - 1 not in ends and end + 1 not in starts:
                continue  # "brown" is a colour and MIA an airport, unless the rest of the name stands next to it
            if kind == "street" and (suffix := _street_word(folded, end)):
                end = suffix.end()
            yield start, end, kind == "secret"

    def forms_among(self, words: set[bytes]) -> list[Form]:
        """All that a text with these words can hold. One look at them spares each value a search of its own."""
        return [form for anchor in self._by_anchor.keys() & words for form in self._by_anchor[anchor]]

    def written_in(self, data: bytes) -> frozenset[Value]:
        folded = _folded(data)
        anchored = (self._by_anchor[anchor] for anchor in self._by_anchor.keys() & _words(folded))
        return frozenset(value for forms in anchored for form, value in forms.items() if form.text in folded)


def words_of(data: bytes) -> set[bytes]:
    return _words(_folded(data))


def _folded(data: bytes) -> bytes:
    return _ESCAPED_SPACE.sub(b"  ", data).lower()


def _words(folded: bytes) -> set[bytes]:
    words = {*folded.translate(_LETTERS_ONLY).split(), *folded.translate(_DIGITS_ONLY).split()}
    if not folded.isascii():
        words.update(map(str.encode, set(folded.translate(None, _ASCII).decode(errors="ignore"))))
    return words


def _is_name(data: bytes, start: int, end: int) -> bool:
    word = data[start:end]
    if _title_word_before(before(data, start, 32)) and _model_after(data, end):
        return False  # Canon Mark II
    return not word[:1].islower() and not (len(word) <= 3 and word.isascii() and word.isupper())


def _anchor(text: bytes) -> bytes:
    """A word that every occurrence has: its longest number, its longest word, or else its first character."""
    words = text.translate(_DIGITS_ONLY).split() or text.translate(_LETTERS_ONLY).split()
    return max(words, key=len) if words else text.decode(errors="ignore")[:1].encode()


def _places(folded: bytes, text: bytes, low: int) -> Iterator[int]:
    high = low + _CHUNK + len(text) - 1
    while (low := folded.find(text, low, high) + 1) > 0:
        yield low - 1


def _stands_alone(folded: bytes, start: int, end: int, form: Form) -> bool:
    """Whether this is no part of a longer word, a price, an order's id or a marker."""
    lead, first, last = before(folded, start, 32), form.text[0], form.text[-1]
    if lead.endswith(b"\\") or (b"[" in lead and _in_marker(lead)):
        return False
    if form.text.isdigit():
        return not (_other_number_before(lead) or _other_number_after(folded, end))
    is_han = first >= 0xE0
    if form.kind in ("name", "word"):
        return is_han or not (_letter_before(lead[-6:]) or _letter_after(folded, end))
    runs_on = last < 128 and folded[end : end + 1].isalnum()
    return not runs_on and (is_han or not lead[-1:].isalnum())


def _forms(value: Value) -> set[Form]:
    text = value.text.decode(errors="ignore").strip()
    forms = {"secret": _secret, "birth": _birth, "street": _address, "address": _address}.get(value.kind)
    spell = forms or (_code if value.kind in ("postcode", "number") else _name)
    # `bytes.lower` leaves É alone, so each case of such letters is a form of its own.
    return {
        Form(cased.encode().lower(), kind)
        for form, kind in spell(text)
        if not _has_json_syntax(form)  # it could be found between two strings, where a marker breaks the JSON
        for cased in (form, form.lower(), form.upper(), form.title())
        if len(cased.encode()) < _OVERLAP
    }


Spellings = Iterator[tuple[str, FormKind]]


def _name(text: str) -> Spellings:
    for part in _name_parts(text):
        if len(part) < 2 or part.lower() in NEVER_NAMES:
            continue
        if _has_han(part):
            yield part, "name"
            for surname in {part[0], part[: min(len(part) - 1, 2)]}:  # a few have two characters
                yield from ((surname + title, "name") for title in ("先生", "女士", "小姐"))
        else:
            yield part, "word" if len(part) <= 3 or part.lower() in ALSO_WORDS else "name"


def _address(text: str) -> Spellings:
    for index, part in enumerate(map(str.strip, _address_parts(text))):
        has_digit = any(map(str.isdigit, part))
        if len(part) >= 5 and (has_digit or (index == 0 and (" " in part or _has_han(part)))):
            yield part, "other"
        if street := _street(part):
            number, name = street.groups()
            if number:
                yield f"{number} {name}", "street"  # with "St" for "Street" too
                yield street[0].removeprefix(number).strip(" ."), "other"
        elif street := _street_zh(part):
            yield street[1], "other"
        if index and has_digit:
            yield from _code(part.rpartition(" ")[2])  # "PA 19122"


def _birth(text: str) -> Spellings:
    if len(text) >= 8:
        yield text, "other"
    if (date := _date(text)) and 1 <= int(date[2]) <= 12:
        year, month, day = map(int, date.groups())
        name = _MONTHS.split()[month - 1]
        forms = [date[0], f"{year}年{month}月{day}日", f"{day} {name} {year}", f"{name[:3]} {day}, {year}"]
        forms += [f"{name} {day}{ending}, {year}" for ending in ("", "st", "nd", "rd", "th")]
        forms += [f"{month}/{day}/{year}", f"{month:02}/{day:02}/{year}", f"{day:02}/{month:02}/{year}"]
        yield from ((form, "other") for form in forms)


def _code(text: str) -> Spellings:
    """Four digits are too often a year or an amount."""
    for form in {text, re.sub("[ .-]", "", text), re.sub(r"^(\d{5})-\d{4}$", r"\1", text)}:
        if len(form) >= 5 and any(map(str.isdigit, form)):
            yield form, "other"


def _secret(text: str) -> Spellings:
    if len(text) >= 6 and not text.replace(" ", "").replace("_", "").isalpha():
        yield text, "secret"
