"""Other makers' models on Vertex AI, which take their makers' formats at Google's paths."""

from spanloom.instrumentation.formats.anthropic_messages import AnthropicMessages
from spanloom.instrumentation.formats.base import WireRequest
from spanloom.instrumentation.formats.openai_chat import OpenAIChat


class ClaudeOnVertex(AnthropicMessages):
    routes = ("POST /anthropic/models/{model}:rawPredict", "POST /anthropic/models/{model}:streamRawPredict")
    provider = "gcp.vertex_ai"

    def accepts(self, request: WireRequest) -> bool:
        return request.named["model"] != "count-tokens" and type(request.body.get("messages")) is list


class ChatOnVertex(OpenAIChat):
    """Mistral and AI21."""

    routes = ("POST /models/{model}:rawPredict", "POST /models/{model}:streamRawPredict")
    provider = "gcp.vertex_ai"

    def accepts(self, request: WireRequest) -> bool:
        is_partner = "/publishers/" in request.path and "/publishers/anthropic/" not in request.path
        return is_partner and super().accepts(request)
