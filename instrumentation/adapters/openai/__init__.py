"""The openai SDK, and every server that speaks its API."""

import sys
from typing import Any

from spanloom import settings
from spanloom.instrumentation import clients
from spanloom.instrumentation.adapters.openai import chat, completions, embeddings, providers, responses

ENDPOINTS = {
    "/chat/completions": chat.ENDPOINT,
    "/completions": completions.ENDPOINT,
    "/embeddings": embeddings.ENDPOINT,
    "/responses": responses.ENDPOINT,
    "/responses?beta=true": responses.ENDPOINT,
    "/responses/compact": responses.ENDPOINT,
    "/responses/compact?beta=true": responses.ENDPOINT,
}


def install() -> None:
    clients.install(sys.modules["openai._base_client"], clients.Sdk(ENDPOINTS, providers.of_client, _ask_for_usage))


def _ask_for_usage(options: Any) -> None:
    body = options.json_data
    if settings.current().stream_usage and options.url.endswith("/completions"):
        options.json_data = {**body, "stream_options": {"include_usage": True, **(body.get("stream_options") or {})}}
