"""Applies the policy's tool declarations, and keeps the results of risky tools out of snapshots."""

from typing import Any

from spanloom import policy
from spanloom.core.bounded import Recent
from spanloom.core.frozen import Frozen, dumps, parsed, thaw
from spanloom.core.keys import keyed_hash
from spanloom.semconv import attributes as A
from spanloom.semconv.record import SpanRecord

# A conversation outlives its trace, so what spans showed is remembered for the whole process.
_side_effects: Recent[str, bool] = Recent(1024)  # by tool name
_tool_of_call: Recent[str, str] = Recent(8192)
_SUMMARY = "spanloom.summary"
_CALL_ID_KEYS = ("tool_call_id", "tool_use_id", "call_id", "id")
_CALL_TYPES = ("tool_call", "tool_use", "function_call", "function")
_RESULT_KEYS = {
    "tool_call_response": ("response",),
    "tool": ("content", "artifact"),
    "tool_result": ("content",),
    "function_call_output": ("output",),
}


class ToolRisk:
    """The stage. It runs after the security scan, which must see the whole result, and before rendering."""

    def __call__(self, record: SpanRecord, /) -> None:
        rules, attributes = policy.current(), record.attributes
        if rules.high_risk_workflows and rules.is_high_risk_workflow(attributes.get(A.WORKFLOW_ID)):
            attributes[A.HIGH_RISK] = True
        is_risky = attributes.get(A.SPAN_TYPE) in ("tool_call", "tool_result") and _declare(attributes, rules)
        if not record.content:
            return
        for key in (A.TOOL_RESULT, A.OUTPUT) if is_risky else ():
            if key in record.content:
                record.content[key] = summary(thaw(record.content[key]))
        if _side_effects or rules.tools:  # a graph's state holds the conversation, with the results in it
            for key in record.content.keys() & {A.INPUT, A.OUTPUT}:
                content = record.content[key]
                if type(content) is not Frozen or b"tool" in content.data or b"function_call" in content.data:
                    value = parsed(thaw(content if isinstance(content, Frozen | str) else Frozen(content)))
                    if (safe := _without_results(value, rules)) is not value:
                        record.content[key] = safe


def _declare(attributes: dict[str, Any], rules: policy.Policy) -> bool:
    """Put the policy's word on a tool's span, and say whether its result is to be summarised."""
    if not isinstance(name := attributes.get(A.TOOL_NAME), str):
        return attributes.get(A.TOOL_SIDE_EFFECT) is True
    if attributes[A.SPAN_TYPE] == "tool_call":
        tool = rules.tool(name)
        if tool.side_effect is not None:
            attributes[A.TOOL_SIDE_EFFECT] = tool.side_effect
        elif attributes.get(A.TOOL_SIDE_EFFECT) is True:
            _side_effects.put(name, True)
        if tool.version is not None:
            attributes[A.TOOL_VERSION] = tool.version
        if tool.risk == "high":
            attributes[A.HIGH_RISK] = True
        if isinstance(call_id := attributes.get(A.TOOL_CALL_ID), str):
            _tool_of_call.put(call_id, name)
    return _is_risky(name, rules)


def _is_risky(name: object, rules: policy.Policy) -> bool:
    if not isinstance(name, str):
        return False
    tool = rules.tool(name)
    has_side_effect = name in _side_effects if tool.side_effect is None else tool.side_effect
    return not tool.keep_result and (tool.risk == "high" or has_side_effect)


def summary(result: Any) -> Any:
    """A result's shape, size in bytes and keyed hash. Keys are left out, since they can be data too."""
    value = parsed(result)
    if isinstance(value, dict) and value.keys() == {_SUMMARY}:
        return value
    data = value.encode("utf-8", "replace") if isinstance(value, str) else dumps(value, sort_keys=True)
    shape = {b"{": "object", b"[": "list", b'"': "text"}.get(b'"' if isinstance(value, str) else data[:1], "scalar")
    items = {"items": len(value)} if isinstance(value, dict | list | tuple) else {}
    return {_SUMMARY: {"shape": shape, **items, "size": len(data), "hash": keyed_hash(data)}}


def summarise_results(messages: Any, trace_id: int = 0) -> Any:
    """Messages in which the results of risky tools are summaries. Those given are not changed."""
    rules = policy.current()
    return _without_results(messages, rules) if _side_effects or rules.tools else messages


def _without_results(value: Any, rules: policy.Policy) -> Any:
    """The same object if it holds no such result."""
    if isinstance(value, list):
        items = [_without_results(item, rules) for item in value]
        return value if all(new is old for new, old in zip(items, value, strict=True)) else items
    if not isinstance(value, dict):
        return value
    kind = value.get("type") or value.get("role")
    if isinstance(kind, str) and (kind in _CALL_TYPES or (kind in _RESULT_KEYS and "parts" not in value)):
        call_id = next((value[key] for key in _CALL_ID_KEYS if isinstance(value.get(key), str)), "")
        name = (value["function"] if isinstance(value.get("function"), dict) else value).get("name")
        if kind in _CALL_TYPES:
            if call_id and isinstance(name, str):
                _tool_of_call.put(call_id, name)
            return value
        if _is_risky(name or _tool_of_call.get(call_id), rules):
            return value | {key: summary(value[key]) for key in _RESULT_KEYS[kind] if value.get(key) is not None}
        return value
    changed = {
        key: new
        for key, old in value.items()
        if isinstance(old, list | dict) and (new := _without_results(old, rules)) is not old
    }
    return value | changed if changed else value
