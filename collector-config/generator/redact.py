"""The SDK's redaction in OTTL.

An item's attributes and other fields become one JSON text, which the patterns are made for. That reaches keys, lists
and nested values too. Only where something was replaced is the text parsed back.
"""

from collections.abc import Iterator
from typing import Any

from generator import content, patterns
from generator.keywords import keywords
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
from spanloom.processors.redaction import checks
from spanloom.processors.redaction.metadata import STRUCTURAL
from spanloom.processors.redaction.rules import RULES, Rule
from spanloom.semconv import attributes as A

_UNSCANNED = f"^{one_of(STRUCTURAL)}$"
_FIELDS = {
    "resource": (),
    "scope": ("scope.name", "scope.version"),
    "span": ("span.name", "span.status.message", "span.trace_state"),
    "spanevent": ("spanevent.name",),
    "log": ("log.body", "log.event_name"),
    "datapoint": (),
}
# Where the rules that are for content only, such as the one for IP addresses, apply.
_HAS_CONTENT = {"span": content.KEPT, "spanevent": content.KEPT, "log": "true"}

# These go first: a part of their values may fit another rule, which would leave the rest behind.
_OUTER = (checks.iban, checks.international_phone)
_LONG_NUMBER = r"\b(?P<digits>\d{12,19})\b"
_LUHN_CHECKS = 3
# Either mark hides a number from the next check. After a hexadecimal letter, the card rule does not see it either.
_CARD, _NO_CARD = "\ue001_", "\ue001a"


def _cache(context: str, name: str) -> str:
    return f"{context}.cache[{literal(name)}]"


def _spare_what_fails_luhn(text: str, digits: str, *conditions: str) -> Iterator[str]:
    """IsValidLuhn takes one value, and OTTL cannot loop. So only the first few numbers get the benefit of the doubt."""
    found = f'{digits}["digits"]'
    pattern, is_valid = f'Concat(["\\\\b", {found}, "\\\\b"], "")', f"IsValidLuhn({found})"
    for _ in range(_LUHN_CHECKS):
        yield where(f"set({digits}, ExtractPatterns({text}, {literal(_LONG_NUMBER)}))", *conditions)
        for mark, verdict in ((_CARD, is_valid), (_NO_CARD, f"not {is_valid}")):
            marked = f'Concat([{literal(mark)}, {found}], "")'
            yield where(f"replace_pattern({text}, {pattern}, {marked})", *conditions, f"{found} != nil", verdict)


def _rule(rule: Rule, context: str, flags: dict[str, str]) -> Iterator[str]:
    """The rule's statements, behind a quick test. `flags` holds the result of each test made so far."""
    text, lower = _cache(context, "text"), _cache(context, "lower")
    signs = [f"{_cache(context, 'digits')} == true"] if rule.kind == "number" else []
    if rule.kind == "content":
        if context not in _HAS_CONTENT:
            return
        signs.append(_HAS_CONTENT[context])
    if rule.name == "ip_address":
        signs.append(matches(lower, patterns.IP_ADDRESS))
    if words := keywords(rule.pattern):
        signs.append(either(f"Index({lower}, {literal(word)}) >= 0" for word in words))
    if (test := " and ".join(signs)) not in flags:
        flags[test] = _cache(context, f"likely {len(flags)}")
        yield where(f"set({flags[test]}, true)", test)
    is_likely = f"{flags[test]} == true"
    if rule.check is checks.card:
        yield from _spare_what_fails_luhn(text, _cache(context, "long number"), is_likely)
    yield from (replace(text, *each, is_likely) for each in patterns.replacements(rule))
    if rule.check is checks.card:
        yield replace(text, one_of((_CARD, _NO_CARD)), "", is_likely)


def _scan(context: str) -> Iterator[str]:
    text, lower, rest, digits = (_cache(context, name) for name in ("text", "lower", "rest", "digits"))
    yield f"set({lower}, ToLowerCase({text}))"
    yield f"set({rest}, {text})"
    yield replace(rest, patterns.UUID_OR_DATE, " x ")
    yield where(f"set({digits}, true)", matches(rest, patterns.DIGITS))
    flags: dict[str, str] = {}
    in_form = f"{_cache(context, 'form')} == true"
    yield where(f"set({_cache(context, 'form')}, true)", matches(rest, patterns.FORM_ENCODED))
    numbered = [place for place, rule in enumerate(RULES) if rule.kind == "number"]
    first, end = numbered[0], numbered[-1] + 1
    for rule in RULES[:first]:
        yield from _rule(rule, context, flags)
    yield from (replace(text, *each, f"{digits} == true") for each in patterns.SHIELD)
    numbers = sorted(RULES[first:end], key=lambda rule: rule.check not in _OUTER)
    yield from (replace(text, *each, in_form) for rule in numbers for each in patterns.form_encoded(rule))
    for rule in numbers:
        yield from _rule(rule, context, flags)
    yield replace(text, *patterns.UNSHIELD, f"{digits} == true")
    for rule in (*RULES[end:], *patterns.personal_rules()):
        yield from _rule(rule, context, flags)


def _statements(context: str) -> Iterator[str]:
    item, text, before, clean = (_cache(context, name) for name in ("item", "text", "before", "clean"))
    attributes, changed = f"{context}.attributes", f'{context}.cache["changed"] == true'
    yield f"set({item}, {attributes})"
    yield delete_matching(item, _UNSCANNED)
    fields = ", ".join((item, *_FIELDS[context]))
    yield f"set({item}, [{fields}])"
    yield f"set({text}, String({item}))"
    yield from (replace(text, *each) for each in patterns.UNDISGUISE)
    yield f"set({before}, {text})"
    if context in _HAS_CONTENT:
        may_be_media = _cache(context, "media")
        yield where(f"set({may_be_media}, true)", _HAS_CONTENT[context], matches(text, patterns.MAY_BE_MEDIA))
        yield from (replace(text, *each, f"{may_be_media} == true") for each in patterns.MEDIA)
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
    # OTTL cannot reach a link's attributes to redact them.
    without_links = [
        "set(span.dropped_links_count, span.dropped_links_count + Len(span.links))",
        "set(span.links, nil)",
    ]
    links = group("span", without_links, NOT_GATED, "Len(span.links) > 0")
    exemplars = group("exemplar", ["clear(exemplar.filtered_attributes)"], NOT_GATED)
    origin = [groups["resource"], groups["scope"]]
    return {
        "error_mode": "silent",  # an error's text may quote the value
        "trace_statements": [*origin, groups["span"], groups["spanevent"], links],
        "log_statements": [*origin, groups["log"]],
        "metric_statements": [*origin, groups["datapoint"], exemplars],
    }
