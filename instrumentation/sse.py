"""Reads JSON from what a provider sent."""

import json
import re
from typing import Any

import orjson

_DATA = re.compile(rb"^data: ?(.*)", re.MULTILINE)


def loads(data: bytes) -> Any:
    """None if it is not JSON."""
    try:
        return orjson.loads(data)
    except ValueError:
        try:  # the SDKs accept lone surrogates, NaN and a BOM, which orjson refuses
            return json.loads(data)
        except (ValueError, RecursionError):
            return None


def events(block: bytes) -> list[Any]:
    """The JSON objects in whole server-sent events whose lines end in a line feed."""
    lines = [line[5:] for line in block.split(b"\n") if line[:5] == b"data:" and line[5:12] != b" [DONE]"]
    try:
        found = orjson.loads(b"[" + b",".join(lines) + b"]")  # one call for all is several times cheaper
    except ValueError:
        found = [loads(b"\n".join(_DATA.findall(event))) for event in block.split(b"\n\n")]
    return [event for event in found if type(event) is dict]
