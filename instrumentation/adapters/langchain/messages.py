"""LangChain's messages in the conventions' shape. Each function takes a message or its fields."""

from typing import Any

from spanloom.instrumentation.graphs.state import role_of
from spanloom.instrumentation.messages import (
    Dialect,
    Part,
    media_part,
    server_call_part,
    text_part,
    tool_call_part,
    tool_result_part,
)

_CALL_BLOCKS = ("tool_call", "tool_use", "function_call", "tool_call_chunk", "invalid_tool_call")
_MEDIA = {"image": "image", "image_url": "image", "audio": "audio", "input_audio": "audio", "video": "video"}


def role(message: Any) -> str:
    return role_of(message if isinstance(message, dict) else vars(message))


def parts(message: Any) -> list[Part]:
    fields = message if isinstance(message, dict) else vars(message)
    content = fields.get("content")
    if role_of(fields) == "tool":
        failed = fields.get("status") == "error"
        return [tool_result_part(fields.get("tool_call_id"), result_content(content), failed, fields.get("name"))]
    found = []
    if reasoning := (fields.get("additional_kwargs") or {}).get("reasoning_content"):
        found.append(text_part(reasoning, "reasoning"))
    blocks = content if isinstance(content, list) else [content] if content else []
    found += [part for block in blocks if (part := _part(block))]
    for call in (*(fields.get("tool_calls") or ()), *(fields.get("invalid_tool_calls") or ())):
        found.append(tool_call_part(call.get("id"), call.get("name"), call.get("args")))
    return found


def result_content(content: Any) -> Any:
    """A tool message's content, with inline media as its type and size."""
    if not isinstance(content, list):
        return content
    return [_media(block) or block if isinstance(block, dict) else block for block in content]


def _part(block: Any) -> Part | None:
    if not isinstance(block, dict):
        return text_part(block)
    kind = block.get("type")
    if kind in _CALL_BLOCKS:  # repeated in `tool_calls`
        return None
    if kind in ("reasoning", "thinking"):
        summary = "".join([each.get("text", "") for each in block.get("summary") or ()])
        return text_part(block.get(kind) or summary, "reasoning")
    if kind in ("server_tool_call", "server_tool_use"):
        return server_call_part(block.get("id"), block.get("name"), block.get("args") or block.get("input"))
    return text_part(block["text"]) if "text" in block else _media(block) or {"type": str(kind)}


def _media(block: dict[str, Any]) -> Part | None:
    kind = block.get("type")
    if not isinstance(kind, str) or (kind not in _MEDIA and kind not in ("file", "document", "media")):
        return None
    source = block.get(kind) or block.get("source") or block
    if not isinstance(source, dict):
        source = {"url": source}
    return media_part(
        _MEDIA.get(kind, "document"),
        url=source.get("url") or source.get("file_data"),
        data=source.get("base64") or source.get("data"),
        mime_type=source.get("mime_type") or source.get("media_type"),
        file_id=source.get("file_id"),
    )


DIALECT = Dialect(role, parts)
