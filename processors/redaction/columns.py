"""Finds the values under a table's telling headers: Markdown, CSV, SQL and pandas output, lists of rows."""

import re
from collections.abc import Callable, Iterator, Sequence

from spanloom.processors.redaction.checks import before
from spanloom.processors.redaction.personal import Field, Search
from spanloom.processors.redaction.personal_keys import Kind, fits, is_person

Cell = tuple[int, int]
Row = tuple[list[Cell], int]  # and where the next one starts
Table = tuple[Sequence[bytes], Sequence[Sequence[Cell]], int]
_NO_TABLE: Table = (), (), 0

_QUOTE = r"""\\*["']"""
_DELIMITERS = (r"\|", "│", r"\t|\\+t", ",", ";")
_NEWLINE = r"\r?\n|(?:\\+r)?\\+n"
_LONGEST_HEADER = 2048

_newline = re.compile(_NEWLINE.encode())
_rest_of_header = re.compile(rf"(?:[^\\\r\n:?!{{}}]++|\\++[^rn])*+({_NEWLINE})".encode()).match
_delimiter = re.compile("|".join(f"({each})" for each in _DELIMITERS).encode())
_CELLS = [
    re.compile(
        rf"""[ ]*+(?:(?P<q>\\*+")(?P<quoted>(?:(?!{_NEWLINE})[^"]|(?P=q)(?P=q)){{0,400}}?)(?P=q)[ ]*+"""
        rf"""(?={each}|{_NEWLINE}|\\*+"[,}}\]]|$)|(?P<bare>(?:(?!{each}|{_NEWLINE})(?:[^"\\]|\\++[^"]|(?:\\\\)*+\\")"""
        rf""")*+))(?P<more>{each})?""".encode()
    ).match
    for each in _DELIMITERS
]
_rule_line = re.compile(rf"(?:[-+|:= ]|\xe2\x94.)++(?:{_NEWLINE})".encode("latin-1"), re.DOTALL).match
_is_label = re.compile(rb"(?:[\w\x80-\xff#/.()'-]++(?: [\w\x80-\xff#/()-]++){0,3})?").fullmatch
_ITEM = r"""(?P<q>\\*+["'])(?P<quoted>(?:[^\\"']|(?!(?P=q))\\*+.)*+)(?P=q)|(?P<bare>[\w.+-]++)"""
_SPACE = r"(?:\s|\\+n)*+"
_item = re.compile(rf"{_SPACE}(?:{_ITEM}){_SPACE}(?:(?P<more>,)|[\])])".encode()).match
_next_row = re.compile(rf"{_SPACE},{_SPACE}(?:{_QUOTE}\w+{_QUOTE}: ?\[{_SPACE})?[\[(]".encode()).match
_pair = re.compile(  # a row of two cells, which may be a key and its value
    rf"\| *+\**+([^|*\\\n]{{1,48}}?)\** *+\|([^|\\\n\"]{{1,400}})\|(?! *+[^\s\\\"']|(?:{_NEWLINE})\| ?:?-)".encode()
).match
_numbered = re.compile(rb"\d+ ").match


def pattern(keys: str) -> str:
    """An RE2 pattern for one of `keys` as a header. Asking what comes before it would slow the pass over every text."""
    next_list = rf"""[\])](?:\s|\\+n)*,(?:\s|\\+n)*(?:{_QUOTE}\w+{_QUOTE}: ?)?[\[(]"""
    return (
        rf"(?i:{keys})(?:\** *(?:\||│)"
        rf"""|(?:{_QUOTE})?(?: *(?:[,;\t]|\\+t)[^.:?!{{}}\[\]\n]*?| *)(?:{_NEWLINE})"""
        rf"|{_QUOTE}[^:\[\]()]*{next_list}"
        rf"|(?: +\w+)+(?:{_NEWLINE})\d+  )"
    )


def read(kind_of: Callable[[bytes], Kind | None], data: bytes, search: Search) -> Iterator[Field]:
    place = 0
    while bounds := search(place):
        start, place = bounds
        for layout in (_listed, _delimited, _aligned):
            labels, rows, stop = layout(data, start)
            if rows:
                yield from _fields(data, labels, rows, kind_of)
                place = max(place, stop)
                break
        if pair := _pair(data, max(0, data.rfind(b"|", max(0, start - 48), start))):
            yield from _fields(data, [pair[1]], [[pair.span(2)]], kind_of)


def _fields(
    data: bytes, labels: Sequence[bytes], rows: Sequence[Sequence[Cell]], kind_of: Callable[[bytes], Kind | None]
) -> Iterator[Field]:
    kinds = [None if (kind := kind_of(label)) == "any name" and not is_person(labels) else kind for label in labels]
    for row in rows:
        for kind, (start, end) in zip(kinds, row, strict=True):
            value = data[start:end]
            start += len(value) - len(value.lstrip(b" "))
            if kind and (value := value.strip(b" ")) and fits(kind, value):
                yield Field(start, start + len(value), kind)


def _row(data: bytes, place: int, cell: Callable[[bytes, int], re.Match[bytes] | None]) -> Row:
    cells = []
    while found := cell(data, place):
        cells.append(found.span("bare" if found["quoted"] is None else "quoted"))
        place = found.end()
        if not found["more"]:
            return cells, place
    return [], place


def _listed(data: bytes, start: int) -> Table:
    """A list of names, and then lists of values."""
    lead = before(data, start + 1, _LONGEST_HEADER)
    opening = max(lead.rfind(b"["), lead.rfind(b"("))
    header, place = _row(data, start + 2 - len(lead) + opening, _item)
    rows = []
    while opening >= 0 and place > start and (following := _next_row(data, place)):
        row, after = _row(data, following.end(), _item)
        if len(row) != len(header) or not row:
            break
        rows.append(row)
        place = after
    return [data[low : min(high, low + 48)] for low, high in header], rows, place


def _header(data: bytes, start: int) -> tuple[bytes, int]:
    """The line around a match, and where the next one starts."""
    if not (rest := _rest_of_header(data, start + 1, start + _LONGEST_HEADER)):
        return b"", 0
    *above, line = _newline.split(before(data, rest.start(1), _LONGEST_HEADER))
    is_in_body = above and above[-1].endswith(b"|")
    return (b"", 0) if is_in_body else (line, rest.end())


def _delimited(data: bytes, start: int) -> Table:
    line, place = _header(data, start)
    # What comes before a table may share its first line, so the header is read from its end.
    if not line or not (marks := list(_delimiter.finditer(line, max(0, len(line) - 64)))):
        return _NO_TABLE
    index = (marks[-1].lastindex or 1) - 1
    pieces = re.split(_DELIMITERS[index].encode(), line)
    rows: list[list[Cell]] = []
    while True:
        if rule := _rule_line(data, place):
            place = rule.end()
            continue
        row, after = _row(data, place, _CELLS[index])
        if not 2 <= len(row) <= len(pieces) or (rows and len(row) != len(rows[0])):
            break
        if not rows:
            first, *others = (piece.strip(b' *`"\\') for piece in pieces[-len(row) :])
            labels = [re.split(rb'[":]', first)[-1].strip(), *others]
            if not all(len(label) <= 48 and _is_label(label) for label in labels):
                break
        rows.append(row)
        if not (newline := _newline.match(data, place := after)):
            break
        place = newline.end()
    return (labels, rows, place) if rows else _NO_TABLE


def _aligned(data: bytes, start: int) -> Table:
    """As pandas prints it: numbered rows, and each column set right under its header."""
    line, place = _header(data, start)
    line = line.rpartition(b'"')[2]
    words = list(re.finditer(rb"\S+", line)) if line.startswith(b"  ") else []
    rows = []
    while words and (number := _numbered(data, place)):
        text = data[place : place + 4 * len(line)].decode(errors="surrogateescape")[: len(line)]
        if len(text) < len(line) or re.search(r'["\\\n]|\[R', text):  # a marker has moved the columns
            break
        edges = [place + len(text[: word.end()].encode(errors="surrogateescape")) for word in words]
        rows.append(list(zip([number.end(), *edges], edges, strict=False)))
        if not (newline := _newline.match(data, place := edges[-1])):
            break
        place = newline.end()
    return [word[0][:48] for word in words], rows, place
