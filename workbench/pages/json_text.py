"""JSON for people to read, with every number as it was sent: `10.10` may be a version, and 25 digits an id."""

import json
import re
from typing import Any

import orjson

_TOKEN = re.compile(r'"[^"\\]*+(?:\\.[^"\\]*+)*+"|\[\s*\]|\{\s*\}|[][{},:]|[^][{},:"\s]+')


def verbatim(value: Any) -> Any:
    """The object or list that a string holds, with numbers that only `as_text` can read; any other value as it is."""
    if not (isinstance(value, str) and value.lstrip().startswith(("{", "["))):
        return value
    try:
        return json.loads(value, parse_float=orjson.Fragment, parse_int=orjson.Fragment, parse_constant=orjson.Fragment)
    except (ValueError, RecursionError):
        return value


def as_text(value: Any, indent: bool = True) -> str:
    """Text as it is; JSON with its non-ASCII letters spelled out."""
    if isinstance(value, str) and verbatim(value) is value:
        return value
    try:
        source = value if isinstance(value, str) else orjson.dumps(value).decode()
    except TypeError:
        return "(nested too deeply to show, or not valid text; the export has it)"
    pieces, depth = [], 0
    for token in _TOKEN.findall(source):
        depth += (token in ("[", "{")) - (token in ("]", "}"))
        gap = "\n" + "  " * min(depth, 40) if indent else " " * (token == ",")
        if token in ("[", "{", ","):
            pieces.append(token + gap)
        elif token in ("]", "}"):
            pieces.append(gap + token)
        else:
            pieces.append(
                json.dumps(json.loads(token), ensure_ascii=False) if "\\u" in token else token + " " * (token == ":")
            )
    return "".join(pieces)
