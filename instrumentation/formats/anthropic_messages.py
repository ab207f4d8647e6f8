"""The Messages API."""

from collections.abc import Iterable
from typing import Any, ClassVar

from spanloom.core.frozen import dumps, parsed
from spanloom.core.recorder import Ids
from spanloom.instrumentation import driver
from spanloom.instrumentation.driver import Call
from spanloom.instrumentation.formats import fields
from spanloom.instrumentation.formats.base import Assembler, Json, WireRequest, WireResponse
from spanloom.instrumentation.formats.conversation import ConversationFormat, answered, as_message
from spanloom.instrumentation.formats.fields import as_dict, as_list, count, dicts, nested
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

_PARAMETERS: fields.Table = {**fields.SAMPLING, "stop_sequences": ("stop_sequences", tuple)}
_REPLY: fields.Table = {"id": ("response_id", str), "model": ("response_model", str)}
# For each kind of delta, the key that holds its text, and the key of the block that the text adds up to.
_DELTAS = {
    "text_delta": ("text", "text"),
    "thinking_delta": ("thinking", "thinking"),
    "input_json_delta": ("partial_json", "input"),
    "compaction_delta": ("content", "content"),
}


def _role(message: Any) -> str:
    if type(message) is not dict:
        return "system"
    role, content = message.get("role"), message.get("content")
    if role == "user" and type(content) is list and content and as_dict(content[0]).get("type") == "tool_result":
        return "tool"
    return role if role in ("user", "assistant") else "system"


def _blocks(content: Any) -> list[Part]:
    return [text_part(content)] if type(content) is str else [_part(block) for block in dicts(content)]


def _part(block: Json) -> Part:
    get = block.get
    kind = str(get("type"))
    if kind == "text":
        return text_part(get("text"))
    if kind == "tool_use":
        return tool_call_part(get("id"), get("name"), get("input"))
    if kind == "tool_result":
        return tool_result_part(get("tool_use_id"), result_of(_blocks(get("content"))), get("is_error"))
    if kind in ("thinking", "redacted_thinking"):
        return text_part(get("thinking"), "reasoning")
    if kind in ("image", "document"):
        source = as_dict(get("source"))
        if source.get("type") in ("text", "content"):
            return text_part(source.get("data") or text_in(_blocks(source.get("content"))))
        place = {key: source.get(key) for key in ("url", "data", "file_id")}
        return media_part(kind, mime_type=source.get("media_type"), **place)
    if kind.endswith("_tool_use"):
        return server_call_part(get("id"), get("name"), {"type": kind, "input": parsed(get("input"))})
    if kind.endswith("_tool_result"):
        return server_result_part(get("tool_use_id"), {"type": kind, "content": get("content")})
    return {"type": kind, "content": get("content")} if get("content") else {"type": kind}


DIALECT = Dialect(_role, lambda message: _blocks(as_dict(message).get("content")))


def _counts(usage: Json) -> tuple[int | None, int | None, int | None, int | None]:
    """Input, output, cache read and cache write. The API's input count leaves the cache's out; ours has them."""
    uncached, read, written = (
        count(usage.get(key)) for key in ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
    )
    total = None if uncached is None else uncached + (read or 0) + (written or 0)
    return total, count(usage.get("output_tokens")), read, written


def _usage(op: Operation, usage: Json) -> None:
    op.input_tokens, op.output_tokens, op.cache_read_tokens, op.cache_write_tokens = _counts(usage)
    op.cache_write_1h_tokens = count(as_dict(usage.get("cache_creation")).get("ephemeral_1h_input_tokens")) or None
    op.reasoning_tokens = count(as_dict(usage.get("output_tokens_details")).get("thinking_tokens"))
    if (tier := "fast" if usage.get("speed") == "fast" else usage.get("service_tier")) in ("fast", "priority", "batch"):
        op.service_tier = tier
    if hosted := usage.get("server_tool_use"):
        op.web_searches = count(as_dict(hosted).get("web_search_requests")) or None
    if usage.get("inference_geo") not in (None, "", "global", "not_available"):  # one region costs more than the list
        op.cost_partial = True
    # An advisor or a compaction is billed too, but is left out of the totals.
    if aside := [
        each for each in dicts(usage.get("iterations")) if each.get("type") in ("advisor_message", "compaction")
    ]:
        op.side_calls = dumps([[each.get("model") or op.response_model, *_counts(each)] for each in aside]).decode()


class MessageAssembler:
    def __init__(self) -> None:
        self.has_output = self.complete = False
        self._message: Json = {}
        self._usage: Json = {}
        self._blocks: dict[int | None, Json] = {}
        self._pieces: dict[tuple[int | None, str], list[str]] = {}

    def feed(self, events: Iterable[Json]) -> None:
        for event in events:
            kind = event.get("type")
            if kind == "content_block_delta":
                delta = as_dict(event.get("delta"))
                source, target = _DELTAS.get(str(delta.get("type")), ("", ""))
                if (text := delta.get(source)) and type(text) is str:
                    self.has_output = True
                    self._pieces.setdefault((count(event.get("index")), target), []).append(text)
            elif kind == "content_block_start":
                block = self._blocks[count(event.get("index"))] = {**as_dict(event.get("content_block"))}
                self.has_output |= "name" in block
            elif kind == "message_start":
                self._message.update(as_dict(event.get("message")))
                # Its output count is a placeholder; the real one comes at the end.
                self._usage = {**as_dict(self._message.get("usage")), "output_tokens": None}
            elif kind == "message_delta":
                self._message.update(as_dict(event.get("delta")))
                self._usage.update(
                    {key: value for key, value in as_dict(event.get("usage")).items() if value is not None}
                )
                self.complete |= bool(self._message.get("stop_reason"))
            elif kind == "message_stop":
                self.complete = True
            elif kind == "error":
                self._message["error"], self.complete = event.get("error") or event, True

    def body(self) -> Json:
        for (index, key), pieces in self._pieces.items():
            self._blocks.setdefault(index, {"type": "text"})[key] = "".join(pieces)
        return {**self._message, "usage": self._usage, "content": list(self._blocks.values())}


class AnthropicMessages(ConversationFormat):
    routes: ClassVar[tuple[str, ...]] = ("POST /messages",)
    provider = "anthropic"
    reply_keys = ("content", "usage")
    parameters = _PARAMETERS
    assembler: ClassVar[type[Assembler]] = MessageAssembler
    tool_call_marks = (b'"tool_use"',)

    def accepts(self, request: WireRequest) -> bool:
        body = request.body
        versioned = "anthropic_version" in body or "anthropic-version" in request.headers
        return type(body.get("messages")) is list and (
            versioned or (request.path.endswith("/v1/messages") and "model" in body and "max_tokens" in body)
        )

    def prompt(self, body: Json) -> Prompt:
        tools = body.get("tools")
        forced = bool(tools) and len(dicts(tools)) == 1 and as_dict(body.get("tool_choice")).get("type") == "tool"
        return Prompt(as_list(body.get("messages")), DIALECT, as_list(tools), as_message(body.get("system")), forced)

    def output_format(self, body: Json) -> tuple[Any, Any]:
        wanted = as_dict(nested(body, "output_config", "format") or body.get("output_format"))
        return wanted.get("type"), wanted.get("schema")

    def read_options(self, op: Operation, request: WireRequest) -> None:
        if config := as_dict(request.body.get("output_config")):
            fields.copy_fields(op, config, {"effort": ("reasoning_level", str)})

    def ids(self, request: WireRequest) -> Ids | None:
        return driver.correlation_ids(request.body["metadata"]) if "metadata" in request.body else None

    def stands_alone(self, request: WireRequest) -> bool:
        return not request.body.get("tools") and DIALECT.ends_in_question(request.body.get("messages"))

    def read_reply(self, call: Call, request: WireRequest, response: WireResponse) -> Reply | None:
        op, body = call.op, response.body
        fields.copy_fields(op, body, _REPLY)
        _usage(op, as_dict(body.get("usage")))
        if error := body.get("error"):
            fields.failed_in_body(call, error)
        if body.get("container"):  # code ran in it, which is billed by the hour
            op.cost_partial = True
        return answered(call, [(_blocks(body.get("content")), body.get("stop_reason"))])


class ClaudeOnVertex(AnthropicMessages):
    routes = ("POST /anthropic/models/{model}:rawPredict", "POST /anthropic/models/{model}:streamRawPredict")
    provider = "gcp.vertex_ai"

    def accepts(self, request: WireRequest) -> bool:
        return request.named["model"] != "count-tokens" and type(request.body.get("messages")) is list
