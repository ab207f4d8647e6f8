"""Ollama's own API."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any, ClassVar

from spanloom.instrumentation.driver import Call
from spanloom.instrumentation.formats import fields, openai_chat
from spanloom.instrumentation.formats.base import Json, WireFormat, WireRequest, WireResponse
from spanloom.instrumentation.formats.conversation import ConversationFormat, answered, as_message
from spanloom.instrumentation.formats.embeddings import EmbeddingsFormat, read_dimensions
from spanloom.instrumentation.formats.fields import as_dict, as_list, dicts
from spanloom.instrumentation.messages import Dialect, Part, Prompt, Reply, media_part, text_part, tool_result_part
from spanloom.semconv.operation import Operation

_OPTIONS: fields.Table = {
    "num_predict": ("max_tokens", int),
    "temperature": ("temperature", float),
    "top_p": ("top_p", float),
    "top_k": ("top_k", int),
    "stop": ("stop_sequences", tuple),
    "seed": ("seed", int),
    "frequency_penalty": ("frequency_penalty", float),
    "presence_penalty": ("presence_penalty", float),
}
_REPLY: fields.Table = {
    "model": ("response_model", str),
    "prompt_eval_count": ("input_tokens", int),
    "eval_count": ("output_tokens", int),
}


def _parts(message: Any) -> list[Part]:
    get = as_dict(message).get
    if get("role") == "tool":
        return [tool_result_part(get("tool_call_id"), get("content"), name=get("tool_name") or get("name"))]
    parts = openai_chat.DIALECT.parts(message)
    if thinking := get("thinking"):
        parts.insert(0, text_part(thinking, "reasoning"))
    return parts + [media_part("image", data=image) for image in fields.strings(get("images"))]


DIALECT = Dialect(openai_chat.DIALECT.role, _parts)


def _message(body: Json) -> Json:
    """That of a reply, or of a line of a stream. `generate` has its fields at the top."""
    if type(message := body.get("message")) is dict:
        return message
    images = [body["image"]] if body.get("image") else None
    return {"content": body.get("response"), "thinking": body.get("thinking"), "images": images}


class _Assembler:
    """Each line is a reply with the next piece, and the last has the counts."""

    def __init__(self) -> None:
        self.complete = False
        self._last: Json = {}
        self._texts: defaultdict[str, list[str]] = defaultdict(list)
        self._lists: defaultdict[str, list[Any]] = defaultdict(list)

    @property
    def has_output(self) -> bool:
        return bool(self._texts or self._lists)

    def feed(self, events: Iterable[Json]) -> None:
        for event in events:
            for key, piece in _message(event).items():
                if piece and key != "role":
                    if type(piece) is str:
                        self._texts[key].append(piece)
                    else:
                        self._lists[key] += as_list(piece)
            self._last = event
        self.complete = bool(self._last.get("done") or self._last.get("error"))

    def body(self) -> Json:
        return {**self._last, "message": {**{key: "".join(it) for key, it in self._texts.items()}, **self._lists}}


class _OllamaFormat(WireFormat):
    provider = "ollama"

    def is_certain(self, request: WireRequest) -> bool:
        return "keep_alive" in request.body or request.sent_by("ollama", "litellm")


class OllamaChat(_OllamaFormat, ConversationFormat):
    routes: ClassVar[tuple[str, ...]] = ("POST /api/chat",)
    parameters: ClassVar[fields.Table] = {"model": ("request_model", str), "think": ("reasoning_level", str)}
    assembler = _Assembler
    json_lines = True
    tool_call_marks = (b'"tool_calls"',)

    def accepts(self, request: WireRequest) -> bool:
        """With nothing to answer, a request only loads or unloads the model."""
        return type(request.body.get("model")) is str and bool(self.prompt(request.body).messages)

    def is_reply(self, response: WireResponse) -> bool:
        body = response.body
        return type(body.get("done")) is bool and ("created_at" in body or "eval_count" in body or "model" in body)

    def streams(self, request: WireRequest) -> bool:
        return request.body.get("stream") is not False

    def prompt(self, body: Json) -> Prompt:
        return Prompt(as_list(body.get("messages")), DIALECT, dicts(body.get("tools")))

    def output_format(self, body: Json) -> tuple[Any, Any]:
        return "json_object" if body.get("format") else None, body.get("format")

    def read_options(self, op: Operation, request: WireRequest) -> None:
        fields.copy_fields(op, as_dict(request.body.get("options")), _OPTIONS)
        if op.max_tokens is not None and op.max_tokens < 0:  # no limit
            op.max_tokens = None

    def read_reply(self, call: Call, request: WireRequest, response: WireResponse) -> Reply | None:
        body = response.body
        fields.copy_fields(call.op, body, _REPLY)
        if error := body.get("error"):
            fields.failed_in_body(call, error)
        reason = body.get("done_reason") or ("stop" if body.get("done") else None)  # old servers give none
        return answered(call, [(_parts(_message(body)), reason)])


class OllamaGenerate(OllamaChat):
    routes = ("POST /api/generate",)
    operation = "text_completion"

    def prompt(self, body: Json) -> Prompt:
        asked = {"role": "user", "content": body.get("prompt"), "images": body.get("images")}
        return Prompt(
            [asked] if asked["content"] or asked["images"] else [], DIALECT, None, as_message(body.get("system"))
        )


class OllamaEmbeddings(_OllamaFormat, EmbeddingsFormat):
    routes = ("POST /api/embed", "POST /api/embeddings")
    reply_keys = ("embedding", "embeddings")

    def accepts(self, request: WireRequest) -> bool:
        key = "input" if request.path.endswith("/embed") else "prompt"
        return type(request.body.get("model")) is str and bool(request.body.get(key))

    def texts(self, body: Json) -> Any:
        return body.get("input") or body.get("prompt")

    def read_reply(self, call: Call, request: WireRequest, response: WireResponse) -> None:
        fields.copy_fields(call.op, response.body, _REPLY)
        read_dimensions(call.op, response.body)
