"""Applies the policy's tool declarations, and keeps the results of risky tools out of snapshots."""

from collections import deque
from typing import Any

from spanloom import policy
from spanloom.core.bounded import Recent
from spanloom.core.frozen import Frozen, Unshown, dumps, parsed, thaw
from spanloom.core.keys import keyed_hash
from spanloom.semconv import attributes as A
from spanloom.semconv.record import SpanRecord

_REMOVED = "results of risky tools"  # a key of content, never of an attribute
_MAX_NAME = 256  # characters that are remembered
_SHORTEST_COPY = 8  # bytes: "ok" or 42 elsewhere need not have come from the tool
_STATE_DEPTH = 3  # how deep in a state an object is compared with results; strings are compared everywhere
_MAX_DEPTH = 100  # what lies deeper is not searched, and so is summarised too
_SUMMARY = "spanloom.summary"
_CALL_ID_KEYS = ("tool_call_id", "tool_use_id", "call_id", "id")
_CALL_TYPES = ("tool_call", "tool_use", "function_call", "function")
_RESULT_KEYS = {
    "tool_call_response": ("response",),
    "tool": ("content", "artifact"),
    "tool_result": ("content",),
    "function": ("content",),
    "function_call_output": ("output",),
}


class _Seen:
    """What spans have shown of tools. A conversation outlives its trace, so this does too."""

    def __init__(self) -> None:
        self.side_effects: Recent[str, bool] = Recent(1024)  # by tool name
        self.tool_of_call: Recent[int, str] = Recent(8192)  # by the hash of the call's id
        self.tool_of_result: Recent[int, str] = Recent(8192)  # by the hash of a risky result, which may lack a label

    def is_risky(self, name: object, rules: policy.Policy) -> bool:
        if not isinstance(name, str):
            return False
        tool = rules.tool(name)
        has_side_effect = name[:_MAX_NAME] in self.side_effects if tool.side_effect is None else tool.side_effect
        return not tool.keep_result and (tool.risk == "high" or has_side_effect)


class ToolRisk:
    """The stage. It runs after the security scan, which must see the whole result, and before rendering."""

    def __init__(self) -> None:
        self._seen = _Seen()

    def note_side_effect(self, tool: str) -> None:
        """Another process's spans have shown that it has one."""
        self._seen.side_effects.put(tool[:_MAX_NAME], True)

    def __call__(self, record: SpanRecord, /) -> None:
        rules, attributes, content = policy.current(), record.attributes, record.content
        if rules.high_risk_workflows and rules.is_high_risk_workflow(attributes.get(A.WORKFLOW_ID)):
            attributes[A.HIGH_RISK] = True
        is_risky = attributes.get(A.SPAN_TYPE) in ("tool_call", "tool_result") and self._declare(attributes, rules)
        if not content or not (is_risky or self._seen.side_effects or rules.tools):
            return
        removed: list[Any] = []
        for key in content.keys() & {A.TOOL_RESULT, A.OUTPUT} if is_risky else ():
            removed.append(content[key])
            result = thaw(content[key])
            if isinstance(name := attributes.get(A.TOOL_NAME), str):
                self._seen.tool_of_result.put(hash(_canonical(parsed(result))), name[:_MAX_NAME])
            content[key] = summary(result)
        self._summarise_copies(content, rules, removed)
        content[_REMOVED] = Unshown(removed)

    def _summarise_copies(self, content: dict[str, Any], rules: policy.Policy, removed: list[Any]) -> None:
        """Prompts hold results. So does a graph's state, in its conversation or under keys of its own."""
        seen = self._seen
        for key in content.keys() & {A.INPUT, A.OUTPUT, A.TOOL_ARGUMENTS, A.INPUT_MESSAGES}:
            held = content[key]
            if type(held) is Frozen:
                if key == A.INPUT_MESSAGES and held.convert:  # rendering converts each message once
                    content[key] = held.then(lambda new: _Search(seen, rules, removed).without_results(new, -1))
                    continue
                if not seen.tool_of_result and b"tool" not in held.data and b"function" not in held.data:
                    continue
            value = parsed(thaw(held if isinstance(held, Frozen | str) else Frozen(held)))
            if (safe := _Search(seen, rules, removed).without_results(value, _STATE_DEPTH)) is not value:
                content[key] = safe

    def _declare(self, attributes: dict[str, Any], rules: policy.Policy) -> bool:
        """Put the policy's word on a tool's span, and say whether its result is to be summarised."""
        if not isinstance(name := attributes.get(A.TOOL_NAME), str):
            return attributes.get(A.TOOL_SIDE_EFFECT) is True
        if attributes[A.SPAN_TYPE] == "tool_call":
            tool = rules.tool(name)
            if tool.side_effect is not None:
                attributes[A.TOOL_SIDE_EFFECT] = tool.side_effect
            elif attributes.get(A.TOOL_SIDE_EFFECT) is True:
                self._seen.side_effects.put(name[:_MAX_NAME], True)
            if tool.version is not None:
                attributes[A.TOOL_VERSION] = tool.version
            if tool.risk == "high":
                attributes[A.HIGH_RISK] = True
            if isinstance(call_id := attributes.get(A.TOOL_CALL_ID), str):
                self._seen.tool_of_call.put(hash(call_id), name[:_MAX_NAME])
        return self._seen.is_risky(name, rules)


def _canonical(value: Any) -> bytes:
    return value.encode("utf-8", "replace") if isinstance(value, str) else dumps(value, sort_keys=True)


def summary(result: Any) -> Any:
    """A result's shape, size in bytes and keyed hash. Keys are left out, since they can be data too."""
    value = parsed(result)
    if isinstance(value, dict) and value.keys() == {_SUMMARY}:
        return value
    data = _canonical(value)
    shape = {b"{": "object", b"[": "list", b'"': "text"}.get(b'"' if isinstance(value, str) else data[:1], "scalar")
    items = {"items": len(value)} if isinstance(value, dict | list | tuple) else {}
    return {_SUMMARY: {"shape": shape, **items, "size": len(data), "hash": keyed_hash(data)}}


class _Search:
    """One walk through a value, in the order of the conversation."""

    def __init__(self, seen: _Seen, rules: policy.Policy, removed: list[Any]) -> None:
        self._seen, self._rules, self._removed = seen, rules, removed
        self._unanswered: deque[object] = deque()  # the tools that were called, for results that name none

    def without_results(self, value: Any, depth: int) -> Any:
        """The same object if it holds no risky result. Objects are compared with results down to `depth`."""
        if isinstance(value, str):
            return dumps(self._summary(value)).decode() if self._is_copy(value, _SHORTEST_COPY) else value
        if not isinstance(value, list | dict):
            return value
        if depth < -_MAX_DEPTH or (depth >= 0 and self._is_copy(value, _SHORTEST_COPY)):
            return self._summary(value)
        if isinstance(value, list):
            items = [self.without_results(item, depth - 1) for item in value]
            return value if all(new is old for new, old in zip(items, value, strict=True)) else items
        if isinstance(kind := value.get("type") or value.get("role"), str) and "parts" not in value:
            if kind in _RESULT_KEYS and any(key in value for key in _RESULT_KEYS[kind]):
                return self._result(value, _RESULT_KEYS[kind])
            if kind in _CALL_TYPES:
                return self._call(value)
        if value.get("tool_calls"):
            self._unanswered.clear()
        changed = {key: new for key, old in value.items() if (new := self.without_results(old, depth - 1)) is not old}
        return value | changed if changed else value

    def _summary(self, result: Any) -> Any:
        self._removed.append(result)
        return summary(result)

    def _call(self, call: dict[str, Any]) -> dict[str, Any]:
        name = (call["function"] if isinstance(call.get("function"), dict) else call).get("name")
        self._unanswered.append(name)
        if isinstance(name, str) and (call_id := _call_id(call)):
            self._seen.tool_of_call.put(hash(call_id), name[:_MAX_NAME])
        return call

    def _result(self, result: dict[str, Any], keys: tuple[str, ...]) -> dict[str, Any]:
        in_turn = self._unanswered.popleft() if self._unanswered else None
        name = result.get("name") or self._seen.tool_of_call.get(hash(_call_id(result)))
        if self._seen.is_risky(name or in_turn, self._rules) or (not name and self._is_copy(result.get(keys[0]), 0)):
            return result | {key: self._summary(result[key]) for key in keys if result.get(key) is not None}
        return result

    def _is_copy(self, value: Any, shortest: int) -> bool:
        if not self._seen.tool_of_result or len(data := _canonical(parsed(value))) < shortest:
            return False
        return self._seen.is_risky(self._seen.tool_of_result.get(hash(data)), self._rules)


def _call_id(part: dict[str, Any]) -> str:
    return next((part[key] for key in _CALL_ID_KEYS if isinstance(part.get(key), str)), "")
