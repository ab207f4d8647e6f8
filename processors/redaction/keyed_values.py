"""Where the value of a sensitive key ends, in JSON that may have been encoded several times, or in plain text."""

import re

from spanloom.processors.redaction.checks import before

_QUOTES = re.compile(rb'(?<!\\)(\\*+)"')
_STRUCTURE = re.compile(rb'[{}\[\]"]')
_SPACE = rb"(?:\s|\\+[nrt])*+"
# If its closing quote is missing, it ends with the JSON string around it.
_SINGLE_QUOTED = re.compile(rb"""(?:[^'"\\\n]|\\++[^\n"]|\\*+"(?!%s[,:\]}]))*+""" % _SPACE)
_SCHEMA = re.compile(
    rb'\{%s\\*"(?:type\\*": ?(?:\[|\\*"(?:string|integer|number|object|array|boolean)\b)'
    rb"|(?:anyOf|\$ref|description|title"
    rb'|m(?:in|ax)Length|format)\\*":)|\{%s\}|\[%s\]' % (_SPACE, _SPACE, _SPACE)
)
_NO_VALUE = re.compile(
    rb"(?i)(?:b|null|none|nil|true|false|str|string|int|required|optional|bearer|basic|=.*|\*+"
    rb"|\?|%s|%\(\w+\)s|\$\d)[.),;]*"  # a query's placeholders
)
_TOKEN_KEY = re.compile(rb"(?i)(?:(page|next|first|last|max|per|stop|eos|bos|pad)[_ -]?)?token(?:\W|\\[nrt])*$")
_NUMBER = re.compile(rb"-?\d+(?:\.\d+)?(?:[eE][+-]?\d+)?")
_NEXT_PAIR, _COMMA = re.compile(rb"[,;&][\w.-]+=|</"), re.compile(b",")
_IN_WORD = rb"[!#-%(-+\--:=?-\[\]-~]"
_REST_OF_WORD = re.compile(rb"(?:[{\[]%s*+|(?!%s)[,;&<>]%s++)++" % (_IN_WORD, _NEXT_PAIR.pattern, _IN_WORD))
_BETWEEN_STRINGS = re.compile(rb"%s[,:\]}](?:[-+.\deE\s,:\[\]{}]|\\+[nrt]|true|false|null)*+" % _SPACE)
_AFTER_KEY_AND_QUOTE = re.compile(rb"""[^\\](\\*["']) *:%s\1$""" % _SPACE)
_AFTER_JSON_KEY = re.compile(rb"""["'] *:%s$""" % _SPACE)


def _backslashes_before(data: bytes, place: int) -> int:
    lead = before(data, place, 64)
    return len(lead) - len(lead.rstrip(b"\\"))


def _string_end(data: bytes, start: int, limit: int) -> int:
    """The end of the text that a double quote opens just before `start`. Each encoding doubles the backslashes."""
    level = _backslashes_before(data, start - 1)
    for quote in _QUOTES.finditer(data, start, limit):
        count = len(quote[1])
        if count % (2 * level + 2) == level:
            return quote.end() - 1 - level
        if count % (level + 1) != level:  # the string around this one ends first
            return quote.start()
    return min(limit, len(data))


def end_of_string(data: bytes, start: int, limit: int) -> int:
    """The end of the text that a quote of either kind opens just before `start`, or else `limit`."""
    if data[start - 1] == ord('"'):
        return _string_end(data, start, limit)
    return found.end() if (found := _SINGLE_QUOTED.match(data, start, limit)) else start


def _is_language_token(data: bytes, start: int, end: int) -> bool:
    """In this field a `token` is as often a count, a piece of a word or a page cursor as a credential."""
    key = _TOKEN_KEY.search(before(data, start))
    if not key:
        return False
    is_count = end - start < 12 and _NUMBER.fullmatch(data, start, end)
    is_short = end - start < 6 and not re.search(rb"[\w-]$", before(data, start)[: key.start()])
    return bool(key[1] or is_count or is_short)


def quoted(data: bytes, start: int, end: int) -> int | None:
    if (key := _TOKEN_KEY.search(before(data, start))) and key[1]:
        return None  # before looking for the end, or each of many unclosed cursors would be read to the text's end
    end = end_of_string(data, start, len(data))
    if _BETWEEN_STRINGS.fullmatch(data, start, end) and not _AFTER_KEY_AND_QUOTE.search(before(data, start)):
        return None  # the quote closed a string such as "Enter your password:"
    return None if end == start or _is_language_token(data, start, end) else end


def bracketed(data: bytes, start: int, end: int) -> int | None:
    if _SCHEMA.match(data, start) or data.startswith(b"[REDACTED:", start):
        return None  # a tool's definition describes a password, and holds none
    depth, end = 0, start
    while mark := _STRUCTURE.search(data, end):
        end = mark.end()
        if mark[0] == b'"':
            end = data.find(b'"', _string_end(data, end, len(data))) + 1 or len(data)
        elif not (depth := depth + (1 if mark[0] in b"{[" else -1)):
            return end
    return len(data)


def bare(data: bytes, start: int, end: int) -> int | None:
    in_json = _AFTER_JSON_KEY.search(before(data, start))
    if cut := (_COMMA if in_json else _NEXT_PAIR).search(data, start, end):
        end = cut.start()
    elif not in_json and (rest := _REST_OF_WORD.match(data, end)):
        end = rest.end()  # outside JSON, a bracket is as good a character of a password as any
    return None if _NO_VALUE.fullmatch(data, start, end) or _is_language_token(data, start, end) else end


def spoken(data: bytes, start: int, end: int) -> int | None:
    end = start + len(data[start:end].rstrip(b".)"))
    return end if end - start >= 3 and data[start] not in b":=" else None
