"""Gemini's `generateContent`, on its own API and on Vertex AI."""

import re
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from itertools import groupby
from typing import Any

from spanloom.core.recorder import Ids
from spanloom.instrumentation import driver
from spanloom.instrumentation.driver import Call
from spanloom.instrumentation.formats import fields
from spanloom.instrumentation.formats.base import Json, WireRequest, WireResponse
from spanloom.instrumentation.formats.conversation import ConversationFormat, answered
from spanloom.instrumentation.formats.fields import as_dict, count, dicts
from spanloom.instrumentation.formats.google import camel, listed, read_platform, read_searches, read_usage
from spanloom.instrumentation.formats.parts import server_result_part
from spanloom.instrumentation.messages import (
    Dialect,
    Part,
    Prompt,
    Reply,
    media_part,
    server_call_part,
    text_part,
    tool_call_part,
    tool_result_part,
)
from spanloom.semconv.operation import Operation
from spanloom.semconv.providers import FILTER_CODES

_CONFIG: fields.Table = {
    "maxOutputTokens": ("max_tokens", int),
    "temperature": ("temperature", float),
    "topP": ("top_p", float),
    "topK": ("top_k", int),
    "stopSequences": ("stop_sequences", tuple),
    "candidateCount": ("choice_count", int),
    "seed": ("seed", int),
    "frequencyPenalty": ("frequency_penalty", float),
    "presencePenalty": ("presence_penalty", float),
}
_REPLY: fields.Table = {"responseId": ("response_id", str), "modelVersion": ("response_model", str)}
_OUTPUT_TYPES = {"IMAGE": "image", "AUDIO": "speech"}
_STEP = re.compile(r"\[(\d+)\]|\['([^']*)'\]|\.([^.\[]+)")
_VALUES = ("stringValue", "numberValue", "boolValue")


def _role(content: Any) -> str:
    if type(content) is not dict:
        return "system"
    if content.get("role") in ("model", "assistant"):
        return "assistant"
    parts = content.get("parts")
    for part in parts if type(parts) is list else (parts,):
        if type(part) is dict and (part.get("functionResponse") or part.get("function_response")):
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
    if type(heard := as_dict(get("audioTranscription")).get("text")) is str:
        return [text_part(heard)]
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


class _Assembler:
    """Each event is a reply with the next parts. Of anything else, the last value holds."""

    def __init__(self) -> None:
        self.has_output = False
        self._fields: Json = {}
        self._candidates: defaultdict[int, Json] = defaultdict(dict)
        self._parts: defaultdict[int, list[Json]] = defaultdict(list)

    def feed(self, events: Iterable[Json]) -> None:
        for event in events:
            usage = self._fields.get("usageMetadata")
            self._fields.update(event)
            if usage and "promptTokenCount" not in as_dict(event.get("usageMetadata")):
                self._fields["usageMetadata"] = usage
            for piece in dicts(event.get("candidates")):
                index = count(piece.get("index")) or 0
                self._candidates[index].update({key: value for key, value in piece.items() if value})
                self._parts[index] += (parts := dicts(as_dict(piece.get("content")).get("parts")))
                self.has_output = self.has_output or any(part.get("text", True) for part in parts)

    @property
    def complete(self) -> bool:
        if self._fields.get("error") or as_dict(self._fields.get("promptFeedback")).get("blockReason"):
            return True
        return bool(self._candidates) and all("finishReason" in each for each in self._candidates.values())

    def body(self) -> Json:
        candidates = [
            {**candidate, "content": {"parts": _joined(self._parts[index])}}
            for index, candidate in sorted(self._candidates.items())
        ]
        return {**self._fields, "candidates": candidates or None}


def _joined(pieces: list[Json]) -> list[Json]:
    """Runs of text become one part, and so do the pieces of a call whose arguments were streamed."""
    parts: list[Json] = []
    call: Json | None = None
    for is_thought, run in groupby(pieces, lambda it: bool(it.get("thought")) if type(it.get("text")) is str else None):
        if is_thought is not None:
            parts.append({"text": "".join([piece["text"] for piece in run]), "thought": is_thought})
            continue
        for piece in run:
            given = as_dict(piece.get("functionCall"))
            if given.get("name") and (given.get("willContinue") or "partialArgs" in given):
                parts.append({"functionCall": (call := {"id": given.get("id"), "name": given["name"], "args": {}})})
            elif given.get("name") or "functionCall" not in piece:
                parts.append(piece)
            for argument in dicts(given.get("partialArgs")) if call else ():
                with suppress(LookupError, TypeError, AttributeError):  # a path that contradicts an earlier one
                    _add(call, argument)
    return parts


def _add(holder: Any, argument: Json) -> None:
    """Put a value at its JSON path in a call's `args`. The pieces of a string add up."""
    key: Any = "args"
    for number, quoted, name in _STEP.findall(argument["jsonPath"]):
        if type(holder) is dict:
            holder.setdefault(key, None)
        holder[key] = inner = holder[key] or ([] if number else {})
        holder, key = inner, int(number) if number else quoted or name
        if key == len(holder) and number:
            holder.append(None)
    value = next((argument[kind] for kind in _VALUES if kind in argument), None)
    before = holder[key] if type(holder) is list else holder.get(key)
    holder[key] = before + (value or "") if type(before) is str else value


class Gemini(ConversationFormat):
    routes = ("POST /{model}:generateContent", "POST /{model}:streamGenerateContent")
    provider = "gcp.gemini"
    operation = "generate_content"
    reply_keys = ("candidates", "promptFeedback", "usageMetadata")
    assembler = _Assembler
    tool_call_marks = (b'"functionCall"',)

    def accepts(self, request: WireRequest) -> bool:
        return type(request.body.get("contents")) in (list, dict)

    def streams(self, request: WireRequest) -> bool:
        return request.path.endswith(":streamGenerateContent")

    def ids(self, request: WireRequest) -> Ids | None:
        return driver.correlation_ids(request.body["labels"]) if "labels" in request.body else None

    def stands_alone(self, request: WireRequest) -> bool:
        return not request.body.get("tools") and DIALECT.ends_in_question(request.body.get("contents"))

    def prompt(self, body: Json) -> Prompt:
        body = camel(body)
        tools = [each for tool in listed(body.get("tools")) for each in _definitions(camel(tool))]
        forced = len(tools) == 1 and camel(camel(body.get("toolConfig")).get("functionCallingConfig")).get("mode")
        return Prompt(_turns(body.get("contents")), DIALECT, tools, body.get("systemInstruction"), forced == "ANY")

    def output_format(self, body: Json) -> tuple[Any, Any]:
        config = _config(body)
        is_json = config.get("responseMimeType") == "application/json"
        return "json_object" if is_json else None, config.get("responseJsonSchema") or config.get("responseSchema")

    def read_options(self, op: Operation, request: WireRequest) -> None:
        read_platform(op, request)
        if config := _config(request.body):
            fields.copy_fields(op, config, _CONFIG)
            if type(level := camel(config.get("thinkingConfig")).get("thinkingLevel")) is str:
                op.reasoning_level = level.lower()
            for modality in fields.strings(config.get("responseModalities")):
                op.output_type = _OUTPUT_TYPES.get(modality.upper(), op.output_type)

    def read_reply(self, call: Call, request: WireRequest, response: WireResponse) -> Reply | None:
        op, body = call.op, response.body
        fields.copy_fields(op, body, _REPLY)
        if error := body.get("error"):
            fields.failed_in_body(call, error)
        elif type(reason := as_dict(body.get("promptFeedback")).get("blockReason")) is str:
            op.status, op.error_code = "blocked", reason.lower() if reason.lower() in FILTER_CODES else "prompt_blocked"
        candidates = dicts(body.get("candidates"))
        reply = answered(call, [(DIALECT.parts(each.get("content")), each.get("finishReason")) for each in candidates])
        read_usage(op, as_dict(body.get("usageMetadata")))
        if op.input_tokens and not op.output_tokens:  # a count of zero is left out, and a stream's comes last
            op.output_tokens = 0 if op.finish_reasons or op.status == "blocked" else None
        elif self.streams(request) and not op.finish_reasons:
            op.cost_partial = True
        if candidates and (grounding := as_dict(candidates[0].get("groundingMetadata"))):
            _read_grounding(op, grounding)
        return reply


def _read_grounding(op: Operation, grounding: Json) -> None:
    read_searches(op, len(set(fields.strings(grounding.get("webSearchQueries"))) - {""}))
    has_maps = any("maps" in chunk for chunk in dicts(grounding.get("groundingChunks")))
    if has_maps or grounding.get("retrievalQueries") or grounding.get("imageSearchQueries"):
        op.cost_partial = True


def _config(body: Json) -> Json:
    return camel(body.get("generationConfig") or body.get("generation_config"))


def _definitions(tool: Json) -> list[Json]:
    functions = [
        {
            "name": each.get("name"),
            "description": each.get("description"),
            "parameters": each.get("parameters")
            or each.get("parametersJsonSchema")
            or each.get("parameters_json_schema"),
        }
        for each in listed(tool.get("functionDeclarations"))
    ]
    return functions + [{"type": kind} for kind in tool if kind != "functionDeclarations"]


def _turns(contents: Any) -> list[Json]:
    """The SDK's chats put a streamed reply back as one content for each chunk."""
    turns: list[Json] = []
    for role, run in groupby(listed(contents), lambda content: content.get("role")):
        same = list(run)
        if role == "model" and len(same) > 1:
            same = [{"role": role, "parts": _joined([part for each in same for part in listed(each.get("parts"))])}]
        turns += same
    return turns
