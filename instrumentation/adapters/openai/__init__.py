"""The openai SDK, and every server that speaks its API."""

import sys

from spanloom.instrumentation import clients
from spanloom.instrumentation.adapters.openai import chat, completions, embeddings, providers, responses, stream_usage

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
    clients.install(sys.modules["openai._base_client"], clients.Sdk(ENDPOINTS, providers.of_client, stream_usage.ask))
