"""Cohere's chat and `generate` in version 1."""

from collections.abc import Iterable
from typing import Any, ClassVar

from spanloom.core.recorder import Ids
from spanloom.instrumentation.driver import Call
from spanloom.instrumentation.formats import fields
from spanloom.instrumentation.formats.base import Assembler, Json, WireRequest, WireResponse
from spanloom.instrumentation.formats.cohere import PARAMETERS, CohereFormat, document_parts, read_usage, with_documents
from spanloom.instrumentation.formats.conversation import ConversationFormat, answered
from spanloom.instrumentation.formats.fields import as_dict, dicts, first_of, nested
from spanloom.instrumentation.formats.openai_common import content_parts
from spanloom.instrumentation.formats.text_completion import TextCompletion
from spanloom.instrumentation.messages import Dialect, Part, Prompt, Reply, tool_call_part, tool_result_part
from spanloom.semconv import attributes as A

_IDS = ("response_id", "generation_id")
_ROLES = {"USER": "user", "CHATBOT": "assistant", "TOOL": "tool"}


def _role(message: Any) -> str:
    return _ROLES.get(str(as_dict(message).get("role")).upper(), "system")


def _parts(message: Any) -> list[Part]:
    get = as_dict(message).get
    calls = [tool_call_part(None, each.get("name"), each.get("parameters") or {}) for each in dicts(get("tool_calls"))]
    results = [
        tool_result_part(None, outputs[0] if len(outputs) == 1 else outputs, name=nested(each, "call", "name"))
        for each in dicts(get("tool_results"))
        for outputs in [dicts(each.get("outputs"))]
    ]
    return content_parts(get("message")) + calls + results + document_parts(get("documents"))


DIALECT = Dialect(_role, _parts)


class CohereV1Assembler:
    """The last event holds the whole reply. The text is kept for a stream that stops before it."""

    def __init__(self) -> None:
        self.has_output = self.complete = False
        self._fields: Json = {}
        self._pieces: list[str] = []

    def feed(self, events: Iterable[Json]) -> None:
        for event in events:
            kind = event.get("event_type")
            if kind == "text-generation" and type(event.get("text")) is str:
                self._pieces.append(event["text"])
            elif kind in ("stream-start", "stream-end", "tool-calls-generation") or event.get("error"):
                self._fields.update({**event, **as_dict(event.get("response"))})
            self.has_output |= bool(event.get("text") or event.get("tool_call_delta") or event.get("tool_calls"))
            self.complete |= kind == "stream-end" or bool(event.get("error"))

    def body(self) -> Json:
        return {**self._fields, "text": self._fields.get("text") or "".join(self._pieces)}


class CohereV1Chat(CohereFormat, ConversationFormat):
    routes: ClassVar[tuple[str, ...]] = ("POST /v1/chat",)
    parameters = PARAMETERS
    assembler: ClassVar[type[Assembler]] = CohereV1Assembler
    json_lines = True
    tool_call_marks = (b'"tool_calls"',)

    def accepts(self, request: WireRequest) -> bool:
        return type(request.body.get("message")) is str

    def is_reply(self, response: WireResponse) -> bool:
        return "text" in response.body and first_of(response.body, _IDS) is not None

    def ids(self, request: WireRequest) -> Ids | None:
        return {A.SESSION_ID: kept} if (kept := _conversation(request.body)) else None

    def prompt(self, body: Json) -> Prompt:
        messages = dicts(body.get("chat_history"))
        if body.get("message"):
            messages.append({"role": "USER", "message": body["message"]})
        if results := dicts(body.get("tool_results")):
            if messages and _role(messages[-1]) == "user":  # in a single step, only the results repeat the calls
                messages.append({"role": "CHATBOT", "tool_calls": [each.get("call") for each in results]})
            messages.append({"role": "TOOL", "tool_results": results})
        tools = [{**tool, "parameters": tool.get("parameter_definitions")} for tool in dicts(body.get("tools"))]
        system = {"message": body["preamble"]} if body.get("preamble") else None
        return Prompt(
            with_documents(messages, body.get("documents")), DIALECT, tools, system, False, _conversation(body)
        )

    def output_format(self, body: Json) -> tuple[Any, Any]:
        return nested(body, "response_format", "type"), nested(body, "response_format", "schema")

    def read_reply(self, call: Call, request: WireRequest, response: WireResponse) -> Reply | None:
        body = response.body
        fields.copy_fields(call.op, {"id": first_of(body, _IDS)}, {"id": ("response_id", str)})
        read_usage(call.op, body.get("meta"))
        if error := body.get("error"):
            fields.failed_in_body(call, error)
        parts = _parts({"message": body.get("text"), "tool_calls": body.get("tool_calls")})
        return answered(call, [(parts, body.get("finish_reason"))])


def _conversation(body: Json) -> str | None:
    return kept if type(kept := body.get("conversation_id")) is str else None


class CohereGenerate(CohereFormat, TextCompletion):
    routes = ("POST /v1/generate",)
    json_lines = True

    def accepts(self, request: WireRequest) -> bool:
        return type(request.body.get("prompt")) is str

    def is_reply(self, response: WireResponse) -> bool:
        return "id" in response.body and type(response.body.get("generations")) is list

    def read_reply(self, call: Call, request: WireRequest, response: WireResponse) -> Reply | None:
        reply = super().read_reply(call, request, response)
        read_usage(call.op, response.body.get("meta"))
        return reply
