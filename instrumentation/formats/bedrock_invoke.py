"""Bedrock's `InvokeModel`. The bodies are each maker's own, and Bedrock adds its counts around them."""

import re
from collections.abc import Iterable
from dataclasses import replace
from typing import Any, ClassVar

from spanloom.core.frozen import dumps
from spanloom.instrumentation.driver import Call
from spanloom.instrumentation.formats import fields
from spanloom.instrumentation.formats.anthropic_messages import AnthropicMessages, MessageAssembler
from spanloom.instrumentation.formats.base import Assembler, Json, WireRequest, WireResponse
from spanloom.instrumentation.formats.bedrock import BedrockFormat, read_counts, read_service
from spanloom.instrumentation.formats.bedrock_converse import Converse, ConverseAssembler
from spanloom.instrumentation.formats.cohere_v1 import CohereV1Assembler, CohereV1Chat
from spanloom.instrumentation.formats.embeddings import EmbeddingsFormat, read_dimensions
from spanloom.instrumentation.formats.fields import as_dict, count, dicts, first_of, nested
from spanloom.instrumentation.formats.images import ImageFormat
from spanloom.instrumentation.formats.openai_chat import ChatAssembler, OpenAIChat
from spanloom.instrumentation.formats.rerank import Rerank
from spanloom.instrumentation.formats.text_completion import TextAssembler, TextCompletion
from spanloom.instrumentation.messages import Reply

_METRICS, _GUARDRAIL = "amazon-bedrock-invocationMetrics", "amazon-bedrock-guardrailAction"
_TRACE = "amazon-bedrock-trace"
_METRIC_NAMES = ("inputTokenCount", "outputTokenCount", "cacheReadInputTokenCount", "cacheWriteInputTokenCount")
_HEADERS = [f"x-amzn-bedrock-{it}-token-count" for it in ("input", "output", "cache-read-input", "cache-write-input")]
_EMBEDDING_KEYS = frozenset(("input_type", "dimensions", "normalize", "embeddingTypes", "singleEmbeddingParams"))
_MODEL_ID = re.compile(r"arn:aws[\w-]*:bedrock:|(?:[a-z-]+\.)?[a-z][a-z\d]+\.[a-z][\w.:-]*$")


def _was_stopped(body: Json) -> bool:
    """A guardrail also intervenes to mask a value in a reply that is whole. Only its trace tells the two apart."""
    if body.get(_GUARDRAIL) != "INTERVENED":
        return False
    trace = dumps(body.get(_TRACE))
    return b'"action":"BLOCKED"' in trace or b'"action":"ANONYMIZED"' not in trace


def _keeping_additions(kind: type[Assembler]) -> type[Assembler]:
    class Keeping:
        """The model's own assembler, and beside it what Bedrock adds to the events."""

        def __init__(self) -> None:
            self._inner = kind()
            self._added: Json = {}

        @property
        def has_output(self) -> bool:
            return self._inner.has_output

        @property
        def complete(self) -> bool:
            return self._inner.complete or _METRICS in self._added or _GUARDRAIL in self._added

        def feed(self, events: Iterable[Json]) -> None:
            self._inner.feed(events := list(events))
            for event in events:
                if _METRICS in event:
                    self._added[_METRICS] = event[_METRICS]
                if event.get(_GUARDRAIL) == "INTERVENED":
                    self._added[_GUARDRAIL] = "INTERVENED"
                    self._added.setdefault(_TRACE, []).append(event.get(_TRACE))

        def body(self) -> Json:
            return {**self._inner.body(), **self._added}

    return Keeping


class Invoked(BedrockFormat):
    """Stands before a maker's format among the bases of a class."""

    routes: ClassVar[tuple[str, ...]] = (
        "POST /model/{model}/invoke",
        "POST /model/{model}/invoke-with-response-stream",
    )

    def has_shape(self, body: Json, model: str) -> bool:
        raise NotImplementedError

    def accepts(self, request: WireRequest) -> bool:
        """LangServe has the same path, so the model's id or the signature must be Bedrock's."""
        model = request.named["model"]
        is_bedrock = _MODEL_ID.match(model) or "/bedrock/aws4_request" in request.headers.get("authorization", "")
        return bool(is_bedrock or "anthropic_version" in request.body) and self.has_shape(request.body, model)

    def is_certain(self, request: WireRequest) -> bool:
        return True

    def is_reply(self, response: WireResponse) -> bool:
        is_counted = _METRICS in response.body or _HEADERS[0] in response.headers  # whatever the maker's keys are
        return is_counted or super().is_reply(response)

    def read_reply(self, call: Call, request: WireRequest, response: WireResponse) -> Reply | None:
        op, body, header = call.op, response.body, response.headers.get
        reply = super().read_reply(call, request, response)
        read_service(
            op, response, header("x-amzn-bedrock-service-tier"), header("x-amzn-bedrock-performanceconfig-latency")
        )
        if metrics := as_dict(body.get(_METRICS)):
            given, produced, read, written = map(metrics.get, _METRIC_NAMES)
        else:
            given, produced, read, written = (
                int(it) if (it := header(name, "")).isdecimal() else None for name in _HEADERS
            )
        lacks_cache = read is None and written is None and (op.cache_read_tokens or op.cache_write_tokens)
        if given is not None and not lacks_cache:
            read_counts(op, given, op.output_tokens if produced is None else produced, read, written)
        if "x-amzn-bedrock-guardrailidentifier" in request.headers:  # it is billed apart
            op.cost_partial = True
        if _was_stopped(body):  # Converse gives this as the reason
            fields.finished(op, ["guardrail_intervened"])
        return reply


class ClaudeOnBedrock(Invoked, AnthropicMessages):
    assembler = _keeping_additions(MessageAssembler)

    def has_shape(self, body: Json, model: str) -> bool:
        return "anthropic_version" in body and "messages" in body


class NovaOnBedrock(Invoked, Converse):
    assembler = _keeping_additions(ConverseAssembler)

    def has_shape(self, body: Json, model: str) -> bool:
        """Unlike OpenAI's, its blocks have no `type`."""
        messages = fields.as_list(body.get("messages"))
        blocks = dicts(nested(messages[0], "content")) if messages else []
        return bool(blocks) and "type" not in blocks[0]


def _as_openai(body: Json, said: str) -> Json:
    """Mistral has `stop_reason`, and `message` in its streams too."""
    choices = [
        {
            **each,
            said: first_of(each, ("delta", "message")),
            "finish_reason": first_of(each, ("finish_reason", "stop_reason")),
        }
        for each in dicts(body.get("choices"))
    ]
    return {**body, "choices": choices} if choices else body


class _MistralAssembler(ChatAssembler):
    def feed(self, events: Iterable[Json]) -> None:
        super().feed([_as_openai(event, "delta") for event in events])


class ChatOnBedrock(Invoked, OpenAIChat):
    """Mistral, AI21, OpenAI, Qwen and most that have come since."""

    assembler = _keeping_additions(_MistralAssembler)

    def has_shape(self, body: Json, model: str) -> bool:
        return "messages" in body

    def read_reply(self, call: Call, request: WireRequest, response: WireResponse) -> Reply | None:
        if call.op.time_to_first_chunk is None:
            response = replace(response, body=_as_openai(response.body, "message"))
        return super().read_reply(call, request, response)


class CommandOnBedrock(Invoked, CohereV1Chat):
    assembler = _keeping_additions(CohereV1Assembler)

    def has_shape(self, body: Json, model: str) -> bool:
        return "message" in body


class RerankOnBedrock(Invoked, Rerank):
    def has_shape(self, body: Json, model: str) -> bool:
        return "query" in body and "documents" in body


class _Embeddings(EmbeddingsFormat):
    reply_keys = ("embedding", "embeddings", "embeddingsByType")

    def texts(self, body: Json) -> Any:
        return first_of(body, ("inputText", "texts")) or nested(body, "singleEmbeddingParams", "text", "value")

    def read_reply(self, call: Call, request: WireRequest, response: WireResponse) -> Reply | None:
        call.op.input_tokens = count(response.body.get("inputTextTokenCount"))
        read_dimensions(call.op, response.body)
        if first_of(request.body, ("inputImage", "images")):  # billed by the image
            call.op.cost_partial = True
        return None


class EmbeddingsOnBedrock(Invoked, _Embeddings):
    def has_shape(self, body: Json, model: str) -> bool:
        """A profile's id hides the model, and Titan's text models take `inputText` too."""
        return "embed" in model or not _EMBEDDING_KEYS.isdisjoint(body)


class ImagesOnBedrock(Invoked, ImageFormat):
    reply_keys = ("images", "artifacts", "finish_reasons")

    def has_shape(self, body: Json, model: str) -> bool:
        return "taskType" in body or "stability." in model

    def description(self, body: Json) -> Any:
        tasks = [as_dict(value).get("text") for key, value in body.items() if key.endswith("Params")]
        tasks += [each.get("text") for each in dicts(body.get("text_prompts"))]
        return body.get("prompt") or next(filter(None, tasks), None)

    def images(self, body: Json) -> list[Json]:
        encoded = body.get("images") or [each.get("base64") for each in dicts(body.get("artifacts"))]
        return [{"data": data} for data in fields.strings(encoded)]


class TextOnBedrock(Invoked, TextCompletion):
    """Llama, Titan, and the older Mistral, Cohere and Claude models. A body that is not known still gets its counts."""

    assembler = _keeping_additions(TextAssembler)

    def has_shape(self, body: Json, model: str) -> bool:
        return True
