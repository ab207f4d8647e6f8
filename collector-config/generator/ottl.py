"""Pieces of the Collector's transformation language, OTTL."""

import json
import re
from collections.abc import Iterable
from typing import Any

NOT_GATED = 'resource.attributes["telemetry.distro.name"] != "spanloom"'
"""True for telemetry that Spanloom's SDK has not already classified, redacted and counted."""


def literal(value: Any) -> str:
    """A string, number, boolean or list. The Collector's configuration reads `$$` as `$`."""
    return json.dumps(value, ensure_ascii=False).replace("$", "$$")


def attribute(name: str, context: str = "span") -> str:
    return f"{context}.attributes[{literal(name)}]"


def where(statement: str, *conditions: str) -> str:
    return f"{statement} where {' and '.join(filter(None, conditions))}" if any(conditions) else statement


def either(conditions: Iterable[str]) -> str:
    return f"({' or '.join(conditions)})"


def is_one_of(path: str, values: Iterable[Any]) -> str:
    return either(f"{path} == {literal(value)}" for value in values)


def default(target: str, value: str, *conditions: str) -> str:
    """Like `dict.setdefault`."""
    return where(f"set({target}, {value})", *conditions, f"{target} == nil")


def copy(target: str, source: str, *conditions: str) -> str:
    return default(target, source, *conditions, f"{source} != nil")


def delete(name: str, *conditions: str, context: str = "span") -> str:
    return where(f"delete_key({context}.attributes, {literal(name)})", *conditions)


def lookup(target: str, source: str, table: dict[str, str], *conditions: str) -> list[str]:
    """`target` defaults to `table[source]`."""
    return [
        default(target, literal(result), *conditions, is_one_of(source, (key for key in table if table[key] == result)))
        for result in dict.fromkeys(table.values())
    ]


def group(context: str, statements: list[str], *conditions: str) -> dict[str, Any]:
    """Statements that share a cache, and run where all the conditions hold."""
    guard = {"conditions": [" and ".join(conditions)]} if conditions else {}
    return {"context": context, **guard, "statements": statements}


def one_of(names: Iterable[str]) -> str:
    """A regular expression for any of the names."""
    return f"(?:{'|'.join(re.escape(name) for name in sorted(set(names)))})"


def matches(path: str, pattern: str) -> str:
    return f"IsMatch({path}, {literal(pattern)})"


def replace(path: str, pattern: str, result: str, *conditions: str) -> str:
    return where(f"replace_pattern({path}, {literal(pattern)}, {literal(result)})", *conditions)


def replace_values(path: str, pattern: str, result: str) -> str:
    return f'replace_all_patterns({path}, "value", {literal(pattern)}, {literal(result)})'


def delete_matching(path: str, pattern: str, *conditions: str) -> str:
    return where(f"delete_matching_keys({path}, {literal(pattern)})", *conditions)
