"""The HTTP clients that the tap reads, and the SDKs whose retries it joins into one span."""

from typing import NamedTuple

SEAMS = {
    "aiohttp": "aiohttp",
    "botocore.endpoint": "botocore",
    "httpx": "httpx",
    "httpx2": "httpx",
    "litellm.messages.dispatch": "litellm_native",
    "requests": "requests",
}
"""For each module, the file of `clients` that patches it."""


class Sdk(NamedTuple):
    functions: tuple[str, ...]
    """Each runs all the attempts of one call."""
    provider: str | None = None
    """Who is taken to answer in OpenAI's format at a host that the table of providers lacks."""
    is_aws: bool = False
    """True if its clients serve all of AWS, of which only Bedrock matters."""


_LITELLM = ("completion", "acompletion", "embedding", "aembedding")
SDKS = {
    "aiobotocore.client": Sdk(("AioBaseClient._make_api_call",), is_aws=True),
    "botocore.client": Sdk(("BaseClient._make_api_call",), is_aws=True),
    "cohere.core.http_client": Sdk(("HttpClient.request", "AsyncHttpClient.request")),
    "dashscope.transport.http": Sdk(
        ("SyncTransport.request", "SyncTransport.open_stream", "AsyncTransport.request", "AsyncTransport.open_stream"),
        "qwen",
    ),
    "google.genai._api_client": Sdk(("BaseApiClient._request", "BaseApiClient._async_request")),
    "google.genai._gaos.basesdk": Sdk(("BaseSDK.do_request", "AsyncBaseSDK.do_request_async")),
    "groq._base_client": Sdk(("SyncAPIClient.request", "AsyncAPIClient.request"), "groq"),
    "litellm": Sdk((*_LITELLM, *[f"Router.{name}" for name in _LITELLM])),
    "mistralai.client.basesdk": Sdk(("BaseSDK.do_request", "BaseSDK.do_request_async"), "mistral_ai"),
}
"""By module. An SDK without a row is traced too, with a span for each attempt. openai and anthropic have adapters."""
