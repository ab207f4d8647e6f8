"""Options and output that the workbench's commands share."""

import argparse
import os
import re
import sys
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import fields
from typing import Any
from unicodedata import combining, east_asian_width

import orjson

from spanloom import settings
from spanloom.core.terminal import printable
from spanloom.workbench.analysis.metrics import show
from spanloom.workbench.store.core import Store
from spanloom.workbench.store.csv_export import to_csv
from spanloom.workbench.store.database import Address, open_store
from spanloom.workbench.store.model import Summary
from spanloom.workbench.store.queries.conversations import Figures
from spanloom.workbench.store.search import Filter

PAGE = 50
_CELL_WIDTH = 60
_TERMINAL_CONTROLS = re.compile(r"[\x7f-\x9f\u2028-\u202e\u2066-\u2069]")  # those that JSON leaves bare


def add_db(parser: argparse.ArgumentParser) -> None:
    # No default here, so that the option can stand before or after a subcommand.
    meaning = "the store: a file, or postgresql://... (default: SPANLOOM_DB, or spanloom.db)"
    parser.add_argument("--db", metavar="STORE", default=argparse.SUPPRESS, help=meaning)


def add_json(parser: argparse.ArgumentParser, csv: bool = False) -> None:
    formats = parser.add_mutually_exclusive_group()
    formats.add_argument("--json", action="store_true", help="print JSON")
    if csv:
        formats.add_argument("--csv", action="store_true", help="print CSV")


def add_content(parser: argparse.ArgumentParser) -> None:
    meaning = "show each question in place of the tools that were called; this is audited"
    parser.add_argument("--content", action="store_true", help=meaning)


def add_filters(parser: argparse.ArgumentParser, without: Sequence[str] = ()) -> None:
    group = parser.add_argument_group("which tasks")
    for field in fields(Filter):
        if field.metadata and field.name not in without:
            group.add_argument(f"--{field.name.replace('_', '-')}", metavar="X", help=field.metadata["help"])


def whole_number(text: str) -> int:
    """An argparse type."""
    if not text.strip().isdecimal() or int(text) >= 2**63:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number")
    return int(text)


def address(args: argparse.Namespace) -> Address:
    """Never print it: it may hold a password."""
    return getattr(args, "db", None) or settings.current().db


def may_have_store(args: argparse.Namespace) -> bool:
    return settings.is_url(given := address(args)) or os.path.exists(os.path.expanduser(given))


def store(args: argparse.Namespace, create: bool = False, at: Address | None = None) -> AbstractContextManager[Store]:
    """Every tenant's rows: whoever can open the store can read all of it anyway."""
    return open_store(at or address(args), actor=actor("cli"), create=create, progress=note)


def actor(way: str) -> str:
    """For the audit log."""
    account = os.environ.get("USER") or os.environ.get("USERNAME")
    return f"{way}:{account}" if account else way


def wanted(args: argparse.Namespace) -> Filter:
    return Filter.parse({field.name: getattr(args, field.name, None) for field in fields(Filter)})


def audit_listing(store: Store, args: argparse.Namespace, tasks: Sequence[Summary]) -> None:
    """A page of JSON is a script's look-up, which must not wait for the write lock. More than that is an export."""
    if getattr(args, "csv", False):
        store.audit_export(tasks, "CSV")
    elif args.json and (args.limit == 0 or len(tasks) > PAGE):
        store.audit_export(tasks, "JSON")


def spent(sums: Summary | Figures) -> tuple[str | None, str | None]:
    """Tokens and cost. A + marks a sum that lacks a call."""
    tokens = None if sums.tokens is None else f"{sums.tokens:,}{'+' * bool(sums.unmetered_calls)}"
    return tokens, None if sums.cost is None else f"{show(sums.cost, 'usd')}{'+' * bool(sums.unpriced_calls)}"


def note(message: str) -> None:
    """A line for the person, apart from the result."""
    print(printable(message), file=sys.stderr)


def as_json(value: Any, indent: bool = True) -> str:
    text = orjson.dumps(value, option=orjson.OPT_NON_STR_KEYS | (orjson.OPT_INDENT_2 if indent else 0)).decode()
    return _TERMINAL_CONTROLS.sub(lambda found: f"\\u{ord(found[0]):04x}", text)


def print_json(value: Any) -> None:
    print(as_json(value))


def print_rows(args: argparse.Namespace, rows: Sequence[Mapping[str, Any]], columns: Sequence[str]) -> None:
    """A listing in the format that was asked for."""
    if args.json:
        print_json(rows)
    elif getattr(args, "csv", False):
        sys.stdout.write(to_csv(rows, columns))
    else:
        print_table(columns, [[row[column] for column in columns] for row in rows], limit=None)


def print_table(
    headings: Sequence[str],
    rows: Iterable[Sequence[object]],
    right: Sequence[str] = (),
    limit: int | None = _CELL_WIDTH,
) -> None:
    """Columns that line up, also with Chinese text. None is `-`. Those named in `right` are set flush right."""
    texts = [["-" if value is None else printable(value) for value in row] for row in (headings, *rows)]
    lines = list(zip(*(_shortened(column, limit) for column in zip(*texts, strict=True)), strict=True))
    widths = [max(map(_width, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        gaps = [" " * (width - _width(cell)) for cell, width in zip(line, widths, strict=True)]
        cells = zip(headings, line, gaps, strict=True)
        print("  ".join(gap + cell if heading in right else cell + gap for heading, cell, gap in cells).rstrip())


def _shortened(column: Sequence[str], limit: int | None) -> list[str]:
    """Texts that would look alike if they were cut stay whole."""
    short = {text: text[: limit - 1] + "…" if limit and len(text) > limit else text for text in column}
    counts = Counter(short.values())
    return [short[text] if counts[short[text]] == 1 else text for text in column]


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    return sum(0 if combining(char) else 2 if east_asian_width(char) in "WF" else 1 for char in text)
