r"""Text with its disguises taken off: `\u0040`, `%40`, full-width digits and unusual spaces."""

import re
import unicodedata
from bisect import bisect_right
from functools import cached_property, lru_cache
from itertools import accumulate

_INVISIBLE = "\u00ad\u200b\u200c\u200d\u2060\ufeff"
_SPACES = "\u00a0\u2007\u2009\u202f\u3000"
_DASHES = "\u2010\u2011\u2012\u2013\u2212"
_PLAIN = {**dict.fromkeys(_INVISIBLE, ""), **dict.fromkeys(_SPACES, " "), **dict.fromkeys(_DASHES, "-")}

# RE2 patterns that say when a view is worth building.
DISGUISED = (
    rf"\\u[0-9a-fA-F]{{4}}|[０-９＠-Ｚａ-ｚ]|[＋．－]\w|[\d)][{_SPACES}{_DASHES}][\d(]|[\w@.][{_INVISIBLE}]+[\w@.]"
)
PERCENT_ENCODED = "%(?:40|2[02BbCc]|3[AaDd])"

_ODD = b"|".join(re.escape(char.encode()) for char in _PLAIN)
_DISGUISE = rb"\\\\{0,7}u[0-9a-fA-F]{4}|\xef\xbc[\x8b\x8d\x8e\x90-\x99\xa0-\xba]|\xef\xbd[\x81-\x9a]|" + _ODD
_split = re.compile(b"(%s)" % _DISGUISE).split
_split_with_percent = re.compile(b"(%s|%%[2-7][0-9a-fA-F])" % _DISGUISE).split


@lru_cache(maxsize=8192)
def _plain(disguise: bytes) -> bytes:
    if disguise.startswith(b"%"):
        return chr(int(disguise[1:], 16)).replace('"', "'").replace("\\", "/").encode()
    char = chr(int(disguise[-4:], 16)) if disguise.startswith(b"\\") else disguise.decode()
    if char in '"\\':  # these stay escaped, to the depth at which they stood
        return b"\\" * (2 * disguise.count(b"\\") - 1) + char.encode()
    if char in "＋－．" or "０" <= char <= "９" or "＠" <= char <= "Ｚ" or "ａ" <= char <= "ｚ":
        char = unicodedata.normalize("NFKC", char)
    return _PLAIN.get(char, char).encode("utf-8", "replace")


class View:
    def __init__(self, original: bytes, percent: bool = False) -> None:
        self._pieces = (_split_with_percent if percent else _split)(original)  # every second one is a disguise
        self._plain_pieces = self._pieces.copy()
        self._plain_pieces[1::2] = map(_plain, self._pieces[1::2])
        self.data = b"".join(self._plain_pieces)

    @cached_property
    def _starts(self) -> tuple[list[int], list[int]]:
        return [0, *accumulate(map(len, self._plain_pieces))], [0, *accumulate(map(len, self._pieces))]

    def original(self, start: int, end: int) -> tuple[int, int]:
        """The bounds in the original of a part of the view. They never split a disguise."""
        here, there = self._starts
        first, last = bisect_right(here, start) - 1, bisect_right(here, end - 1) - 1
        return (
            there[first] + (0 if first % 2 else start - here[first]),
            there[last + 1] if last % 2 else there[last] + end - here[last],
        )
