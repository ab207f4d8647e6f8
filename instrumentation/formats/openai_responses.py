"""The Responses API."""

from collections.abc import Iterable
from typing import Any

from spanloom.core.recorder import Ids
from spanloom.instrumentation.driver import Call
from spanloom.instrumentation.formats import fields
from spanloom.instrumentation.formats.background import BackgroundFormat, Fetch
from spanloom.instrumentation.formats.base import Json, WireRequest
from spanloom.instrumentation.formats.conversation import answered, as_message
from spanloom.instrumentation.formats.fields import as_dict, as_list, count, dicts, nested
from spanloom.instrumentation.formats.openai_common import (
    PARAMETERS,
    REPLY,
    OpenAIFormat,
    content_parts,
    names_model,
    read_usage,
    result_text,
)
from spanloom.instrumentation.messages import (
    Dialect,
    Part,
    Prompt,
    Reply,
    media_part,
    server_call_part,
    tool_call_part,
    tool_result_part,
)
from spanloom.semconv import attributes as A
from spanloom.semconv.operation import Operation

_CLIENT_CALLS = (
    "function_call",
    "custom_tool_call",
    "computer_call",
    "local_shell_call",
    "shell_call",
    "apply_patch_call",
)
# A reply does not say what a container or an image cost. It holds a shell's output only if the provider ran it.
_BILLED_APART = ("code_interpreter_call", "image_generation_call", "shell_call_output")
_REPLY: fields.Table = {**REPLY, "status": ("response_status", str)}
_REASON_OF_INCOMPLETE = {"max_output_tokens": "length"}


def _role(item: Any) -> str:
    if type(item) is not dict:
        return "system"
    if role := item.get("role"):
        return role if role in ("user", "assistant") else "system"
    return "tool" if str(item.get("type")).endswith(("_output", "_response")) else "assistant"


def _parts(item: Any) -> list[Part]:
    if type(item) is not dict:
        return []
    kind = item.get("type") or "message"
    if kind == "message":
        return content_parts(item.get("content"))
    if kind in _CLIENT_CALLS:
        arguments = item.get("arguments", item.get("input", item.get("action", item.get("operation"))))
        return [tool_call_part(item.get("call_id"), item.get("name") or kind.removesuffix("_call"), arguments)]
    if kind == "reasoning":
        return content_parts(item.get("summary") or item.get("content"))
    if kind == "image_generation_call":
        return [media_part("image", data=item.get("result") or "")]
    if str(kind).endswith("_output"):
        return [tool_result_part(item.get("call_id"), result_text(item.get("output")))]
    details = {key: value for key, value in item.items() if key not in ("id", "encrypted_content")}
    return [server_call_part(item.get("id"), item.get("name") or str(kind).removesuffix("_call"), details)]


DIALECT = Dialect(_role, _parts)


def _items(body: Json) -> Any:
    given = body.get("input")
    return [{"role": "user", "content": given}] if isinstance(given, str) else given if isinstance(given, list) else []


def _conversation(body: Json) -> str | None:
    conversation = body.get("conversation")
    return str(as_dict(conversation).get("id", conversation)) if conversation else None


def _hosted_tools(op: Operation, body: Json, items: list[Json]) -> None:
    kinds = [item.get("type") for item in items]
    searches = count(as_dict(as_dict(body.get("tool_usage")).get("web_search")).get("num_requests"))
    if searches is None:  # opening a page, or looking within one, is not billed
        actions = [as_dict(item.get("action")) for item in items if item.get("type") == "web_search_call"]
        searches = sum(action.get("type", "search") == "search" for action in actions)
    op.web_searches, op.file_searches = searches or None, kinds.count("file_search_call") or None
    # The preview of web search costs more than the list says, on some models.
    is_preview = searches and any("web_search_preview" in str(tool.get("type")) for tool in dicts(body.get("tools")))
    if is_preview or any(kind in kinds for kind in _BILLED_APART):
        op.cost_partial = True


class _Assembler:
    """The last event holds the whole response. The deltas are kept for a stream that stops before it."""

    def __init__(self) -> None:
        self.has_output = self.complete = False
        self._response: Json = {}
        self._items: dict[int | None, Json] = {}
        self._deltas: dict[int | None, list[str]] = {}

    def feed(self, events: Iterable[Json]) -> None:
        for event in events:
            kind = event.get("type")
            if type(delta := event.get("delta")) is str:
                if delta and kind != "response.audio.delta":
                    self.has_output = True
                    self._deltas.setdefault(count(event.get("output_index")), []).append(delta)
            elif type(event.get("response")) is dict:
                self._response = {
                    **event["response"],
                    "error": event["response"].get("error") or self._response.get("error"),
                }
                self.complete |= kind in ("response.completed", "response.incomplete", "response.failed")
            elif type(event.get("item")) is dict:
                self._items[count(event.get("output_index"))] = event["item"]
                self._deltas.pop(count(event.get("output_index")), None)
            elif kind == "error" or event.get("error"):
                self._response["error"], self.complete = event.get("error") or event, True

    def body(self) -> Json:
        if self._response.get("output"):
            return self._response
        for index, pieces in self._deltas.items():
            item = self._items.setdefault(index, {})
            text = "".join(pieces)
            item.update(content=text, arguments=text, summary=[{"type": "summary_text", "text": text}])
        return {**self._response, "output": list(self._items.values())}


class OpenAIResponses(OpenAIFormat, BackgroundFormat):
    routes = ("POST /responses", "POST /responses/compact")
    reply_keys = ("output", "usage")
    parameters = PARAMETERS
    assembler = _Assembler
    tool_call_marks = (b'"function_call"',)

    def accepts(self, request: WireRequest) -> bool:
        body = request.body
        if names_model(request):
            return "input" in body or "previous_response_id" in body or "conversation" in body or "prompt" in body
        return str(as_dict(body.get("prompt")).get("id")).startswith("pmpt_")  # a stored prompt names its own

    def prompt(self, body: Json) -> Prompt:
        tools, previous = as_list(body.get("tools")), body.get("previous_response_id")
        forced = len(tools) == 1 and isinstance(body.get("tool_choice"), dict)
        previous = previous if previous and type(previous) is str else _conversation(body)
        return Prompt(_items(body), DIALECT, tools, as_message(body.get("instructions")), forced, previous)

    def output_format(self, body: Json) -> tuple[Any, Any]:
        wanted = as_dict(nested(body, "text", "format"))
        return wanted.get("type"), wanted.get("schema")

    def read_options(self, op: Operation, request: WireRequest) -> None:
        op.api_type, body = "responses", request.body
        if "reasoning" in body:
            fields.copy_fields(op, as_dict(body["reasoning"]), {"effort": ("reasoning_level", str)})
        if stored := as_dict(body.get("prompt")):
            op.prompt_version = "@".join(str(stored[key]) for key in ("id", "version") if stored.get(key))

    def ids(self, request: WireRequest) -> Ids | None:
        ids, conversation = super().ids(request), _conversation(request.body)
        return {A.SESSION_ID: conversation, **(ids or {})} if conversation else ids

    def read_outcome(self, call: Call, body: Json) -> Reply:
        op = call.op
        fields.copy_fields(op, body, _REPLY)
        read_usage(op, body.get("usage"), "input_tokens", "output_tokens")
        items = dicts(body.get("output"))
        if len(items) > 1 or (items and items[0].get("type") != "message"):
            _hosted_tools(op, body, items)
        parts = [part for item in items for part in _parts(item)]
        status, reason = op.response_status, None
        if body.get("error") or status == "failed":
            fields.failed_in_body(call, body.get("error") or {})
        elif status == "completed":
            reason = "tool_calls" if any(part["type"] == "tool_call" for part in parts) else "stop"
        elif status == "incomplete":
            reason = str(as_dict(body.get("incomplete_details")).get("reason") or "length")
            reason = _REASON_OF_INCOMPLETE.get(reason, reason)
        reply = answered(call, [(parts, reason)])
        if any(part.get("type") == "refusal" for item in items for part in dicts(item.get("content"))):
            fields.refused(op)
        return reply


class FetchedResponse(Fetch):
    routes = ("GET /responses/{id}", "POST /responses/{id}/cancel")
    provider = "openai"
    assembler = _Assembler

    def accepts(self, request: WireRequest) -> bool:
        return request.named["id"].startswith("resp_")
