"""Chat completions."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any, ClassVar

from spanloom.core.frozen import dumps, parsed
from spanloom.instrumentation.driver import Call
from spanloom.instrumentation.formats import fields
from spanloom.instrumentation.formats.base import Assembler, Json, WireRequest, WireResponse
from spanloom.instrumentation.formats.conversation import ConversationFormat, answered
from spanloom.instrumentation.formats.fields import as_dict, as_list, count, dicts, nested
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

_TEXTS = frozenset(("content", "reasoning_content", "reasoning", "refusal"))
_VLLM_KEYS = frozenset(("prompt_logprobs", "prompt_token_ids", "kv_transfer_params"))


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


class _Choice:
    def __init__(self) -> None:
        self.fields: Json = {}
        self.texts: defaultdict[str, list[str]] = defaultdict(list)
        self.calls: list[Json] = []

    def add(self, delta: Json) -> None:
        for key, value in delta.items():
            if not value:
                continue
            if key in _TEXTS:
                if type(value) is str:
                    self.texts[key].append(value)
                else:  # Mistral streams lists of parts
                    for part in content_parts(value):
                        self.texts["reasoning" if part["type"] == "reasoning" else key].append(
                            str(part.get("content", ""))
                        )
            elif key == "tool_calls":
                for piece in dicts(value):
                    self._add_call(piece, as_dict(piece.get("function") or piece.get("custom")))
            elif key == "function_call" and any(as_dict(value).values()):
                self._add_call({}, value)
            elif key == "audio":
                self.texts["transcript"].append(str(as_dict(value).get("transcript") or ""))

    def _add_call(self, piece: Json, function: Json) -> None:
        """Servers differ: some give no index, some give every call the same one, and some give no ids."""
        index, call_id, name = piece.get("index"), piece.get("id"), function.get("name")
        arguments = function.get("arguments", function.get("input"))
        if type(arguments) is dict:
            arguments = dumps(arguments).decode()
        for call in reversed(self.calls):
            if index is None and not call_id:
                same = not name
            else:
                same = index in (None, call["index"]) and (not call_id or call["id"] in (call_id, None, ""))
            if same and not (name and not call_id and _follows_whole(call, name, arguments)):
                break
        else:
            self.calls.append(call := {"index": index, "id": call_id, "name": None, "arguments": []})
        call["id"], call["name"] = call["id"] or call_id, call["name"] or name
        if type(arguments) is str:
            call["arguments"].append(arguments)

    def whole(self) -> Json:
        message: Json = {"role": "assistant", **{key: "".join(pieces) for key, pieces in self.texts.items()}}
        if "transcript" in message:
            message["audio"] = {"transcript": message.pop("transcript")}
        if self.calls:
            message["tool_calls"] = [
                {"id": call["id"], "function": {"name": call["name"], "arguments": "".join(call["arguments"])}}
                for call in self.calls
            ]
        return {**self.fields, "message": message, "text": message.get("content")}


def _follows_whole(call: Json, name: str, arguments: Any) -> bool:
    """Whether a piece that names a tool is a further call, where neither index nor id says so."""
    if call["name"] not in (name, None, ""):
        return True
    return type(arguments) is str and arguments[:1] == "{" and type(parsed("".join(call["arguments"]))) is dict


class ChatAssembler:
    def __init__(self) -> None:
        self._fields: Json = {}
        self._choices: defaultdict[int, _Choice] = defaultdict(_Choice)

    def feed(self, events: Iterable[Json]) -> None:
        for event in events:
            _merge(self._fields, event)
            for piece in dicts(event.get("choices")):
                choice = self._choices[count(piece.get("index")) or 0]
                choice.add(as_dict(piece.get("delta")) or {"content": piece.get("text")})
                _merge(choice.fields, piece)

    @property
    def has_output(self) -> bool:
        return any(choice.texts or choice.calls for choice in self._choices.values())

    @property
    def complete(self) -> bool:
        reasons = [choice.fields.get("finish_reason") for choice in self._choices.values()]
        error = self._fields.get("error") or nested(self._fields, "x_groq", "error")
        return bool(error or (reasons and all(reasons)))

    def body(self) -> Json:
        return {**self._fields, "choices": [self._choices[index].whole() for index in sorted(self._choices)]}


def _merge(fields: Json, piece: Json) -> None:
    """The last value that is not empty wins; a key is kept even so, as it may show which server this is."""
    for key, value in piece.items():
        if value or key not in fields:
            fields[key] = value


def _server_behind(body: Json, choice: Json) -> str:
    """For a server on an address of the user's own: the marks that it leaves on its replies."""
    fingerprint = body.get("system_fingerprint")
    if fingerprint == "fp_ollama":
        return "ollama"
    if "stop_reason" in choice or not _VLLM_KEYS.isdisjoint(body) or str(fingerprint).startswith("vllm"):
        return "vllm"
    if "x_groq" in body:
        return "groq"
    if "native_finish_reason" in choice:
        return "openrouter"
    if "prompt_filter_results" in body:
        return "azure.ai.openai"
    if "prompt_cache_hit_tokens" in as_dict(body.get("usage")):
        return "deepseek"
    return "gcp.gemini" if "extra_content" in as_dict(choice.get("message")) else "openai"


class OpenAIChat(OpenAIFormat, ConversationFormat):
    routes: ClassVar[tuple[str, ...]] = (
        "POST /deployments/{model}/chat/completions",
        "POST /chat/completions",
        "POST /v1/agents/completions",  # Mistral
    )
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
        if type(wanted := body.get("response_format")) is not dict:
            return None, None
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
            op.provider = _server_behind(body, first)
        # Kimi streams its counts inside the choice, and Groq under a key of its own.
        groq = as_dict(body.get("x_groq"))
        read_usage(op, body.get("usage") or first.get("usage") or groq.get("usage"))
        if error := body.get("error") or first.get("error") or groq.get("error"):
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


class ChatOnVertex(OpenAIChat):
    """Mistral's and AI21's models, at Google's paths."""

    routes = ("POST /models/{model}:rawPredict", "POST /models/{model}:streamRawPredict")
    provider = "gcp.vertex_ai"

    def accepts(self, request: WireRequest) -> bool:
        is_partner = "/publishers/" in request.path and "/publishers/anthropic/" not in request.path
        return is_partner and super().accepts(request)
