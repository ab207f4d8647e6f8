"""Google's embeddings: `embedContent`, its batch form, and `predict` on Vertex AI."""

from typing import Any, ClassVar

from spanloom.instrumentation.driver import Call
from spanloom.instrumentation.formats import fields
from spanloom.instrumentation.formats.base import Json, WireRequest, WireResponse
from spanloom.instrumentation.formats.embeddings import EmbeddingsFormat, read_dimensions
from spanloom.instrumentation.formats.fields import as_dict, dicts
from spanloom.instrumentation.formats.google import listed, read_platform, read_usage
from spanloom.instrumentation.messages import Prompt
from spanloom.semconv.operation import Operation


class GeminiEmbeddings(EmbeddingsFormat):
    routes = ("POST /{model}:embedContent", "POST /{model}:batchEmbedContents")
    provider = "gcp.gemini"
    reply_keys = ("embedding", "embeddings")
    parameters: ClassVar[fields.Table] = {}  # the body's `model` repeats the path's, with a prefix

    def accepts(self, request: WireRequest) -> bool:
        return "content" in request.body or "requests" in request.body

    def texts(self, body: Json) -> Any:
        first_two = listed(body.get("requests") or body)[:2]
        return [part.get("text") for each in first_two for part in listed(as_dict(each.get("content")).get("parts"))]

    def read_request(self, request: WireRequest) -> tuple[Operation, Prompt | None]:
        op, _ = super().read_request(request)
        read_platform(op, request)
        return op, None

    def read_reply(self, call: Call, request: WireRequest, response: WireResponse) -> None:
        read_usage(call.op, as_dict(response.body.get("usageMetadata")))
        read_dimensions(call.op, response.body)


class VertexEmbeddings(EmbeddingsFormat):
    routes = ("POST /publishers/google/models/{model}:predict",)
    provider = "gcp.vertex_ai"
    reply_keys = ("predictions",)

    def accepts(self, request: WireRequest) -> bool:
        return "embedding" in request.named["model"]

    def texts(self, body: Json) -> Any:
        return [each.get("content") for each in dicts(body.get("instances"))[:2]]

    def read_reply(self, call: Call, request: WireRequest, response: WireResponse) -> None:
        found = [as_dict(each.get("embeddings")) for each in dicts(response.body.get("predictions"))]
        call.op.input_tokens = fields.total(*[as_dict(each.get("statistics")).get("token_count") for each in found])
        read_dimensions(call.op, found)
