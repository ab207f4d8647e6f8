"""Calls that no recording has, as the SDKs really send them."""

import asyncio
import json

import pytest

from spanloom.semconv import attributes as A
from support import provider as scripted
from support import provider_sdks as sdks
from support import replies
from support.apis import AUDIO, COMPLETIONS, DOCUMENTS, EMBEDDINGS, IMAGES, OTHER_CALLS, RERANKS

GO = [{"role": "user", "content": "Go"}]
WAV = "call.wav", b"RIFF" * 250, "audio/wav"
RANK = {"query": "Go", "documents": DOCUMENTS}
COMPLETED, EMBEDDED = {A.INPUT_TOKENS: 12, A.OUTPUT_TOKENS: 5}, {A.INPUT_TOKENS: 12, A.DIMENSIONS: 3}
RANKED, DRAWN = {A.SPAN_TYPE: "rag_query", A.RESULT_ITEMS: 2}, {A.IMAGES: 1}
_RERANKER = RERANKS["bedrock"][1]


def vertex(provider):
    return sdks.gemini(provider, vertex=True)


def cohere_v1(provider):
    return sdks.cohere(provider, version="")


def agent_runtime(provider):
    return sdks.bedrock(provider, service="bedrock-agent-runtime")


# The client, the call, its reply, and what its span has.
# fmt: off
CALLS = {
    "gemini-embed": (sdks.gemini, lambda it: it.models.embed_content(model="gemini-embedding-001", contents="Go"),
                     EMBEDDINGS["gemini"][2], EMBEDDED),
    "vertex-embed": (vertex, lambda it: it.models.embed_content(model="text-embedding-005", contents="Go"),
                     EMBEDDINGS["vertex"][2], EMBEDDED),
    "imagen": (vertex, lambda it: it.models.generate_images(model="imagen-4.0-generate-001", prompt="Go"),
               IMAGES["imagen"][2], DRAWN),
    "bedrock-rerank": (agent_runtime, lambda it: it.rerank(
                           queries=[{**each, "type": "TEXT"} for each in _RERANKER["queries"]],
                           sources=[{"type": "INLINE", "inlineDocumentSource": {"type": "TEXT", "textDocument": {
                               "text": text}}} for text in DOCUMENTS],
                           rerankingConfiguration={**_RERANKER["rerankingConfiguration"],
                                                   "type": "BEDROCK_RERANKING_MODEL"}),
                       RERANKS["bedrock"][2], RANKED),
    "cohere-v1-chat": (cohere_v1, lambda it: it.chat(message="Go"), replies.cohere_v1(), COMPLETED),
    "cohere-v1-stream": (cohere_v1, lambda it: list(it.chat_stream(message="Go")), replies.cohere_v1_stream(),
                         COMPLETED),
    "cohere-v1-generate": (cohere_v1, lambda it: it.generate(prompt="Go"), COMPLETIONS["cohere"][2], COMPLETED),
    "cohere-v1-rerank": (cohere_v1, lambda it: it.rerank(**RANK), RERANKS["cohere"][2], RANKED),
    "ollama-embed": (sdks.ollama, lambda it: it.embed("all-minilm", "Go"), EMBEDDINGS["ollama"][2], EMBEDDED),
    "dashscope-embed": (sdks.dashscope, lambda it: it.embeddings.create(model="text-embedding-v4", input="Go"),
                        EMBEDDINGS["dashscope"][2], EMBEDDED),
    "dashscope-rerank": (sdks.dashscope, lambda it: it.rerank.create(model="gte-rerank-v2", **RANK),
                         RERANKS["dashscope"][2], RANKED),
    "dashscope-openai": (lambda provider: sdks.dashscope(provider, protocol="openai"),
                         lambda it: it.chat.completions.create(model="qwen-plus", messages=GO),
                         scripted.chat(model="qwen-plus"), {**COMPLETED, A.PROVIDER: "qwen"}),
    "groq-transcribe": (sdks.groq, lambda it: it.audio.transcriptions.create(model="whisper-large-v3", file=WAV),
                        {"text": "Hi there", "duration": 2.5}, {A.AUDIO_SECONDS: 10}),
    "mistral-fim": (sdks.mistral, lambda it: it.fim.complete(model="codestral-latest", prompt="Go"),
                    scripted.chat(), COMPLETED),
    "mistral-agent": (sdks.mistral, lambda it: it.agents.complete(agent_id="ag_1", messages=GO),
                      scripted.chat(), COMPLETED),
    "mistral-speech": (sdks.mistral, lambda it: it.audio.speech.complete(model="voxtral-mini-tts", input="Go"),
                       AUDIO["mistral-speech"][2], {A.CHARACTERS: 2}),
}
# fmt: on


def run(client, call):
    async def within():
        async with client as opened:
            call(opened)

    asyncio.run(within())


@pytest.mark.parametrize("name", CALLS)
def test_one_span(spans, provider, name):
    client, call, reply, wanted = CALLS[name]
    provider.queue(reply)
    run(client(provider), call)

    (span,) = spans.all()
    assert span.attributes.items() >= {**wanted, A.STATUS: "success"}.items()


@pytest.mark.parametrize("name", [name for name, (url, *_) in OTHER_CALLS.items() if "/invoke" in url])
def test_any_maker_s_body_through_boto3(spans, provider, name):
    url, body, reply = OTHER_CALLS[name]
    provider.queue(reply)
    request = {"modelId": url.split("/")[-2], "body": json.dumps(body)}
    if url.endswith("-stream"):
        run(sdks.bedrock(provider), lambda it: list(it.invoke_model_with_response_stream(**request)["body"]))
    else:
        run(sdks.bedrock(provider), lambda it: it.invoke_model(**request)["body"].read())

    (span,) = spans.all()
    got = span.attributes
    assert (got[A.STATUS], got[A.REQUEST_MODEL]) == ("success", request["modelId"])
    assert got.get(A.INPUT_TOKENS) == (12 if name.startswith(("completion", "embeddings")) else None)


def test_a_background_interaction(spans, provider):
    done = replies.interaction()
    provider.queue(*[{"id": done["id"], "status": "in_progress"}] * 2, done, done)

    def poll(client):
        key = client.interactions.create(model=replies.GEMINI_MODEL, input="Go", background=True).id
        assert [client.interactions.get(key).status for _ in range(3)] == ["in_progress", "completed", "completed"]

    run(sdks.gemini(provider), poll)

    seen = [(span.attributes[A.STATUS], span.attributes.get(A.INPUT_TOKENS)) for span in spans.all()]
    assert seen == [("pending", None), ("success", 12)]
