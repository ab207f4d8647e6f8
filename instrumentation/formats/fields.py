"""Reads an operation's fields from a provider's JSON, in which anything may be missing, null or of another type."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import orjson

from spanloom.core.frozen import dumps
from spanloom.instrumentation.driver import Call
from spanloom.instrumentation.failures import keep_message, provider_code
from spanloom.instrumentation.messages import Reply
from spanloom.semconv import providers
from spanloom.semconv.operation import Operation

Table = Mapping[str, tuple[str, type]]
"""For each key, the field that it fills and that field's type. Only what a table lists is ever recorded."""

SAMPLING: Table = {
    "model": ("request_model", str),
    "max_tokens": ("max_tokens", int),
    "temperature": ("temperature", float),
    "top_p": ("top_p", float),
    "top_k": ("top_k", int),
    "stop": ("stop_sequences", tuple),
    "stream": ("stream", bool),
}
_USUAL = frozenset(("stop", "tool_calls", "end_turn", "tool_use", "STOP"))
_SHAPE_KEYS = frozenset(("type", "required", "items", "prefixItems", "anyOf", "oneOf", "allOf", "$ref"))
_LONGEST_TOKEN = 32  # characters, of any but a run of one sign
_NO_FIELDS: dict[str, Any] = {}


def copy_fields(op: Operation, source: dict[str, Any], table: Table) -> None:
    fields = op.__dict__
    for key in source.keys() & table.keys():
        field, kind = table[key]
        value = source[key]
        if type(value) is not kind:
            value = _as(kind, value)
        if value or (value is not None and kind in (int, float)):
            fields[field] = value


def _as(kind: type, value: Any) -> Any:
    if kind is tuple:
        items = value if isinstance(value, list | tuple) else [value]
        return tuple([str.__str__(item) for item in items if isinstance(item, str)])
    if kind is str:
        return str.__str__(value) if isinstance(value, str) else None
    return kind(value) if isinstance(value, int | float) and abs(value) < 2**63 else None


def model_operation(operation: str, body: dict[str, Any], table: Table) -> Operation:
    op = Operation(type="llm_call", name=operation, operation=operation)
    copy_fields(op, body, table)
    if op.request_model:
        op.name = f"{operation} {op.request_model}"
    return op


def as_dict(value: Any) -> dict[str, Any]:
    """`value` if it is an object, or else an empty one that must not be changed."""
    return value if type(value) is dict else _NO_FIELDS


def dicts(value: Any) -> list[dict[str, Any]]:
    if type(value) is list and len(value) == 1 and type(value[0]) is dict:  # as most are; it saves a frame
        return value[:]
    return [item for item in value if type(item) is dict] if isinstance(value, (list, tuple)) else []


def as_list(value: Any) -> list[Any]:
    return value if type(value) is list else []


def strings(value: Any) -> list[str]:
    """One string, or those in a list."""
    return [value] if type(value) is str else [item for item in as_list(value) if type(item) is str]


def nested(value: Any, *keys: str) -> Any:
    for key in keys:
        if type(value) is not dict:
            return None
        value = value.get(key)
    return value


def first_of(source: dict[str, Any], keys: tuple[str, ...]) -> Any:
    """The first value that is not empty."""
    return next(filter(None, map(source.get, keys)), None)


def count(value: Any) -> int | None:
    return value if type(value) is int else int(value) if type(value) is float and value.is_integer() else None


def total(*values: Any) -> int | None:
    """The sum of those that are counts, or None if none is."""
    counts = [each for each in map(count, values) if each is not None]
    return sum(counts) if counts else None


def drop_placeholder_usage(op: Operation, reply: Reply | None) -> None:
    """Some servers do not count, and send 0 or 1 whatever they wrote."""
    produced = op.output_tokens
    if type(produced) is not int or produced > 1 or reply is None:
        return
    if len(reply.text) > produced * _LONGEST_TOKEN or (reply.calls and not produced):
        op.output_tokens = None
        if op.input_tokens == 1:
            op.input_tokens = None


def finished(op: Operation, reasons: list[Any]) -> None:
    if given := tuple([reason for reason in reasons if reason and type(reason) is str]):
        op.finish_reasons = given
        if op.status == "success" and not _USUAL.issuperset(given):
            op.status = providers.status_of(given)
            if op.status == "failed":
                op.error_type, op.error_code = "provider_error", providers.keyword(given[0])


def refused(op: Operation) -> None:
    if op.status == "success":
        op.status, op.error_code = "blocked", "refusal"


def failed_in_body(call: Call, error: Any) -> None:
    """An error that came with status 200, in a body or in a stream's event."""
    op = call.op
    op.status, op.error_code = "failed", provider_code(error)
    op.error_type = op.error_code or "provider_error"
    keep_message(op, str(as_dict(error).get("message") or error))


def structured_output(op: Operation, kind: Any, schema: Any) -> None:
    if kind in ("json_schema", "json_object", "text"):
        op.output_type = "text" if kind == "text" else "json"
    if isinstance(schema, dict):
        op.output_schema = _outline(dumps(schema))


@lru_cache(maxsize=64)
def _outline(schema: bytes) -> str:
    """A schema's shape. Descriptions, enumerations and defaults can be built from private data, so they are content."""

    def shape(node: Any) -> Any:
        if isinstance(node, list):
            return [shape(item) for item in node]
        if not isinstance(node, dict):
            return node
        kept = {key: shape(value) for key, value in node.items() if key in _SHAPE_KEYS}
        for key in ("properties", "$defs"):
            if isinstance(node.get(key), dict):
                kept[key] = {name: shape(value) for name, value in node[key].items()}
        return kept

    whole = orjson.loads(schema)
    title = {"title": whole["title"]} if isinstance(whole, dict) and "title" in whole else {}
    return dumps({**title, **as_dict(shape(whole))}).decode()
