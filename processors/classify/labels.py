"""Tells metadata from content by an attribute's name and the shape of its value.

The patterns match a whole text, and are written for RE2 too: the Collector's rules are generated from them.
"""

import re
from collections.abc import Iterable, Mapping
from enum import StrEnum
from functools import cache, lru_cache
from typing import Any, NamedTuple

import re2

from spanloom.core.frozen import dumps
from spanloom.processors.classify import tables as T
from spanloom.semconv import attributes as A
from spanloom.semconv.shapes import MAX_LABEL, WORD

WITHHELD = "[content withheld]"
SHORTEST_QUOTE = 4
"""A shorter text may stand in a name by chance."""


class Writer(StrEnum):
    """Who wrote an attribute, which decides how far it is doubted."""

    LIBRARY = "an AI library"
    UNKNOWN = "an AI library or the application"
    APPLICATION = "the application, in agent work and under a scope that also records model calls"


def _any(words: Iterable[str]) -> str:
    return f"(?:{'|'.join(re.escape(word) for word in sorted(set(words)))})"


# Values

_QUOTED = rf"""["']{WORD}["']"""
_CAPITALISED = r"[A-Z][\w&/-]*"
_ROLE = r"(?:agent|assistant|bot|chain|crew|graph|pipeline|team|tool|workflow)"
# One letter each, so that a string of them is a set, for the Collector too.
_NUMBER, _OUTCOME, _CODE, _WORD, _LIST, _TITLE, _COUNTS = "nocwltu"
_LABEL = _CODE + _WORD + _LIST
SHAPES = {
    _NUMBER: rf"-?\d+(?:\.\d+)?(?:e[+-]?\d+)?|(?i:true|false|none|null)|\{{\}}|\[\]|{re.escape(WITHHELD)}|",
    _OUTCOME: f"(?i:{_any(T.OUTCOMES)})",
    _CODE: r"[A-Z]{1,4}-?\d[\dA-Z-]{0,16}",
    _WORD: WORD,
    _LIST: rf"{_QUOTED}|\[(?:{_QUOTED}(?:, ?)?)+\]|\[[\d.,-]+\]",
    _TITLE: rf"{_CAPITALISED}(?: {_CAPITALISED}){{1,3}}|(?:[\w-]+ ){{1,2}}{_ROLE}|[\w-]*[^\x00-\x7f]{{1,10}}[\w-]*",
    _COUNTS: r'\{(?:"\w+":|null|[ \d.,{}e+-])*\}',
}
"""A number or nothing; an outcome; a code such as `A7`; a word; a list of words; a title; JSON of numbers."""
TEXT = "x"
"""The shape of every other value."""
_EVERY = "".join((*SHAPES, TEXT))
_SHAPE = re.compile("|".join(f"(?P<{letter}>{pattern})" for letter, pattern in SHAPES.items()), re.ASCII)

# Names

KEY = r"[\w.:/-]*"
_KEY = re.compile(KEY, re.ASCII)


def _ending(words: Iterable[str]) -> str:
    """One of the words or its plural, at the end of a longer name in any style."""
    words = tuple(words)
    return rf"{KEY}(?:[._-]{_any(words)}|[a-z]{_any(word.capitalize() for word in words)})s?"


CONTENT_NAME = (
    f"{_any((*A.CONTENT, *T.CONTENT_KEYS, *T.CONTENT_RENAMES, *T.DISCARDED))}"
    rf"|(?:{_any(T.CONTENT_PREFIXES)}|{_any(T.INDEXED)}\.\d).*"
)
"""Content, whatever the value."""
TRUSTED_NAME = rf"{_any((*A.IDENTITIES, *A.CORRELATION.values(), *T.TRUSTED))}|spanloom\..*"
"""Metadata, whatever the value, unless it is a `CONTENT_NAME`."""
SAYS_CONTENT = rf"{_any(T.CONTENT_WORDS)}s?|{_ending(T.CONTENT_WORDS)}"
_HOLDS_VALUES = rf"(?:{KEY}\.)?{_any(T.CONTAINER_WORDS)}s?\.{KEY}"


class NameRule(NamedTuple):
    name: str
    shapes: str
    private: bool = False


_DOUBTING = (
    NameRule(KEY, _OUTCOME),
    NameRule(_any(A.REGISTRY), _NUMBER + _LABEL + _TITLE),
    NameRule(f"{KEY}(?i:{_any(T.MEASURE_WORDS)}){KEY}", _NUMBER + _COUNTS),
    NameRule(f"{SAYS_CONTENT}|{_HOLDS_VALUES}", _EVERY, private=True),
    NameRule(KEY, _NUMBER),
    NameRule(f"{_any(T.BARE_LABELS)}|{_ending(T.LABEL_WORDS)}", _LABEL),
    NameRule(f"{KEY}(?i:{_any(T.NAMED_THINGS)}[._]?names?)", _LABEL + _TITLE),
    NameRule(f"{_any(T.NAMESPACES)}{KEY}", _EVERY, private=True),
)
_PROTOCOL = rf"{_any(T.PROTOCOL_NAMESPACES)}\.{KEY}"
_OTHERWISE = NameRule(KEY, _EVERY, private=True)
RULES = {
    # The application can add an attribute to a library's span, and a code under a name of its own is taken for one.
    Writer.LIBRARY: (*_DOUBTING, NameRule(_PROTOCOL, _LABEL), NameRule(rf"\w+\.{KEY}", _CODE), _OTHERWISE),
    Writer.UNKNOWN: (
        NameRule(rf"(?:http|url|user_agent)\.{KEY}", _EVERY),
        *_DOUBTING,
        NameRule(KEY, _CODE + _WORD),
        _OTHERWISE,
    ),
    Writer.APPLICATION: (
        NameRule(KEY, _NUMBER + _OUTCOME),
        NameRule(SAYS_CONTENT, _EVERY, private=True),
        NameRule(KEY, _EVERY),
    ),
}
"""The first rule that fits an attribute's name and its value's shape decides."""

# Names of spans and events

_IDENTIFIER = r"[\w.:/@()<>{}+-]*(?:\w[_./:-][\w(]|/|\d\w|[a-z][A-Z])[\w.:/@()<>{}+-]*"
_FIRST = r"(?:[a-z][\w.:/-]*|[A-Z]{3,})"
_PLAIN_NAME = (
    rf"[\w.:/@()<>{{}}+-]*|{_FIRST}(?: (?:{_any(T.OPERATION_WORDS)}|{_IDENTIFIER})){{1,4}}"
    rf"|(?:{_FIRST} ){{0,2}}(?:[a-z]+[_/][a-z_/]+|executor\.process) {WORD}|(?i:{_any(T.OPERATION_WORDS)}) \d{{1,4}}"
)
_SHORT_NAME = r"\S{0,64}(?: \S{1,64}){0,5}"
NAMES = {Writer.LIBRARY: _PLAIN_NAME, Writer.UNKNOWN: _SHORT_NAME}
"""A library's name is made of identifiers and words for operations. Any other may be a phrase, but no sentence."""


def shape_of(value: Any) -> str:
    if isinstance(value, str):
        found = _SHAPE.fullmatch(value) if len(value) <= MAX_LABEL else None
        return (found and found.lastgroup) or TEXT
    if isinstance(value, list | tuple | dict):
        return shape_of(dumps(value).decode())
    return _NUMBER if isinstance(value, int | float | None) else TEXT


def is_key(name: str) -> bool:
    """False for an attribute name that may be text itself."""
    return len(name) <= MAX_LABEL and _KEY.fullmatch(name) is not None


def is_content(name: str, value: Any, writer: Writer) -> bool:
    if len(name) > MAX_LABEL:
        return writer is not Writer.APPLICATION
    allowed = _allowed_shapes(name, writer)
    return not allowed or (len(allowed) < len(_EVERY) and shape_of(value) not in allowed)


def only_metadata(fields: Mapping[str, Any], writer: Writer) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if not is_content(name, value, writer)}


def is_plain_name(name: str, writer: Writer) -> bool:
    if writer not in NAMES or name == WITHHELD:
        return True
    return len(name) <= MAX_LABEL and _plain_names(writer).fullmatch(name.encode(errors="replace")) is not None


@cache
def _plain_names(writer: Writer) -> Any:
    return re2.compile(NAMES[writer].encode())  # `re` would backtrack over a few long identifiers


def says_content(name: str) -> bool:
    """Whether the name alone shows that the value is content."""
    return len(name) <= MAX_LABEL and TEXT not in _allowed_shapes(name, Writer.APPLICATION)


@lru_cache(maxsize=4096)
def _allowed_shapes(name: str, writer: Writer) -> frozenset[str]:
    if re.fullmatch(CONTENT_NAME, name, re.DOTALL):
        return frozenset()
    if re.fullmatch(TRUSTED_NAME, name, re.DOTALL):
        return frozenset(_EVERY)
    private: dict[str, bool] = {}
    for rule in RULES[writer]:
        if re.fullmatch(rule.name, name, re.ASCII):
            private = dict.fromkeys(rule.shapes, rule.private) | private
    return frozenset(shape for shape in _EVERY if not private.get(shape, writer is not Writer.APPLICATION))
