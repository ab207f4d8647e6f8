"""Reads OTLP JSON files: one document, one on each line, or several indented ones in a row."""

import gzip
import io
import json
import re
import sys
import zlib
from collections.abc import Callable, Iterator
from typing import Any, cast

import orjson

from spanloom.core.errors import UserError
from spanloom.workbench.intake.decoded import Decoded
from spanloom.workbench.intake.otlp_json import decode_json

_MAX_PROBLEMS = 20
_SOMETHING = re.compile(r"[^\s\ufeff]")  # files that were joined have a byte order mark at each seam
_FIRST_COLUMN = re.compile(r"^[{\[]", re.MULTILINE)


def read_file(name: str, report: Callable[[str], None]) -> Iterator[Decoded]:
    """The spans in a file, or in standard input for `-`. A bad document is reported, and the rest is still read."""
    problems = documents = 0
    try:
        with sys.stdin.buffer if name == "-" else gzip.open(name) if name.endswith(".gz") else open(name, "rb") as file:
            raw = cast(io.BufferedReader, file)
            for line, document in _documents(io.TextIOWrapper(raw, json.detect_encoding(raw.peek(4)[:4]))):
                documents += 1
                try:
                    if isinstance(document, UserError):
                        raise document
                    decoded = decode_json(document)
                    decoded.refused.locate(f"{name} line {line}")
                    yield decoded
                except UserError as error:
                    report(f"{name} line {line}: {error}")
                    if (problems := problems + 1) == _MAX_PROBLEMS:
                        return report(f"{name}: gave up after {problems} bad documents")
        if not documents:
            report(f"{name} is empty")
    except UnicodeError:
        report(f"{name} is not UTF-8 text; import takes OTLP JSON, which may be compressed if its name ends in .gz")
    except (OSError, EOFError, zlib.error) as error:
        report(f"{name}: {getattr(error, 'strerror', None) or error}")


def _documents(file: io.TextIOWrapper) -> Iterator[tuple[int, Any]]:
    """Each document, or the error in its place, with its line. JSON Lines are never all in memory."""
    for number, line in enumerate(file, 1):
        if line.isspace():
            continue
        try:
            document = orjson.loads(line)
        except orjson.JSONDecodeError:
            yield from _in_text(line + file.read(), number)
        else:
            yield number, document


def _in_text(text: str, line: int) -> Iterator[tuple[int, Any]]:
    first_line, counted, found = line, 0, _SOMETHING.search(text)
    while found:
        line += text.count("\n", counted, found.start())
        counted = found.start()
        try:
            document, end = json.JSONDecoder().raw_decode(text, counted)
        except json.JSONDecodeError as error:
            place = f"line {first_line + error.lineno - 1}, column {error.colno}"
            yield line, UserError(f"this is not JSON ({error.msg.removesuffix(' at')} at {place})")
        except (RecursionError, ValueError):
            yield line, UserError("this JSON is nested too deeply, or has a number that is too long")
        else:
            yield line, document
            found = _SOMETHING.search(text, end)
            continue
        found = _FIRST_COLUMN.search(text, counted + 1)
