"""Finds words without which a pattern cannot match.

Go's regular expressions cost microseconds for each byte, and its substring search next to nothing.
"""

import re
from collections.abc import Iterable
from re import _constants as ops
from re import _parser
from typing import Any

Words = frozenset[str]
_EMPTY = frozenset({""})
_MAX_WORDS = 100
_MAX_CLASS = 6
_SHORTEST, _LONG_ENOUGH = 3, 5


def _exact(node: tuple[Any, Any]) -> Words | None:
    """All that a node can match, in lower case, if that is little."""
    op, argument = node
    if op is ops.LITERAL:
        return frozenset({chr(argument).lower()})
    if op is ops.AT:
        return _EMPTY
    if op is ops.IN and len(argument) <= _MAX_CLASS:
        return _union(map(_exact, argument))
    if op is ops.BRANCH:
        return _union(map(_exact_sequence, argument[1]))
    if op is ops.SUBPATTERN:
        return _exact_sequence(argument[-1])
    if op is ops.MAX_REPEAT and argument[:2] == (0, 1):
        return _union([_EMPTY, _exact_sequence(argument[2])])
    return None


def _exact_sequence(nodes: Iterable[Any]) -> Words | None:
    words = _EMPTY
    for node in nodes:
        if (more := _exact(node)) is None or len(words) * len(more) > _MAX_WORDS:
            return None
        words = frozenset(start + end for start in words for end in more)
    return words


def _union(sets: Iterable[Words | None]) -> Words | None:
    parts = list(sets)
    return None if None in parts else frozenset().union(*parts)


def _without_longer(words: Words) -> Words:
    return frozenset(word for word in words if not any(other != word and other in word for other in words))


def _worth(words: Words) -> tuple[int, int]:
    """Long words are rare, and so are signs that JSON does not use. Of equally rare sets, the smallest is cheapest."""
    rarity = (len(word.encode()) + 2 * sum(char in "@=+" for char in word) for word in words)
    return min(*rarity, _LONG_ENOUGH), -len(words)


def _required(nodes: list[Any]) -> Words:
    runs = (nodes[start:end] for start in range(len(nodes)) for end in range(start + 1, len(nodes) + 1))
    candidates = [_EMPTY, *filter(None, map(_exact_sequence, runs))]
    for op, argument in nodes:
        if op is ops.BRANCH:
            candidates.append(frozenset().union(*(_required(list(branch)) for branch in argument[1])))
        elif op is ops.SUBPATTERN or (op is ops.MAX_REPEAT and argument[0]):
            candidates.append(_required(list(argument[-1])))
    return max(map(_without_longer, candidates), key=_worth)


def keywords(pattern: str) -> list[str]:
    """Every match of the RE2 pattern, in lower case, holds one of these. The list is empty if none are rare."""
    for_python = re.sub(r"\\x\{(\w+)\}", lambda code: chr(int(code[1], 16)), pattern)
    for_python = re.sub(r"\\p(?:L|\{\w+\})", r"\\w", for_python)
    words = _required(list(_parser.parse(for_python)))
    return sorted(words) if _worth(words)[0] >= _SHORTEST else []
