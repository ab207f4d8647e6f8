"""Chat completions."""

from typing import Any, ClassVar

from spanloom.instrumentation.driver import Call
from spanloom.instrumentation.formats import fields
from spanloom.instrumentation.formats import openai_servers as providers
from spanloom.instrumentation.formats.base import Assembler, Json, WireRequest, WireResponse
from spanloom.instrumentation.formats.conversation import ConversationFormat, answered
from spanloom.instrumentation.formats.fields import as_dict, as_list, dicts, nested
from spanloom.instrumentation.formats.openai_chat_stream import ChatAssembler
from spanloom.instrumentation.formats.openai_common import (
    PARAMETERS,
    REPLY,
    OpenAIFormat,
    content_parts,
    read_usage,
    result_text,
)
from spanloom.instrumentation.messages import (
    Dialect,
    Part,
    Prompt,
    Reply,
    media_part,
    text_part,
    tool_call_part,
    tool_result_part,
)
from spanloom.semconv.operation import Operation


def _role(message: Any) -> str:
    role = message.get("role") if type(message) is dict else None
    return role if role in ("user", "assistant", "tool") else "tool" if role == "function" else "system"


def _parts(message: Any) -> list[Part]:
    if type(message) is not dict:
        return []
    get = message.get
    role = get("role")
    if role in ("tool", "function"):
        return [tool_result_part(get("tool_call_id"), result_text(get("content")), name=get("name"))]
    parts = content_parts(get("content"))
    if role == "user" or (role and len(message) == 2 and parts):
        return parts
    if reasoning := get("reasoning_content") or get("reasoning"):
        parts.insert(0, text_part(reasoning, "reasoning"))
    if refusal := get("refusal"):
        parts.append(text_part(refusal))
    if audio := as_dict(get("audio")):
        parts += [media_part("audio", data=audio["data"])] if audio.get("data") else []
        parts += content_parts(audio.get("transcript"))
    if calls := get("tool_calls"):
        for call in dicts(calls):
            tool = as_dict(call.get("function") or call.get("custom"))
            parts.append(tool_call_part(call.get("id"), tool.get("name"), tool.get("arguments", tool.get("input"))))
    elif (function := get("function_call")) and as_dict(function).get("name"):
        parts.append(tool_call_part(None, function["name"], function.get("arguments")))
    return parts


DIALECT = Dialect(_role, _parts)


class OpenAIChat(OpenAIFormat, ConversationFormat):
    routes: ClassVar[tuple[str, ...]] = ("POST /deployments/{model}/chat/completions", "POST /chat/completions")
    reply_keys = ("choices", "usage")
    parameters = PARAMETERS
    assembler: ClassVar[type[Assembler]] = ChatAssembler
    tool_call_marks = (b'"tool_calls"', b'"function_call"')

    def accepts(self, request: WireRequest) -> bool:
        return type(request.body.get("messages")) is list

    def prompt(self, body: Json) -> Prompt:
        tools = as_list(body.get("tools") or body.get("functions"))
        forced = len(tools) == 1 and isinstance(body.get("tool_choice", body.get("function_call")), dict)
        return Prompt(as_list(body.get("messages")), DIALECT, tools, None, forced)

    def output_format(self, body: Json) -> tuple[Any, Any]:
        wanted = as_dict(body.get("response_format"))
        return wanted.get("type"), nested(wanted, "json_schema", "schema")

    def read_options(self, op: Operation, request: WireRequest) -> None:
        op.api_type = "chat_completions"
        if "web_search_options" in request.body:  # the reply does not count its searches
            op.cost_partial = True

    def stands_alone(self, request: WireRequest) -> bool:
        body = request.body
        return not (body.get("tools") or body.get("functions")) and DIALECT.ends_in_question(body.get("messages"))

    def read_reply(self, call: Call, request: WireRequest, response: WireResponse) -> Reply | None:
        op, body = call.op, response.body
        choices = dicts(body.get("choices"))
        first = choices[0] if choices else {}
        fields.copy_fields(op, body, REPLY)
        if op.provider == "openai" and op.server_address != "api.openai.com":
            op.provider = providers.of_reply(body, first)
        # Kimi streams its counts inside the choice, and Groq under a key of its own.
        read_usage(op, body.get("usage") or first.get("usage") or as_dict(body.get("x_groq")).get("usage"))
        if error := body.get("error") or first.get("error"):
            fields.failed_in_body(call, error)
        if not choices:
            return None
        reply = answered(call, [(_parts(each.get("message")), each.get("finish_reason")) for each in choices])
        message = as_dict(first.get("message"))
        if message.get("refusal"):
            fields.refused(op)
        if message.get("executed_tools"):  # Groq runs them, for a fee
            op.cost_partial = True
        return reply
