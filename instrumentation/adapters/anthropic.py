"""The anthropic SDK, on its own API, Bedrock, Vertex AI and Foundry."""

import sys
from typing import Any

from opentelemetry import trace

from spanloom.core.guard import contained
from spanloom.core.patching import Function, patch
from spanloom.instrumentation import clients, driver
from spanloom.instrumentation.formats.anthropic_messages import AnthropicMessages
from spanloom.semconv.providers import provider_at

ENDPOINTS = dict.fromkeys(("/v1/messages", "/v1/messages?beta=true"), AnthropicMessages())


def install() -> None:
    base_client = sys.modules["anthropic._base_client"]
    clients.install(base_client, clients.Sdk(ENDPOINTS, _provider))
    patch(base_client, "start_api_call_span", _unless_traced, optional=True)


def _provider(client: Any) -> str:
    kinds = " ".join(kind.__name__ for kind in type(client).__mro__)
    if "Bedrock" in kinds:
        return "aws.bedrock"
    if "Vertex" in kinds:
        return "gcp.vertex_ai"
    url = client._base_url
    return "anthropic" if "Foundry" in kinds else provider_at(url.host, url.port) or "anthropic"


def _unless_traced(start_span: Function) -> Function:
    """The SDK has a span of its own for each request. It stays for a tracer provider that the client was given."""

    def wrapper(*args: Any, **kwargs: Any) -> Any:
        with contained:
            tracer, _, options = args[:3]
            if driver.is_active() and options.url in ENDPOINTS:
                shared = getattr(trace.get_tracer_provider(), "_active_span_processor", None)
                if getattr(tracer, "span_processor", shared) is shared:
                    return None
        return start_span(*args, **kwargs)

    return wrapper
