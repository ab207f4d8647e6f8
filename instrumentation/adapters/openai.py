"""The openai SDK, and every server that speaks its API."""

import sys

from spanloom.instrumentation import clients
from spanloom.instrumentation.formats import openai_chat as chat
from spanloom.instrumentation.formats import openai_completions as completions
from spanloom.instrumentation.formats import openai_embeddings as embeddings
from spanloom.instrumentation.formats import openai_responses as responses
from spanloom.instrumentation.formats import openai_servers as providers
from spanloom.instrumentation.http import stream_usage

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
