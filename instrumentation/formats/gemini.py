"""Gemini's `generateContent`, on its own API and on Vertex AI."""

from itertools import groupby
from typing import Any

from spanloom.core.recorder import Ids
from spanloom.instrumentation import driver
from spanloom.instrumentation.driver import Call
from spanloom.instrumentation.formats import fields
from spanloom.instrumentation.formats.base import Json, WireRequest, WireResponse
from spanloom.instrumentation.formats.conversation import ConversationFormat, answered
from spanloom.instrumentation.formats.fields import as_dict, count, dicts, total
from spanloom.instrumentation.formats.gemini_parts import DIALECT, camel, listed, read_modalities, read_searches
from spanloom.instrumentation.formats.gemini_stream import ContentAssembler, joined
from spanloom.instrumentation.messages import Prompt, Reply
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


class Gemini(ConversationFormat):
    routes = ("POST /{model}:generateContent", "POST /{model}:streamGenerateContent")
    provider = "gcp.gemini"
    operation = "generate_content"
    reply_keys = ("candidates", "promptFeedback", "usageMetadata")
    assembler = ContentAssembler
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


def read_platform(op: Operation, request: WireRequest) -> None:
    if "/publishers/" in request.path or "/locations/" in request.path:
        op.provider = "gcp.vertex_ai"


def read_usage(op: Operation, usage: Json) -> None:
    get = usage.get
    op.input_tokens = total(get("promptTokenCount"), get("toolUsePromptTokenCount"))
    op.output_tokens = total(get("candidatesTokenCount"), get("thoughtsTokenCount"))
    op.cache_read_tokens, op.reasoning_tokens = count(get("cachedContentTokenCount")), count(get("thoughtsTokenCount"))
    read_modalities(op, get("promptTokensDetails"), get("candidatesTokensDetails"), "tokenCount")
    if type(tier := get("trafficType") or get("serviceTier")) is str and not tier.lower().endswith("unspecified"):
        op.service_tier = tier.lower().removeprefix("on_demand_")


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
            same = [{"role": role, "parts": joined([part for each in same for part in listed(each.get("parts"))])}]
        turns += same
    return turns
