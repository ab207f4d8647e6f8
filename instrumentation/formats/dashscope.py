"""DashScope's own API. Its compatible mode is OpenAI's format."""

from collections.abc import Iterable
from typing import Any, ClassVar

from spanloom.instrumentation.driver import Call
from spanloom.instrumentation.formats import fields, openai_chat
from spanloom.instrumentation.formats.base import Assembler, Json, WireRequest, WireResponse
from spanloom.instrumentation.formats.conversation import ConversationFormat, answered, as_message
from spanloom.instrumentation.formats.embeddings import EmbeddingsFormat, read_dimensions
from spanloom.instrumentation.formats.fields import as_dict, as_list, count, dicts, first_of, nested
from spanloom.instrumentation.formats.openai_chat import ChatAssembler
from spanloom.instrumentation.formats.openai_common import PARAMETERS
from spanloom.instrumentation.messages import Dialect, Part, Prompt, Reply, media_part
from spanloom.semconv.operation import Operation

_REPLY: fields.Table = {"request_id": ("response_id", str)}
_MEDIA = ("image", "audio", "video")


def _parts(message: Any) -> list[Part]:
    """As OpenAI's, but that an item of media is `{"image": url}`, and a video may be a list of frames."""
    parts = openai_chat.DIALECT.parts(message)
    if type(content := as_dict(message).get("content")) is not list or message.get("role") == "tool":
        return parts
    items = dicts(content)
    media = [media_part(kind, url=url) for item in items for kind in _MEDIA for url in fields.strings(item.get(kind))]
    return media + [part for part in parts if part["type"] != "None"]


DIALECT = Dialect(openai_chat.DIALECT.role, _parts)


def _choices(body: Json) -> list[Json]:
    """With `result_format="text"` there is one, and its fields stand in `output`. Unfinished is the string "null"."""
    output = as_dict(body.get("output"))
    choices = dicts(output.get("choices")) or [{**output, "message": {"content": output.get("text")}}] * bool(output)
    return [{**each, "finish_reason": None} if each.get("finish_reason") == "null" else each for each in choices]


class _Snapshots:
    """By default, each event holds all that has been written so far."""

    def __init__(self) -> None:
        self.has_output = False
        self._last: Json = {}

    @property
    def complete(self) -> bool:
        choices = _choices(self._last)
        return bool(self._last.get("code") or (choices and all(each.get("finish_reason") for each in choices)))

    def feed(self, events: Iterable[Json]) -> None:
        for event in events:
            self._last.update(event)
        self.has_output = self.has_output or any(_parts(each.get("message")) for each in _choices(self._last))

    def body(self) -> Json:
        return self._last


class _Deltas(ChatAssembler):
    def feed(self, events: Iterable[Json]) -> None:
        super().feed(
            {
                **event,
                "choices": [{**each, "delta": each.get("message")} for each in _choices(event)],
                "error": event.get("code"),
            }
            for event in events
        )

    def body(self) -> Json:
        whole = super().body()
        return {**whole, "output": {**as_dict(whole.get("output")), "choices": whole["choices"]}}


class DashScope(ConversationFormat):
    routes = ("POST /aigc/text-generation/generation", "POST /aigc/multimodal-generation/generation")
    provider = "qwen"
    parameters: ClassVar[fields.Table] = {"model": ("request_model", str)}
    reply_keys = ("output", "usage")
    assembler: ClassVar[type[Assembler]] = _Snapshots
    tool_call_marks = (b'"tool_calls"',)

    def accepts(self, request: WireRequest) -> bool:
        return type(request.body.get("input")) is dict

    def streams(self, request: WireRequest) -> bool:
        headers = request.headers
        return headers.get("x-dashscope-sse") == "enable" or headers.get("accept") == "text/event-stream"

    def prompt(self, body: Json) -> Prompt:
        given, options = as_dict(body.get("input")), as_dict(body.get("parameters"))
        messages, tools = as_list(given.get("messages")), dicts(options.get("tools"))
        if asked := as_message(first_of(given, ("prompt", "text")), "user"):
            messages = [*messages, asked]
        return Prompt(messages, DIALECT, tools, None, len(tools) == 1 and type(options.get("tool_choice")) is dict)

    def output_format(self, body: Json) -> tuple[Any, Any]:
        wanted = nested(body, "parameters", "response_format")
        return nested(wanted, "type"), nested(wanted, "json_schema", "schema")

    def read_options(self, op: Operation, request: WireRequest) -> None:
        options = as_dict(request.body.get("parameters"))
        fields.copy_fields(op, options, PARAMETERS)
        if options.get("enable_search"):  # it is billed apart
            op.cost_partial = True

    def read_reply(self, call: Call, request: WireRequest, response: WireResponse) -> Reply | None:
        op, body = call.op, response.body
        fields.copy_fields(op, body, _REPLY)
        _read_usage(op, as_dict(body.get("usage")))
        if body.get("code"):
            fields.failed_in_body(call, {"code": body["code"], "message": body.get("message")})
        reply = answered(call, [(_parts(each.get("message")), each.get("finish_reason")) for each in _choices(body)])
        if self.streams(request) and not op.finish_reasons:  # the counts are those so far
            op.cost_partial = True
        return reply


class DashScopeIncremental(DashScope):
    assembler = _Deltas

    def accepts(self, request: WireRequest) -> bool:
        """Models that reason stream only deltas, and do so unasked."""
        wanted = nested(request.body, "parameters", "incremental_output")
        is_default = wanted is None and str(request.body.get("model")).startswith(("qwen3", "qwq", "qvq"))
        return bool(wanted or is_default) and super().accepts(request)


def _read_usage(op: Operation, usage: Json) -> None:
    cache, read = as_dict(usage.get("prompt_tokens_details")), as_dict(usage.get("input_tokens_details"))
    op.input_tokens, op.output_tokens = count(usage.get("input_tokens")), count(usage.get("output_tokens"))
    op.cache_read_tokens = count(cache.get("cached_tokens", usage.get("cached_tokens")))
    op.cache_write_tokens = count(cache.get("cache_creation_input_tokens"))
    op.reasoning_tokens = count(nested(usage, "output_tokens_details", "reasoning_tokens"))
    op.image_input_tokens, op.audio_input_tokens = count(read.get("image_tokens")), count(read.get("audio_tokens"))
    op.images, op.characters = count(usage.get("image_count")), count(usage.get("characters"))


class DashScopeEmbeddings(EmbeddingsFormat):
    routes = ("POST /embeddings/text-embedding/text-embedding", "POST /multimodal-embedding/multimodal-embedding")
    provider = "qwen"
    reply_keys = ("output", "usage")

    def accepts(self, request: WireRequest) -> bool:
        return type(request.body.get("input")) is dict

    def texts(self, body: Json) -> Any:
        return nested(body, "input", "texts")

    def read_reply(self, call: Call, request: WireRequest, response: WireResponse) -> None:
        body = response.body
        fields.copy_fields(call.op, body, _REPLY)
        call.op.input_tokens = count(first_of(as_dict(body.get("usage")), ("total_tokens", "input_tokens")))
        read_dimensions(call.op, body.get("output"))
