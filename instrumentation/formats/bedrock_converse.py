"""Bedrock's Converse API."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any, ClassVar

from spanloom.core.frozen import parsed
from spanloom.core.recorder import Ids
from spanloom.instrumentation import driver
from spanloom.instrumentation.driver import Call
from spanloom.instrumentation.formats import fields
from spanloom.instrumentation.formats.base import Assembler, Json, WireRequest, WireResponse
from spanloom.instrumentation.formats.bedrock import BedrockFormat, read_counts, read_service
from spanloom.instrumentation.formats.conversation import ConversationFormat, answered, as_message
from spanloom.instrumentation.formats.fields import as_dict, count, dicts, nested
from spanloom.instrumentation.formats.parts import result_of, server_result_part
from spanloom.instrumentation.messages import (
    Dialect,
    Part,
    Prompt,
    Reply,
    media_part,
    server_call_part,
    text_in,
    text_part,
    tool_call_part,
    tool_result_part,
)
from spanloom.semconv.operation import Operation

_CONFIG: fields.Table = {
    "temperature": ("temperature", float),
    "stopSequences": ("stop_sequences", tuple),
    # Nova's own body takes other spellings too.
    **dict.fromkeys(("maxTokens", "max_new_tokens"), ("max_tokens", int)),
    **dict.fromkeys(("topP", "top_p"), ("top_p", float)),
    **dict.fromkeys(("topK", "top_k"), ("top_k", int)),
}


def _role(message: Any) -> str:
    role = message.get("role") if type(message) is dict else None
    for block in dicts(message.get("content")) if role == "user" else ():
        if "toolResult" in block:
            return "tool"
    return role if role in ("user", "assistant") else "system"


def _blocks(content: Any) -> list[Part]:
    """A block is an object with one key, which names its kind."""
    return [
        part
        for block in dicts(content)
        for kind, value in block.items()
        if value is not None and (part := _part(kind, value))
    ]


def _part(kind: str, value: Any) -> Part:
    if kind == "text":
        return text_part(value if type(value) is str else as_dict(value).get("text")) if value else {}
    get = as_dict(value).get
    if kind == "toolUse" and get("type") == "server_tool_use":
        return server_call_part(get("toolUseId"), get("name"), {"type": get("type"), "input": parsed(get("input"))})
    if kind == "toolUse":
        return tool_call_part(get("toolUseId"), get("name"), get("input") or {})
    if kind == "toolResult":
        result = result_of(_blocks(get("content")))
        if get("type"):
            return server_result_part(get("toolUseId"), {"type": get("type"), "content": result})
        return tool_result_part(get("toolUseId"), result, get("status") == "error")
    if kind == "json":
        return {"type": "json", "content": value}
    if kind == "reasoningContent":
        return text_part(as_dict(get("reasoningText")).get("text"), "reasoning")
    if kind == "guardContent":
        return next(iter(_blocks([value])), {})
    if kind in ("citationsContent", "searchResult"):
        return text_part(text_in(_blocks(get("content"))), "text" if kind == "citationsContent" else "search_result")
    if kind not in ("image", "document", "video", "audio"):
        return {}
    source = as_dict(get("source"))
    if text := source.get("text") or text_in(_blocks(source.get("content"))):
        return text_part(text, "document")
    mime_type = f"{'application' if kind == 'document' else kind}/{get('format')}" if get("format") else None
    return media_part(kind, url=nested(source, "s3Location", "uri"), data=source.get("bytes"), mime_type=mime_type)


DIALECT = Dialect(_role, lambda message: _blocks(as_dict(message).get("content")))


class ConverseAssembler:
    def __init__(self) -> None:
        self.has_output = self.complete = False
        self._fields: Json = {}
        self._starts: dict[int, Json] = {}
        self._pieces: defaultdict[tuple[int, str], list[Any]] = defaultdict(list)

    def feed(self, events: Iterable[Json]) -> None:
        for event in events:
            if type(change := event.get("contentBlockDelta")) is dict:
                for kind, piece in as_dict(change.get("delta")).items():
                    self._pieces[count(change.get("contentBlockIndex")) or 0, kind].append(piece)
                    self.has_output = self.has_output or bool(piece)
            elif change := as_dict(event.get("contentBlockStart")):
                index, start = count(change.get("contentBlockIndex")) or 0, as_dict(change.get("start"))
                self._starts[index] = start
                self._pieces.update({(index, kind): [] for kind in start})
                self.has_output |= bool(start)
            elif event.get("error"):
                self._fields["error"], self.complete = event["error"], True
            else:
                self._fields.update(as_dict(event.get("messageStop") or event.get("metadata")))
                self.complete |= "messageStop" in event

    def body(self) -> Json:
        content: list[Json] = []
        for (index, kind), pieces in self._pieces.items():
            start = as_dict(self._starts.get(index, {}).get(kind))
            if kind == "text" and content and "text" in content[-1]:  # Nova gives each word a block of its own
                content[-1]["text"] += pieces
            else:
                content.append({kind: list(pieces) if kind == "text" else _whole(kind, start, pieces)})
        content = [{"text": "".join(fields.strings(it["text"]))} if "text" in it else it for it in content]
        return {**self._fields, "output": {"message": {"content": content}}}


def _whole(kind: str, start: Json, pieces: list[Any]) -> Json:
    def text(*path: str) -> str:
        return "".join(fields.strings([nested(piece, *path) for piece in pieces]))

    if kind == "toolUse":
        return {**start, "input": text("input")}
    if kind == "toolResult":
        return {**start, "content": [block for piece in pieces for block in dicts(piece)]}
    if kind == "reasoningContent":
        return {"reasoningText": {"text": text("text")}}
    return {**start, "source": {"bytes": text("source", "bytes")}}


class Converse(BedrockFormat, ConversationFormat):
    routes: ClassVar[tuple[str, ...]] = ("POST /model/{model}/converse", "POST /model/{model}/converse-stream")
    reply_keys = ("output", "usage")
    assembler: ClassVar[type[Assembler]] = ConverseAssembler
    tool_call_marks = (b'"tool_use"',)

    def accepts(self, request: WireRequest) -> bool:
        messages = request.body.get("messages")
        if not messages:
            return request.named["model"].startswith("arn:")  # a stored prompt
        first = as_dict(messages[0]) if type(messages) is list else {}
        return "role" in first and type(first.get("content")) is list

    def ids(self, request: WireRequest) -> Ids | None:
        return driver.correlation_ids(request.body["requestMetadata"]) if "requestMetadata" in request.body else None

    def stands_alone(self, request: WireRequest) -> bool:
        return not request.body.get("toolConfig") and DIALECT.ends_in_question(request.body.get("messages"))

    def prompt(self, body: Json) -> Prompt:
        config = as_dict(body.get("toolConfig"))
        tools = [
            {
                "name": spec.get("name"),
                "description": spec.get("description"),
                "parameters": nested(spec, "inputSchema", "json"),
            }
            for tool in dicts(config.get("tools"))
            if (spec := as_dict(tool.get("toolSpec") or tool.get("systemTool")))
        ]
        forced = len(tools) == 1 and "tool" in as_dict(config.get("toolChoice"))
        return Prompt(fields.as_list(body.get("messages")), DIALECT, tools, as_message(body.get("system")), forced)

    def output_format(self, body: Json) -> tuple[Any, Any]:
        wanted = nested(body, "outputConfig", "textFormat")
        return nested(wanted, "type"), parsed(nested(wanted, "structure", "jsonSchema", "schema"))

    def read_options(self, op: Operation, request: WireRequest) -> None:
        body = request.body
        for section in ("additionalModelRequestFields", "inferenceConfig"):
            fields.copy_fields(op, as_dict(body.get(section)), _CONFIG)
        if "outputConfig" in body:
            fields.copy_fields(op, as_dict(body["outputConfig"]), {"effort": ("reasoning_level", str)})
        if body.get("guardrailConfig"):  # it is billed apart
            op.cost_partial = True

    def read_reply(self, call: Call, request: WireRequest, response: WireResponse) -> Reply | None:
        op, body = call.op, response.body
        read_service(op, response, nested(body, "serviceTier", "type"), nested(body, "performanceConfig", "latency"))
        _read_usage(op, as_dict(body.get("usage")))
        if type(routed := nested(body, "trace", "promptRouter", "invokedModelId")) is str:
            op.response_model = routed
        if error := body.get("error"):
            fields.failed_in_body(call, error)
        parts = DIALECT.parts(nested(body, "output", "message"))
        if len(parts) > 1 and any(part["type"] == "server_tool_call" for part in parts):
            op.cost_partial = True
        return answered(call, [(parts, body.get("stopReason"))])


def _read_usage(op: Operation, usage: Json) -> None:
    get = usage.get
    # Each cache count has two names, and a reply may give both.
    read = get("cacheReadInputTokens") or get("cacheReadInputTokenCount", get("cacheReadInputTokens"))
    written = get("cacheWriteInputTokens") or get("cacheWriteInputTokenCount", get("cacheWriteInputTokens"))
    read_counts(op, get("inputTokens"), get("outputTokens"), read, written)
    for detail in dicts(get("cacheDetails")):
        if detail.get("ttl") == "1h":
            op.cache_write_1h_tokens = count(detail.get("inputTokens"))
