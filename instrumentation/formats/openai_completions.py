"""Legacy completions."""

from dataclasses import replace

from spanloom.instrumentation.driver import Call
from spanloom.instrumentation.formats import fields
from spanloom.instrumentation.formats.base import WireRequest, WireResponse
from spanloom.instrumentation.formats.openai_chat import OpenAIChat
from spanloom.instrumentation.formats.openai_common import PARAMETERS, OpenAIFormat, names_model
from spanloom.instrumentation.messages import Prompt, Reply, text_part
from spanloom.semconv.operation import Operation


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
        texts = fields.strings(request.body.get("prompt"))  # not lists of token ids: redaction could not read them
        call.op.input_messages = call.keep([{"role": "user", "parts": [text_part(text)]} for text in texts])

    def read_reply(self, call: Call, request: WireRequest, response: WireResponse) -> Reply | None:
        choices = [
            {"message": {"content": choice.get("text")}, **choice}  # Mistral answers as in a chat
            for choice in fields.dicts(response.body.get("choices"))
        ]
        return OpenAIChat().read_reply(call, request, replace(response, body={**response.body, "choices": choices}))
