"""The words that a text search finds. Scripts that are written without spaces are indexed by pairs of characters."""

import json
import re
import unicodedata
from collections.abc import Iterable
from operator import add
from typing import Any

import orjson

Term = tuple[tuple[str, bool], ...]
"""Words that one piece of text must have, each with whether a longer word may start with it."""

_UNSPACED = (
    "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3041-\u30fa\u30fc-\u30ff\u3400-\u9fff\uac00-\ud7a3\U00020000-\U0003ffff"
)
_RUN = re.compile(f"[{_UNSPACED}]+")
_WORD = re.compile(r"(?:[^\W_]|[\u0300-\u036f\u0900-\u0963\u0966-\u0dff])+")  # with the marks of Indic scripts
_ASCII = bytes(code if chr(code).isalnum() and code < 128 else 32 for code in range(256)).lower()
_KEY = re.compile(r'[{,](?:\s|\\+n)*+\\*+"[^\W\d]++\\*+"\s*:')  # in JSON that was cut short
_ESCAPES = re.compile(r"(?<!\\)(?:\\++(?:[nrt]|u[0-9a-fA-F]{4}))+")
_DATA_KEY = re.compile(r"[\d@]")
_STRUCTURE = {  # what a message's frame says under these keys. Any other value there is someone's data.
    "role": {"system", "developer", "user", "assistant", "model", "tool"},
    "finish_reason": {"stop", "length", "tool_call", "tool_calls"},
    "type": {"text", "tool_call", "tool_call_response", "reasoning", "function", "object", "string"},
}
_MAX_LETTERS = 40
_MIN_PREFIX = 3


def words_in(value: Any) -> str:
    """The distinct words in a value's text, between spaces. JSON inside a string is opened, and its keys left out."""
    spaced, runs = _divided(" ".join(texts_in(value)))
    found = set(spaced)
    if found and max(map(len, found)) > _MAX_LETTERS:
        found = {word[:_MAX_LETTERS] for word in found}
    for run in runs:
        found.update(map(add, run, run[1:]), run[-1])
    return " ".join(found)


def terms_of(typed: str) -> list[Term]:
    """What stands between spaces is a term: `mei@example.com` has three words, and a phrase in Chinese its pairs."""
    terms = []
    for text in typed.split():
        spaced, runs = _divided(text)
        words = [(word[:_MAX_LETTERS], len(word) >= _MIN_PREFIX) for word in spaced]
        for run in runs:
            words += [(pair, False) for pair in map(add, run, run[1:])] or [(run, True)]
        terms += [tuple(dict.fromkeys(words))] if words else []
    return list(dict.fromkeys(terms))


def texts_in(value: Any) -> Iterable[str]:
    """Its strings and numbers, and those keys that are data, as an id is."""
    found, values = [], [value]
    for each in values:
        if (kind := type(each)) is str:
            if each[:1] in ("{", "["):
                try:
                    values.append(orjson.loads(each))
                    continue
                except ValueError:
                    each = _KEY.sub(" ", each)
            found.append(each)
            if "\\" in each:  # JSON inside other text, or else a path such as C:\new
                found.append(_ESCAPES.sub(_unescaped, each))
        elif kind is dict:
            for key, inner in each.items():
                if type(inner) is not str or inner not in _STRUCTURE.get(key, ()):
                    values.append(inner)
                if not key.isalpha() and _DATA_KEY.search(key):
                    found.append(key)
        elif kind is list:
            values += each
        elif kind in (int, float):
            found.append(str(each))
    return found


def _unescaped(escapes: re.Match[str]) -> str:
    return str(json.loads('"' + re.sub(r"\\+", r"\\", escapes[0]) + '"'))  # unlike orjson, it takes half a pair


def _divided(text: str) -> tuple[list[str], list[str]]:
    """The words, and the runs of characters that have no spaces between their words."""
    if text.isascii():
        return text.encode().translate(_ASCII).decode().split(), []
    text = unicodedata.normalize("NFKC", text).casefold()
    return _WORD.findall(_RUN.sub(" ", text)), _RUN.findall(text)
