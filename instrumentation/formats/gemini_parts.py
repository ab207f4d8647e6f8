"""Gemini's messages, and the counts that its APIs share."""

import re
from typing import Any

from spanloom.instrumentation.formats.base import Json
from spanloom.instrumentation.formats.fields import as_dict, count, dicts
from spanloom.instrumentation.formats.parts import server_result_part
from spanloom.instrumentation.messages import (
    Dialect,
    Part,
    media_part,
    server_call_part,
    text_part,
    tool_call_part,
    tool_result_part,
)
from spanloom.semconv.operation import Operation

_SNAKE = re.compile(r"_([a-z])")
_BILLED_BY_PROMPT = re.compile(r"gemini-[12]\.")  # later models bill each search


def camel(value: Any) -> Json:
    """An object of a request. The API takes `max_output_tokens` for `maxOutputTokens`, and the SDK sends both kinds."""
    given = as_dict(value)
    if "_" not in "".join(given):
        return given
    return {_SNAKE.sub(lambda match: match[1].upper(), key): item for key, item in given.items()}


def listed(value: Any) -> list[Json]:
    """The API takes one object in place of a list."""
    return [value] if type(value) is dict else dicts(value)


def _role(content: Any) -> str:
    if type(content) is not dict:
        return "system"
    if content.get("role") in ("model", "assistant"):
        return "assistant"
    for part in listed(content.get("parts")):
        if part.get("functionResponse") or part.get("function_response"):
            return "tool"
    return "system" if content.get("role") == "system" else "user"


def _parts(content: Any) -> list[Part]:
    parts: list[Part] = []
    for given in listed(as_dict(content).get("parts")):
        if (text := given.get("text")) is None:
            parts += _other(camel(given))
        elif text and type(text) is str:
            parts.append(text_part(text, "reasoning" if given.get("thought") else "text"))
    return parts


def _other(part: Json) -> list[Part]:
    get = part.get
    if call := as_dict(get("functionCall")):
        return [tool_call_part(call.get("id"), call.get("name"), call.get("args") or {})]
    if result := as_dict(get("functionResponse")):
        media = [_media(camel(each)) for each in listed(result.get("parts"))]
        return [tool_result_part(result.get("id"), result.get("response"), name=result.get("name")), *media]
    if get("inlineData") or get("fileData"):
        return [_media(part)]
    if call := camel(get("executableCode") or get("toolCall")):
        return [server_call_part(call.get("id"), str(call.get("toolType") or "code_execution").lower(), call)]
    if result := as_dict(get("codeExecutionResult") or get("toolResponse")):
        return [server_result_part(result.get("id"), result)]
    return []


def _media(part: Json) -> Part:
    given = camel(part.get("inlineData") or part.get("fileData"))
    kind = str(mime_type := given.get("mimeType")).partition("/")[0]
    modality = kind if kind in ("image", "audio", "video") else "document"
    return media_part(modality, url=given.get("fileUri"), data=given.get("data"), mime_type=mime_type)


DIALECT = Dialect(_role, _parts)


def read_modalities(op: Operation, given: Any, produced: Any, key: str) -> None:
    """From lists of `{"modality": ..., key: tokens}`."""
    read, made = (
        {str(each.get("modality")).lower(): count(each.get(key)) for each in dicts(side)} if side else {}
        for side in (given, produced)
    )
    if "audio" in read or "image" in read:
        op.audio_input_tokens, op.image_input_tokens = read.get("audio"), read.get("image")
    if "audio" in made or "image" in made:
        op.audio_output_tokens, op.image_output_tokens = made.get("audio"), made.get("image")
    if "video" in made or ("video" in read and op.operation == "embeddings"):  # these have rates of their own
        op.cost_partial = True


def read_searches(op: Operation, queries: int) -> None:
    if queries:
        op.web_searches = 1 if _BILLED_BY_PROMPT.search(op.response_model or op.request_model or "") else queries
