"""Reads the fields of protobuf's JSON, under either spelling of their names, and says which one is bad."""

import re
from base64 import b64decode
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from decimal import Decimal
from functools import lru_cache
from typing import Any

from spanloom.workbench.intake.decoded import MAX_DEPTH, BadField, nanoseconds, quoted, too_deep

Json = dict[str, Any]
_HEX = re.compile("[0-9a-fA-F]*")
_NUMBER = re.compile(r"\s*[-+]?\d{1,40}(\.\d{0,40})?([eE][-+]?\d{1,2})?\s*")
_KINDS = {str: "text", list: "a list", dict: "an object", bool: "true or false"}


@contextmanager
def within(name: str) -> Iterator[None]:
    """Give a bad field in the block its whole name, such as `links.spanId`."""
    try:
        yield
    except BadField as error:
        error.name = f"{name}.{error.name}"
        raise


@lru_cache(64)
def _snake(name: str) -> str:
    return re.sub("[A-Z]", lambda capital: "_" + capital[0].lower(), name)


def _get(parent: Json, name: str) -> Any:
    return parent.get(_snake(name)) if (value := parent.get(name)) is None else value


def _typed(name: str, value: Any, kind: type) -> Any:
    """An absent value is an empty one."""
    if type(value) is kind:
        return value
    if value is None:
        return kind()
    raise BadField(name, f"is not {_KINDS[kind]}", f"it is {_KINDS.get(type(value), 'a number')}")


def text(parent: Json, name: str) -> Any:
    return _typed(name, _get(parent, name), str)


def child(parent: Json, name: str) -> Any:
    return _typed(name, _get(parent, name), dict)


def children(parent: Json, name: str) -> Any:
    items = _typed(name, _get(parent, name), list)
    if not {dict}.issuperset(map(type, items)):
        raise BadField(name, "is not a list of objects")
    return items


def _number(name: str, value: Any) -> int | Decimal:
    if type(value) is int:
        return value
    if _NUMBER.fullmatch(written := str(value)):
        return int(written) if written.isdigit() else Decimal(written)
    raise BadField(name, "is not a number", quoted(value))


def _whole(name: str, value: Any, lowest: int, bits: int) -> int:
    if not lowest <= (number := _number(name, value)) < lowest + 2**bits or number % 1:
        raise BadField(name, f"is not a whole number that fits {bits} bits", quoted(value))
    return int(number)


def count(parent: Json, name: str) -> int:
    return _whole(name, value, 0, 32) if (value := _get(parent, name)) else 0


def number(parent: Json, name: str) -> int | Decimal:
    return _number(name, _get(parent, name) or 0)


def time(parent: Json, name: str, unit: str = "nanoseconds") -> int:
    return nanoseconds(name, number(parent, name), unit)


def choice(parent: Json, name: str, choices: Any) -> Any:
    if not isinstance(value := parent.get(name), str) or value.isdigit() or not value:
        return count(parent, name)
    if value not in (names := choices.keys()):
        raise BadField(name, f"is neither a number nor one of {', '.join(names)}", quoted(value))
    return choices.Value(value)


def identifier(parent: Json, name: str, size: int) -> int:
    """In hex, as OTLP writes it, or in base64, as plain protobuf libraries do."""
    written = text(parent, name)
    if len(written) in (0, 16, 2 * size) and _HEX.fullmatch(written):  # Jaeger leaves off a first half of zeros
        return int(written or "0", 16)
    with suppress(ValueError):
        if written.endswith("=") and len(data := b64decode(written, "-_")) == size:
            return int.from_bytes(data)
    raise BadField(name, f"is not {2 * size} hex digits", quoted(written))


def attributes(parent: Json, name: str = "attributes", depth: int = 0) -> dict[str, Any]:
    found = {}
    for pair in children(parent, name):
        key = text(pair, "key")
        try:
            found[key] = _value(child(pair, "value"), depth)
        except BadField as error:
            error.found = f"attribute {quoted(key)}"  # and not its value, which may be private
            raise
    return found


def _value(wrapped: Json, depth: int) -> Any:
    for kind, value in wrapped.items():
        if value is None:
            continue
        if kind in ("stringValue", "string_value"):
            return _typed(kind, value, str)
        if kind in ("intValue", "int_value"):
            return _whole(kind, value, -(2**63), 64)
        if kind in ("boolValue", "bool_value"):
            return _typed(kind, value, bool)
        try:
            if kind in ("doubleValue", "double_value"):
                return float(value)
            if kind in ("bytesValue", "bytes_value"):
                return b64decode(value + "==", "-_")
        except (OverflowError, TypeError, ValueError):
            raise BadField(kind, "is not base64" if kind.startswith("bytes") else "is not a number") from None
        if depth >= MAX_DEPTH:
            raise too_deep()
        if kind in ("arrayValue", "array_value"):
            return tuple([_value(item, depth + 1) for item in children(child(wrapped, kind), "values")])
        if kind in ("kvlistValue", "kvlist_value"):
            return attributes(child(wrapped, kind), "values", depth + 1)
    return None
