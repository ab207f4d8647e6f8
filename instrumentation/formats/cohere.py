"""Cohere's chat in version 2, its embeddings, and what its versions share."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any, ClassVar

from spanloom.instrumentation.driver import Call
from spanloom.instrumentation.formats import fields, openai_chat
from spanloom.instrumentation.formats.base import Json, WireFormat, WireRequest, WireResponse
from spanloom.instrumentation.formats.conversation import ConversationFormat, answered
from spanloom.instrumentation.formats.embeddings import EmbeddingsFormat, read_dimensions
from spanloom.instrumentation.formats.fields import as_dict, as_list, count, dicts, first_of, nested
from spanloom.instrumentation.formats.parts import result_of
from spanloom.instrumentation.messages import Dialect, Part, Prompt, Reply, text_part, tool_result_part
from spanloom.semconv.operation import Operation

PARAMETERS: fields.Table = {
    **fields.SAMPLING,
    "p": ("top_p", float),
    "k": ("top_k", int),
    "stop_sequences": ("stop_sequences", tuple),
    "seed": ("seed", int),
    "frequency_penalty": ("frequency_penalty", float),
    "presence_penalty": ("presence_penalty", float),
}


class CohereFormat(WireFormat):
    provider = "cohere"

    def is_certain(self, request: WireRequest) -> bool:
        return request.headers.get("x-fern-sdk-name") == "cohere" or request.sent_by("cohere", "litellm")


def read_usage(op: Operation, usage: Any) -> None:
    """Only the billed units. `tokens` also counts Cohere's own prompt, and `cached_tokens` is a part of that."""
    billed = as_dict(nested(usage, "billed_units"))
    op.input_tokens = count(first_of(billed, ("input_tokens", "text_tokens")))
    op.output_tokens = count(billed.get("output_tokens"))
    if first_of(billed, ("images", "image_tokens", "pages")):
        op.cost_partial = True


def with_documents(messages: list[Any], documents: Any) -> list[Any]:
    """Documents are sent beside the messages. As a last message, they count as part of the prompt."""
    return [*messages, {"documents": documents}] if documents and messages else messages


def document_parts(documents: Any) -> list[Part]:
    return [{"type": "document", "content": document} for document in as_list(documents)]


def _parts(message: Any) -> list[Part]:
    get = as_dict(message).get
    if get("role") == "tool" and type(blocks := get("content")) is list:
        parts = [text_part(each.get("text") or nested(each, "document", "data")) for each in dicts(blocks)]
        return [tool_result_part(get("tool_call_id"), result_of(parts))]
    plan = [text_part(get("tool_plan"), "reasoning")] if get("tool_plan") else []
    return plan + openai_chat.DIALECT.parts(message) + document_parts(get("documents"))


DIALECT = Dialect(openai_chat.DIALECT.role, _parts)


class _Assembler:
    def __init__(self) -> None:
        self.has_output = self.complete = False
        self._fields: Json = {}
        self._calls: dict[int, Json] = {}
        self._pieces: defaultdict[tuple[str, int], list[str]] = defaultdict(list)

    def feed(self, events: Iterable[Json]) -> None:
        for event in events:
            kind, index = event.get("type"), count(event.get("index")) or 0
            change = as_dict(nested(event, "delta", "message"))
            if kind in ("content-delta", "content-start"):
                content = as_dict(change.get("content"))
                self._add(
                    "thinking" if "thinking" in content else "text", index, first_of(content, ("text", "thinking"))
                )
            elif kind == "tool-plan-delta":
                self._add("plan", 0, change.get("tool_plan"))
            elif kind in ("tool-call-start", "tool-call-delta"):
                self._calls.setdefault(index, as_dict(change.get("tool_calls")))
                self._add("arguments", index, nested(change, "tool_calls", "function", "arguments"))
                self.has_output = True
            elif kind == "message-start":
                self._fields["id"] = event.get("id")
            elif kind == "message-end":
                self._fields.update(as_dict(event.get("delta")))
                self.complete = True

    def _add(self, kind: str, index: int, piece: Any) -> None:
        if piece and type(piece) is str:
            self._pieces[kind, index].append(piece)
            self.has_output = True

    def body(self) -> Json:
        texts = {key: "".join(pieces) for key, pieces in self._pieces.items()}
        content = [{"type": kind, kind: text} for (kind, _), text in texts.items() if kind in ("text", "thinking")]
        calls = [
            {**call, "function": {**as_dict(call.get("function")), "arguments": texts.get(("arguments", index), "{}")}}
            for index, call in self._calls.items()
        ]
        return {
            **self._fields,
            "message": {"content": content, "tool_plan": texts.get(("plan", 0)), "tool_calls": calls},
        }


class CohereChat(CohereFormat, ConversationFormat):
    routes = ("POST /v2/chat",)
    parameters = PARAMETERS
    assembler = _Assembler
    tool_call_marks = (b'"TOOL_CALL"',)

    def accepts(self, request: WireRequest) -> bool:
        return type(request.body.get("model")) is str and type(request.body.get("messages")) is list

    def is_reply(self, response: WireResponse) -> bool:
        return type(response.body.get("message")) is dict and "finish_reason" in response.body

    def prompt(self, body: Json) -> Prompt:
        tools, messages = dicts(body.get("tools")), with_documents(as_list(body.get("messages")), body.get("documents"))
        return Prompt(messages, DIALECT, tools, None, len(tools) == 1 and body.get("tool_choice") == "REQUIRED")

    def output_format(self, body: Json) -> tuple[Any, Any]:
        wanted = as_dict(body.get("response_format"))
        return wanted.get("type"), first_of(wanted, ("json_schema", "schema"))

    def read_reply(self, call: Call, request: WireRequest, response: WireResponse) -> Reply | None:
        body = response.body
        fields.copy_fields(call.op, body, {"id": ("response_id", str)})
        read_usage(call.op, body.get("usage"))
        if error := body.get("error"):
            fields.failed_in_body(call, error)
        return answered(call, [(_parts(body.get("message")), body.get("finish_reason"))])


class CohereEmbeddings(CohereFormat, EmbeddingsFormat):
    routes = ("POST /v1/embed", "POST /v2/embed")
    parameters: ClassVar[fields.Table] = {
        "model": ("request_model", str),
        "output_dimension": ("dimensions", int),
        "embedding_types": ("encoding_formats", tuple),
    }

    def accepts(self, request: WireRequest) -> bool:
        return type(first_of(request.body, ("texts", "inputs", "images"))) is list

    def is_reply(self, response: WireResponse) -> bool:
        return "embeddings" in response.body and ("meta" in response.body or "response_type" in response.body)

    def texts(self, body: Json) -> Any:
        return body.get("texts")

    def read_reply(self, call: Call, request: WireRequest, response: WireResponse) -> None:
        fields.copy_fields(call.op, response.body, {"id": ("response_id", str)})
        read_usage(call.op, response.body.get("meta"))
        read_dimensions(call.op, response.body)
