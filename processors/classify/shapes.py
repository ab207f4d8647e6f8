"""Rebuilds lists that were spelled out as attributes or events, in the shapes of the GenAI conventions."""

from collections.abc import Callable, Mapping
from typing import Any

from spanloom.core.frozen import parsed
from spanloom.semconv import attributes as A

Fields = dict[str, Any]
_ROLES = {"human": "user", "ai": "assistant", "model": "assistant", "developer": "system"}


def items(fields: Mapping[str, Any], prefix: str = "") -> list[Fields]:
    """The list that keys such as `{prefix}0.role` spell out."""
    found: dict[int, Fields] = {}
    for key, value in fields.items():
        if key.startswith(prefix):
            index, _, field = key[len(prefix) :].partition(".")
            if index.isdecimal() and len(index) < 10:
                found.setdefault(int(index), {})[field] = value
    return [found[index] for index in sorted(found)]


def first(fields: Mapping[str, Any], *names: str) -> Any:
    return next((fields[name] for name in names if fields.get(name) is not None), None)


def role_of(name: str) -> str:
    return _ROLES.get(name, name)


def message(fields: Fields, role: str = "user") -> Fields:
    fields = {key.removeprefix("message."): value for key, value in fields.items()}
    text = first(fields, "content", "message", "prompt.text", "completion.text")
    role = str(fields.get("role") or role)
    parts = [_part(each) for each in items(fields, "contents.")]
    if role == "tool":
        answered = first(fields, "tool_call_id", "id")
        parts = [{"type": "tool_call_response", "id": answered, "response": parts if text is None else text}]
    elif text:
        parts.insert(0, {"type": "text", "content": text})
    listed = parsed(fields.get("tool_calls"))
    calls = [each for each in listed if isinstance(each, dict)] if isinstance(listed, list) else []
    parts += [_tool_call(each) for each in (*items(fields, "tool_calls."), *calls)]
    return {"role": role_of(role), "parts": parts}


def choice(fields: Fields) -> Fields:
    if isinstance(inner := parsed(fields.get("message")), dict):
        fields = {**fields, "message": None, **inner}
    reply = message(fields, "assistant")
    asks = any(part["type"] == "tool_call" for part in reply["parts"])
    return {**reply, "finish_reason": "tool_call" if asks else fields.get("finish_reason") or "stop"}


def _part(fields: Fields) -> Fields:
    if url := str(fields.get("message_content.image.image.url") or ""):
        if url.startswith("data:"):
            return {"type": "blob", "modality": "image", "content": "", "size": len(url.partition(",")[2]) * 3 // 4}
        return {"type": "uri", "modality": "image", "uri": url}
    kind = "reasoning" if fields.get("message_content.type") == "reasoning" else "text"
    return {"type": kind, "content": fields.get("message_content.text", "")}


def _tool_call(fields: Fields) -> Fields:
    if isinstance(fields.get("function"), dict):
        fields = {**fields, **fields["function"]}
    return {
        "type": "tool_call",
        "id": first(fields, "id", "tool_call.id"),
        "name": first(fields, "name", "tool_call.function.name") or "unknown",
        "arguments": parsed(first(fields, "arguments", "tool_call.function.arguments")),
    }


def _definition(fields: Fields) -> Fields:
    if isinstance(schema := parsed(fields.get("tool.json_schema")), dict):
        fields = schema["function"] if isinstance(schema.get("function"), dict) else schema
    return {"type": "function", "name": "unknown", **{name: parsed(value) for name, value in fields.items()}}


def document(fields: Fields) -> Fields:
    short = {name.rpartition(".")[2]: value for name, value in fields.items()}
    named = {
        "id": short.get("id"),
        "score": short.get("score"),
        "content": first(short, "content", "page_content", "document", "entity"),
        "metadata": parsed(short.get("metadata")),
    }
    return {name: value for name, value in named.items() if value is not None}


BUILDERS: dict[str, Callable[[Fields], Any]] = {
    A.INPUT_MESSAGES: message,
    A.OUTPUT_MESSAGES: choice,
    A.TOOL_DEFINITIONS: _definition,
    A.DOCUMENT_TEXTS: document,
    A.INPUT: lambda embedding: embedding.get("embedding.text"),
}
"""By our attribute name: what makes one item of its list."""
