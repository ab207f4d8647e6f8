"""Conversations that the Vercel AI SDK and Google's ADK record in JSON of their own, in the conventions' shape."""

from typing import Any

from spanloom.core.frozen import parsed
from spanloom.processors.classify.shapes import Fields, first, role_of
from spanloom.semconv import attributes as A
from spanloom.semconv.types import SpanType

_ADK = "gcp.vertex.agent."


def gather(attributes: dict[str, Any], content: dict[str, Any], kind: SpanType) -> None:
    """What cannot be read stays where it is, and is withheld under its own name."""
    found: dict[str, Any] = {}
    if "ai.prompt" in attributes or "ai.prompt.messages" in attributes:
        found = _vercel(attributes)
    elif _ADK + "llm_request" in attributes:
        found = _adk(attributes)
    if found.get(A.OUTPUT_MESSAGES) and (reasons := attributes.get(A.FINISH_REASONS)) and kind == "llm_call":
        reply = found[A.OUTPUT_MESSAGES][0]
        if reply["finish_reason"] == "stop" and isinstance(reasons, list | tuple):
            reply["finish_reason"] = str(reasons[0]).lower()
    for name, value in found.items():
        if value:
            content.setdefault(name, value)


def _vercel(attributes: dict[str, Any]) -> Fields:
    prompt = _take(attributes, "ai.prompt", dict)
    given = _take(attributes, "ai.prompt.messages", list) or first(prompt, "messages", "prompt")
    if isinstance(given, str):
        given = [{"role": "user", "content": given}]
    text = attributes.pop("ai.response.text", None) or attributes.pop("ai.response.object", None)
    calls = [{**call, "type": "tool-call"} for call in _objects(_take(attributes, "ai.response.toolCalls", list))]
    return {
        A.SYSTEM_INSTRUCTIONS: _vercel_parts(prompt.get("system")),
        A.INPUT_MESSAGES: [_message(each, _vercel_parts(each.get("content"))) for each in _objects(given)],
        A.OUTPUT_MESSAGES: _reply(_vercel_parts(text) + _vercel_parts(calls)),
    }


def _vercel_parts(content: Any) -> list[Fields]:
    return [_text(content)] if content and isinstance(content, str) else list(map(_vercel_part, _objects(content)))


def _vercel_part(part: Fields) -> Fields:
    match part.get("type"):
        case "text" | "reasoning" as kind:
            return _text(part.get("text"), kind)
        case "tool-call":
            return _call(part.get("toolCallId"), part.get("toolName"), first(part, "input", "args"))
        case "tool-result":
            result = first(part, "output", "result")
            is_wrapped = isinstance(result, dict) and result.keys() == {"type", "value"}
            return _result(part.get("toolCallId"), result["value"] if is_wrapped else result)
    return _blob(first(part, "mediaType", "mimeType"))


def _adk(attributes: dict[str, Any]) -> Fields:
    request, response = (_take(attributes, _ADK + name, dict) for name in ("llm_request", "llm_response"))
    config = request.get("config")
    system = config.get("system_instruction") if isinstance(config, dict) else None
    return {
        A.SYSTEM_INSTRUCTIONS: [_text(system)] if system and isinstance(system, str) else _adk_parts(system),
        A.INPUT_MESSAGES: [_message(each, _adk_parts(each)) for each in _objects(request.get("contents"))],
        A.OUTPUT_MESSAGES: _reply(_adk_parts(response.get("content"))),
    }


def _adk_parts(content: Any) -> list[Fields]:
    return list(map(_adk_part, _objects(content.get("parts")))) if isinstance(content, dict) else []


def _adk_part(part: Fields) -> Fields:
    match part:
        case {"function_call": dict(call)}:
            return _call(call.get("id"), call.get("name"), call.get("args"))
        case {"function_response": dict(result)}:
            return _result(result.get("id"), result.get("response"))
        case {"text": str(text)}:
            return _text(text, "reasoning" if part.get("thought") else "text")
        case {"inline_data": dict(media)} | {"file_data": dict(media)}:
            return _blob(media.get("mime_type"))
    return _text(first(part, "executable_code", "code_execution_result"))


def _take(attributes: dict[str, Any], name: str, kind: type) -> Any:
    if isinstance(value := parsed(attributes.get(name)), kind):
        del attributes[name]
        return value
    return kind()


def _objects(items: Any) -> list[Fields]:
    return [each for each in items if isinstance(each, dict)] if isinstance(items, list) else []


def _message(source: Fields, parts: list[Fields]) -> Fields:
    answers = parts and all(part["type"] == "tool_call_response" for part in parts)
    return {"role": "tool" if answers else role_of(str(source.get("role") or "user")), "parts": parts}


def _reply(parts: list[Fields]) -> list[Fields]:
    asks = any(part["type"] == "tool_call" for part in parts)
    return [{"role": "assistant", "parts": parts, "finish_reason": "tool_call" if asks else "stop"}] if parts else []


def _text(text: Any, kind: str = "text") -> Fields:
    return {"type": kind, "content": str(text or "")}


def _call(call_id: Any, name: Any, arguments: Any) -> Fields:
    return {"type": "tool_call", "id": call_id, "name": str(name or "unknown"), "arguments": parsed(arguments)}


def _result(call_id: Any, response: Any) -> Fields:
    return {"type": "tool_call_response", "id": call_id, "response": response}


def _blob(mime_type: Any) -> Fields:
    modality = str(mime_type or "file").partition("/")[0]
    return {"type": "blob", "modality": modality, "mime_type": mime_type, "content": ""}
