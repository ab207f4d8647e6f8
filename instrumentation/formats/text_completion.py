"""One text in and one out, as Cohere's `generate` and the older models on Bedrock have it. Only the names differ."""

from collections.abc import Iterable
from typing import Any, ClassVar

from spanloom.instrumentation.driver import Call
from spanloom.instrumentation.formats import fields
from spanloom.instrumentation.formats.base import Assembler, Json, WireRequest, WireResponse
from spanloom.instrumentation.formats.conversation import ConversationFormat, answered, as_message
from spanloom.instrumentation.formats.fields import as_dict, count, dicts, first_of, nested
from spanloom.instrumentation.formats.openai_chat import DIALECT
from spanloom.instrumentation.formats.openai_common import content_parts
from spanloom.instrumentation.messages import Prompt, Reply
from spanloom.semconv.operation import Operation

_CHOICES = ("results", "outputs", "generations", "choices", "completions")
_TEXT = ("generation", "outputText", "completion", "text")
_REASON = ("stop_reason", "completionReason", "finish_reason")
_PARAMETERS: fields.Table = {
    **fields.SAMPLING,
    **dict.fromkeys(("max_gen_len", "max_tokens_to_sample", "maxTokenCount", "maxTokens"), ("max_tokens", int)),
    **dict.fromkeys(("stop_sequences", "stopSequences"), ("stop_sequences", tuple)),
    **dict.fromkeys(("p", "topP"), ("top_p", float)),
    "k": ("top_k", int),
    "seed": ("seed", int),
    "num_generations": ("choice_count", int),
}


def _choices(body: Json) -> list[Json]:
    if made := dicts(body.get("completions")):  # AI21 nests both
        return [
            {"text": nested(it, "data", "text"), "stop_reason": nested(it, "finishReason", "reason")} for it in made
        ]
    return dicts(first_of(body, _CHOICES)) or [body]


class TextAssembler:
    """Each event is a reply with the next piece of text."""

    def __init__(self) -> None:
        self.has_output = self.complete = False
        self._fields: Json = {}
        self._texts: dict[int, list[str]] = {}
        self._reasons: dict[int, Any] = {}

    def feed(self, events: Iterable[Json]) -> None:
        for event in events:
            self._fields.update({key: value for key, value in event.items() if value})
            self.complete |= bool(event.get("error"))
            for choice in _choices(event):
                index = count(choice.get("index")) or 0
                if type(text := first_of(choice, _TEXT)) is str:
                    self._texts.setdefault(index, []).append(text)
                    self.has_output = True
                if reason := first_of(choice, _REASON):
                    self._reasons[index], self.complete = reason, True

    def body(self) -> Json:
        results = [
            {"text": "".join(self._texts.get(index, ())), "finish_reason": self._reasons.get(index)}
            for index in sorted({*self._texts, *self._reasons})
        ]
        return {**self._fields, **as_dict(self._fields.get("response")), "results": results}


class TextCompletion(ConversationFormat):
    operation = "text_completion"
    parameters = _PARAMETERS
    reply_keys: ClassVar[tuple[str, ...]] = (*_CHOICES, *_TEXT)
    assembler: ClassVar[type[Assembler]] = TextAssembler

    def prompt(self, body: Json) -> Prompt:
        message = as_message(first_of(body, ("prompt", "inputText")), "user")
        return Prompt([message] if message else [], DIALECT)

    def read_options(self, op: Operation, request: WireRequest) -> None:
        fields.copy_fields(op, as_dict(request.body.get("textGenerationConfig")), _PARAMETERS)

    def read_reply(self, call: Call, request: WireRequest, response: WireResponse) -> Reply | None:
        op, body = call.op, response.body
        choices = _choices(body)
        fields.copy_fields(op, body, {"id": ("response_id", str)})
        op.input_tokens = count(first_of(body, ("prompt_token_count", "inputTextTokenCount")))
        produced = first_of(body, ("generation_token_count", "totalOutputTextTokenCount"))
        op.output_tokens = fields.total(produced, *[choice.get("tokenCount") for choice in choices])
        if error := body.get("error"):
            fields.failed_in_body(call, error)
        return answered(call, [(content_parts(first_of(each, _TEXT)), first_of(each, _REASON)) for each in choices])
