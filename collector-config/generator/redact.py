"""The SDK's redaction in OTTL.

An item's attributes and other fields become one JSON text, which the patterns are made for. That reaches keys, lists
and nested values too. Only where something was replaced is the text parsed back.
"""

from collections.abc import Iterator
from typing import Any

from generator import content, patterns
from generator.ottl import (
    NOT_GATED,
    attribute,
    delete,
    delete_matching,
    either,
    group,
    literal,
    matches,
    one_of,
    replace,
    where,
)
from spanloom.processors.redaction.metadata import STRUCTURAL
from spanloom.processors.redaction.rules import RULES, Rule
from spanloom.semconv import attributes as A

_UNSCANNED = f"^{one_of(STRUCTURAL)}$"
_FIELDS = {
    "resource": (),
    "scope": ("scope.name", "scope.version"),
    "span": ("span.name", "span.status.message"),
    "spanevent": ("spanevent.name",),
    "log": ("log.body", "log.event_name"),
    "datapoint": (),
}
# Where the rules that are for content only, such as the one for IP addresses, apply.
_HAS_CONTENT = {"span": content.KEPT, "spanevent": content.KEPT, "log": "true"}


def _rule(rule: Rule, context: str) -> Iterator[str]:
    text = f'{context}.cache["text"]'
    conditions = [f'{context}.cache["{rule.kind == "number" and "number" or rule.name}"] == true']
    if rule.kind != "number" and rule.name not in patterns.HINTS:
        conditions = []
    if rule.kind == "content":
        conditions.append(_HAS_CONTENT.get(context, "false"))
    if "false" not in conditions:
        yield from (replace(text, *each, *conditions) for each in patterns.replacements(rule))


def _scan(context: str) -> Iterator[str]:
    text, numbers = f'{context}.cache["text"]', f'{context}.cache["number"] == true'
    lower = f'{context}.cache["lower"]'
    yield f"set({lower}, ToLowerCase({text}))"
    for name, hint in patterns.HINTS.items():
        yield where(f'set({context}.cache["{name}"], true)', matches(lower, hint))
    shielded = False
    for rule in RULES:
        if shielded != (rule.kind == "number"):
            shielded = not shielded
            yield from (
                replace(text, *each, numbers) for each in (patterns.SHIELD if shielded else [patterns.UNSHIELD])
            )
        yield from _rule(rule, context)
    if shielded:
        yield replace(text, *patterns.UNSHIELD, numbers)


def _statements(context: str) -> Iterator[str]:
    item, text, before, clean = (f'{context}.cache["{name}"]' for name in ("item", "text", "before", "clean"))
    attributes, changed = f"{context}.attributes", f'{context}.cache["changed"] == true'
    yield f"set({item}, {attributes})"
    yield delete_matching(item, _UNSCANNED)
    fields = ", ".join((item, *_FIELDS[context]))
    yield f"set({text}, String([{fields}]))"
    yield from (replace(text, *each) for each in patterns.UNDISGUISE)
    yield f"set({before}, {text})"
    yield from _scan(context)
    # If the text could not be made (a NaN) or parsed back, the originals are dropped all the same.
    yield where(f'set({context}.cache["changed"], true)', either([f"{text} == nil", f"{text} != {before}"]))
    yield replace(text, *patterns.REQUOTE, changed)
    yield where(f"set({clean}, ParseJSON({text}))", changed)
    yield where(f"keep_matching_keys({attributes}, {literal(_UNSCANNED)})", changed)
    yield where(f'merge_maps({attributes}, {clean}[0], "insert")', f"{clean} != nil")
    for place, field in enumerate(_FIELDS[context], 1):
        yield where(f"set({field}, {clean}[{place}])", f"{clean} != nil")
        yield where(f'set({field}, "[REDACTED:failed]")', changed, f"{clean} == nil", f'{field} != ""')
    # A marker in place of an id would merge strangers into one user or session.
    for name in (A.USER_ID, A.SESSION_ID, A.CONVERSATION_ID):
        yield delete(name, changed, matches(attribute(name, context), patterns.MARKER), context=context)


def processor() -> dict[str, Any]:
    groups = {context: group(context, list(_statements(context)), NOT_GATED) for context in _FIELDS}
    origin = [groups["resource"], groups["scope"]]
    return {
        "error_mode": "silent",  # an error's text may quote the value
        "trace_statements": [*origin, groups["span"], groups["spanevent"]],
        "log_statements": [*origin, groups["log"]],
        "metric_statements": [*origin, groups["datapoint"]],
    }
