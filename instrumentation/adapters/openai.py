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
    "/chat/completions": chat.OpenAIChat(),
    "/completions": completions.OpenAICompletions(),
    "/embeddings": embeddings.OpenAIEmbeddings(),
    "/responses": responses.OpenAIResponses(),
    "/responses?beta=true": responses.OpenAIResponses(),
    "/responses/compact": responses.OpenAIResponses(),
    "/responses/compact?beta=true": responses.OpenAIResponses(),
}


def install() -> None:
    clients.install(sys.modules["openai._base_client"], clients.Sdk(ENDPOINTS, providers.of_client, stream_usage.ask))
