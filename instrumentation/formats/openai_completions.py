"""Legacy completions."""

from dataclasses import replace
from typing import Any

from spanloom.instrumentation.driver import Call
from spanloom.instrumentation.formats import fields
from spanloom.instrumentation.formats.base import Json, WireRequest, WireResponse
from spanloom.instrumentation.formats.openai_chat import OpenAIChat
from spanloom.instrumentation.formats.openai_common import PARAMETERS, OpenAIFormat, names_model
from spanloom.instrumentation.messages import Prompt, Reply, text_part
from spanloom.semconv.operation import Operation


def texts_of(prompt: Any) -> list[str]:
    """Lists of token ids are left out: redaction could not read them."""
    return [text for text in (prompt if isinstance(prompt, list | tuple) else [prompt]) if isinstance(text, str)]


def as_user_messages(texts: list[str]) -> list[Json]:
    return [{"role": "user", "parts": [text_part(text)]} for text in texts]


class OpenAICompletions(OpenAIFormat):
    routes = ("POST /deployments/{model}/completions", "POST /completions")
    reply_keys = OpenAIChat.reply_keys
    assembler = OpenAIChat.assembler

    def accepts(self, request: WireRequest) -> bool:
        return names_model(request) and "prompt" in request.body

    def stands_alone(self, request: WireRequest) -> bool:
        return True

    def read_request(self, request: WireRequest) -> tuple[Operation, Prompt | None]:
        return fields.model_operation("text_completion", request.body, PARAMETERS), None

    def keep_content(self, call: Call, request: WireRequest) -> None:
        call.op.input_messages = call.keep(texts_of(request.body.get("prompt")), as_user_messages)

    def read_reply(self, call: Call, request: WireRequest, response: WireResponse) -> Reply | None:
        choices = [
            {**choice, "message": {"content": choice.get("text")}}
            for choice in fields.dicts(response.body.get("choices"))
        ]
        return OpenAIChat().read_reply(call, request, replace(response, body={**response.body, "choices": choices}))
