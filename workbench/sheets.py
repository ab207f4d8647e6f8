"""Reads a table as a spreadsheet or a script saves it: CSV with any usual separator, JSON Lines or a JSON array."""

import csv
import json
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from spanloom.core.errors import UserError

_SEPARATORS = ",;\t|"
_LINES_ABOVE = 50  # of titles and notes, before the header
_UNDECODED = re.compile("[\udc80-\udcff]")
_BLANKS = " \t\u00a0\u202f\u3000\u200b\ufeff\x1a"
_AS_TEXT = re.compile(r'="(.*)"|\'(.*)', re.DOTALL)  # how a spreadsheet is kept from reading an id as a number


class SheetRow(NamedTuple):
    line: int  # where it starts; in a JSON array, its place
    values: dict[str, Any]  # by field; from CSV, texts that are not empty
    problem: str | None = None


@dataclass
class Sheet:
    """`fields` gives the field of each heading, as `heading` spells it. A header has one of the `keys`."""

    fields: Mapping[str, str]
    keys: Collection[str]
    ignored: dict[str, None] = field(default_factory=dict)
    """The other headings that were met."""
    is_json: bool = False

    def rows(self, data: bytes) -> Iterator[SheetRow]:
        if data.startswith((b"PK\3\4", b"\xd0\xcf\x11\xe0")):
            raise UserError("it is a workbook or an archive; save the sheet as CSV UTF-8")
        try:
            text = data.decode(json.detect_encoding(data), "surrogateescape")
        except UnicodeError:
            raise UserError("it is not text; save it as CSV UTF-8") from None
        lines = re.findall(r"[^\r\n]*(?:\r\n|[\r\n])|[^\r\n]+", text)
        self.is_json = bool(re.match(r"\s*(?:(?:#|//|```).*\s*)?(\{|\[\s*[{\]])", text))
        for row in self._of_json(text, lines) if self.is_json else self._of_csv(lines):
            if any(isinstance(value, str) and _UNDECODED.search(value) for value in row.values.values()):
                yield SheetRow(row.line, {}, "it is not UTF-8; save the file as CSV UTF-8")
            else:
                yield row

    def _field(self, name: str) -> str | None:
        return self.fields.get(heading(name))

    def _of_json(self, text: str, lines: list[str]) -> Iterator[SheetRow]:
        try:
            whole = json.loads(text)
        except (ValueError, RecursionError) as error:
            if text.lstrip().startswith("["):
                raise UserError(f"it is not JSON: {error}") from None
        else:
            yield from (self._of_object(*each) for each in enumerate(whole if isinstance(whole, list) else [whole], 1))
            return
        for number, line in enumerate(lines, 1):
            try:
                if line := line.strip(_BLANKS + "\r\n"):
                    yield self._of_object(number, json.loads(line))
            except (ValueError, RecursionError) as error:
                yield SheetRow(number, {}, f"it is not JSON: {getattr(error, 'msg', 'it is nested too deeply')}")

    def _of_object(self, number: int, value: Any) -> SheetRow:
        if not isinstance(value, dict):
            return SheetRow(number, {}, "it is not a JSON object")
        self.ignored |= dict.fromkeys(key for key in value if not self._field(key))
        named = [(name, each) for key, each in value.items() if (name := self._field(key)) and each not in (None, "")]
        if len(values := dict(named)) < len(named):
            return SheetRow(number, {}, "two of its keys name the same field")
        return SheetRow(number, values)

    def _of_csv(self, lines: list[str]) -> Iterator[SheetRow]:
        separator, start, header = self._header(lines)
        columns = [self._field(name) for name in header]
        if twice := [name for name in columns if name and columns.count(name) > 1]:
            raise UserError(f"line {start} has two columns for {twice[0]}")
        self.ignored |= dict.fromkeys(name for name in header if name and not self._field(name))
        for number, cells in _records(lines, start, separator):
            if cells is None:
                yield SheetRow(number, {}, "a quotation mark is not closed")
            elif any(cells[len(columns) :]):
                yield SheetRow(number, {}, f"it has more cells than the header; quote any text with {separator!r}")
            elif any(cells) and cells != header and not (cells[0].startswith("# ") and not any(cells[1:])):
                values = {name: cell for name, cell in zip(columns, cells, strict=False) if name and cell}
                yield SheetRow(number, values)

    def _header(self, lines: list[str]) -> tuple[str, int, list[str]]:
        """The separator, and the header's line and cells."""
        for number, line in enumerate(lines[:_LINES_ABOVE], 1):
            for separator in _SEPARATORS:
                for _, cells in _records([line], 0, separator):
                    found = set(filter(None, map(self._field, cells or ())))
                    if cells and len(found) > 1 and found.intersection(self.keys):
                        return separator, number, cells
        others = ", ".join(name for name in dict.fromkeys(self.fields.values()) if name not in self.keys)
        raise UserError(f"no line is a header with {' or '.join(self.keys)}, and one or more of {others}")


def heading(name: str) -> str:
    """`Session ID`, `sessionId` and `session_id` are alike."""
    return re.sub(r"[\W_]", "", name.lower())


def _records(lines: list[str], start: int, separator: str) -> Iterator[tuple[int, list[str] | None]]:
    """Each record's line and cells. An open quotation costs its own line, and none after it."""
    while start < len(lines):
        rest = (lines[at] for at in range(start, len(lines)))
        reader = csv.reader(rest, delimiter=separator, skipinitialspace=True, strict=True)
        cells: list[str] | None
        try:
            cells, length = next(reader), reader.line_num
        except csv.Error:
            line, length = lines[start], 1
            is_whole = line.count('"') % 2 == 0 and len(line) < csv.field_size_limit()  # such as `"a" ,b`
            cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True)) if is_whole else None
        yield start + 1, cells and [_plain(cell) for cell in cells]
        start += length


def _plain(cell: str) -> str:
    cell = cell.strip(_BLANKS).replace("\r\n", "\n")
    return found[1] or found[2] or "" if (found := _AS_TEXT.fullmatch(cell)) else cell
