r"""Text with its disguises taken off: `\u0040`, `%40`, `+` in a form, full-width digits and unusual spaces."""

import re
import unicodedata
from bisect import bisect_right
from codecs import raw_unicode_escape_decode  # by its name, the codec would be imported on first use
from contextlib import suppress
from functools import cached_property, lru_cache
from itertools import accumulate, pairwise

import re2

_INVISIBLE = "\u00ad\u200b\u200c\u200d\u2060\ufeff"
_SPACES = "\u00a0\u2007\u2009\u202f\u3000"
_DASHES = "\u2010\u2011\u2012\u2013\u2212"
_PLAIN = {**dict.fromkeys(_INVISIBLE, ""), **dict.fromkeys(_SPACES, " "), **dict.fromkeys(_DASHES, "-")}

# RE2 patterns that say when a view is worth building.
DISGUISED = (
    rf"\\u[0-9a-fA-F]{{4}}|[０-９＠-Ｚａ-ｚ]|[＋．－]\w|[\d)][{_SPACES}{_DASHES}][\d(]|[\w@.][{_INVISIBLE}]+[\w@.]"
)
FORM_ENCODED = r"%(?:0[9AaDd]|2[0-9A-Fa-f]|3[AaDdFf]|40|[57][BbDd]|[C-Ec-e][0-9A-Fa-f]%)|[\w\]]=\+?[\w.~*()-]+\+[\w(]"

_ODD = b"|".join(re.escape(char.encode()) for char in _PLAIN)
_DISGUISE = rb"\\\\{0,7}u[0-9a-fA-F]{4}|\xef\xbc[\x8b\x8d\x8e\x90-\x99\xa0-\xba]|\xef\xbd[\x81-\x9a]|" + _ODD
_split = re.compile(b"(%s)" % _DISGUISE).split
_split_form = re.compile(b"(%s|%%(?:0[9AaDd]|[2-9A-Fa-f][0-9a-fA-F])|\\+)" % _DISGUISE).split
# Escapes of ASCII, of look-alikes, and those encoded three times. The codec would also take Python's \U for one.
_CODES = "|".join(f"{ord(char):04x}" for char in _PLAIN)
_SPECIAL = rf"\\U|\\\\\\u|\\u(?i:00[0-7]|ff(?:0[bde]|1\d|[2-5])|{_CODES})".encode()
_find_cut = re.compile(rb" |[^\\](?=[\\%+])").search  # no disguise spans such a place
_PART_BYTES = 4096


@lru_cache(maxsize=8192)
def _plain(disguise: bytes) -> bytes:
    if disguise.startswith(b"%"):
        return bytes.fromhex(disguise[1:].decode()).replace(b'"', b"'").replace(b"\\", b"/")
    if disguise == b"+":
        return b" "
    char = chr(int(disguise[-4:], 16)) if disguise.startswith(b"\\") else disguise.decode()
    if char in '"\\':  # these stay escaped, to the depth at which they stood
        return b"\\" * (2 * disguise.count(b"\\") - 1) + char.encode()
    if char in "＋－．" or "０" <= char <= "９" or "＠" <= char <= "Ｚ" or "ａ" <= char <= "ｚ":
        char = unicodedata.normalize("NFKC", char)
    return _PLAIN.get(char, char).encode("utf-8", "replace")


def _unescaped(part: bytes) -> bytes | None:
    """The plain text at the speed of a codec, if its only disguises are escapes of letters such as Chinese ones."""
    if not part.isascii() or re2.search(_SPECIAL, part):
        return None
    with suppress(UnicodeError):
        return raw_unicode_escape_decode(part.replace(b"\\\\u", b"\\u"))[0].encode()
    return None


class _Part:
    """A few kB of a view. Most hold no finding, and never need to know where their disguises were."""

    def __init__(self, original: bytes, form: bool) -> None:
        self._original, self._form = original, form
        quick = None if form and (b"%" in original or b"+" in original) else _unescaped(original)
        self.data = b"".join(self._pieces[0]) if quick is None else quick

    @cached_property
    def _pieces(self) -> tuple[list[bytes], list[bytes]]:
        pieces = (_split_form if self._form else _split)(self._original)  # every second one is a disguise
        plain = pieces.copy()
        plain[1::2] = map(_plain, pieces[1::2])
        return plain, pieces

    @cached_property
    def _starts(self) -> list[list[int]]:
        return [[0, *accumulate(map(len, pieces))] for pieces in self._pieces]

    def source(self, place: int) -> tuple[int, int]:
        """The bounds in the original of what became one byte."""
        here, there = self._starts
        piece = bisect_right(here, place) - 1
        start = there[piece] + place - here[piece]
        return (there[piece], there[piece + 1]) if piece % 2 else (start, start + 1)


class View:
    def __init__(self, original: bytes, form: bool = False) -> None:
        self._there = [0]
        while cut := _find_cut(original, self._there[-1] + _PART_BYTES):
            self._there.append(cut.end())
        self._parts = [_Part(original[low:high], form) for low, high in pairwise([*self._there, len(original)])]
        self._here = [0, *accumulate(len(part.data) for part in self._parts)]
        self.data = b"".join(part.data for part in self._parts)

    def original(self, start: int, end: int) -> tuple[int, int]:
        """The bounds in the original of a part of the view. They never split a disguise."""
        return self._source(start, 0), self._source(end - 1, 1)

    def _source(self, place: int, edge: int) -> int:
        index = bisect_right(self._here, place) - 1
        return self._there[index] + self._parts[index].source(place - self._here[index])[edge]
