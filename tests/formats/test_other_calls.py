"""Completions, embeddings, reranking, images, audio and background responses."""

import json

import pytest

from spanloom.semconv import attributes as A
from support import provider, replies
from support.apis import (
    APIS,
    AUDIO,
    COMPLETIONS,
    DOCUMENTS,
    EMBEDDINGS,
    GEMINI,
    IMAGES,
    OPENAI,
    OTHER_CALLS,
    PNG,
    RERANKS,
)
from support.clients import openai_client
from support.provider import Reply, Usage
from support.wire import send


@pytest.fixture
def call(spans, configure):
    """Sends a request, and gives the attributes of its one span."""

    def send_one(*exchange):
        send(*exchange)
        return only()

    def only():
        (span,) = spans.all()
        return span.attributes

    configure(snapshot_rate=1)
    send_one.only = only
    return send_one


def parts(attributes, name):
    return [part for message in json.loads(attributes[name]) for part in message["parts"]]


def texts(attributes, name):
    return [part["content"] for part in parts(attributes, name) if part["type"] == "text"]


@pytest.mark.parametrize("name", COMPLETIONS)
def test_a_completion(call, name):
    got = call(*COMPLETIONS[name])

    assert (got[A.STATUS], got[A.INPUT_TOKENS], got[A.OUTPUT_TOKENS], got[A.MAX_TOKENS]) == ("success", 12, 5, 64)
    assert (texts(got, A.INPUT_MESSAGES), texts(got, A.OUTPUT_MESSAGES)) == (["Go"], ["Hi there"])
    assert json.loads(got[A.OUTPUT_MESSAGES])[0]["finish_reason"] == "stop"


@pytest.mark.parametrize("name", EMBEDDINGS)
def test_embeddings(call, name):
    got = call(*EMBEDDINGS[name])

    assert (got[A.OPERATION], got[A.STATUS], got[A.INPUT_TOKENS], got[A.DIMENSIONS]) == ("embeddings", "success", 12, 3)
    assert (A.COST in got) == (name not in ("ollama", "dashscope", "cohere-on-bedrock"))


def test_a_large_batch_of_vectors_keeps_its_counts(call):
    url, body, reply = EMBEDDINGS["vertex"]
    vector = {"embeddings": {"values": [-0.125] * 768, "statistics": {"token_count": 3}}}
    got = call(url, body, {**reply, "predictions": [vector] * 50})

    assert (got[A.INPUT_TOKENS], got[A.DIMENSIONS]) == (150, 768)


@pytest.mark.parametrize("name", RERANKS)
def test_a_rerank_is_evidence_for_the_answer(spans, configure, name):
    configure(snapshot_rate=1)
    send(*RERANKS[name])
    APIS["gemini"].call([f"Go\n{DOCUMENTS[1]}"], f"Yes. {DOCUMENTS[1]}")

    (task,), (rerank,), (answer,) = spans.named("invoke_agent"), spans.of_type("rag_query"), spans.named("answer")
    assert rerank.parent_id == task.span_id and len(spans.of_type("llm_call")) == 1
    ranked = json.loads(rerank.attributes[A.DOCUMENT_TEXTS])
    assert [(each["content"], each["score"]) for each in ranked] == [(DOCUMENTS[1], 0.75), (DOCUMENTS[0], 0.25)]
    assert [link.span_id for link in answer.links] == [rerank.span_id]


@pytest.mark.parametrize("name", IMAGES)
def test_an_image(call, name):
    got = call(*IMAGES[name])

    assert (got[A.OPERATION], got[A.STATUS], got[A.IMAGES]) == ("image_generation", "success", 1)
    assert texts(got, A.INPUT_MESSAGES) == ["Go"] and [it["size"] for it in parts(got, A.OUTPUT_MESSAGES)] == [6]
    assert PNG not in repr(got)
    if name.startswith("openai"):
        assert got[A.COST] == pytest.approx((12 * 5 + 1000 * 40) / 1e6) and A.COST_PARTIAL not in got
    else:
        assert A.COST not in got and got[A.USAGE_MISSING]


@pytest.mark.parametrize(
    ("name", "usd", "size"),
    [
        ("whisper", 0.003, None),
        ("transcribe-stream", (20 * 2.5 + 100 * 6 + 5 * 10) / 1e6, None),
        ("speech-stream", (12 * 0.6 + 100 * 12) / 1e6, 6),
        ("mistral-speech", None, 6),
        ("mistral-speech-stream", None, 6),
    ],
)
def test_audio(call, name, usd, size):
    got = call(*AUDIO[name])

    (said,) = parts(got, A.OUTPUT_MESSAGES)
    assert (got[A.STATUS], said.get("size"), said["content"]) == ("success", size, "" if size else "Hi there")
    assert usd is None or (got[A.COST] == pytest.approx(usd) and A.COST_PARTIAL not in got)


def test_speech_through_the_sdk(call, provider):
    provider.queue(Reply(b"\xff\xfb" * 500, content_type="audio/mpeg"))
    openai_client(provider).audio.speech.create(model="tts-1", voice="alloy", input="x" * 1000)

    got = call.only()
    assert (got[A.STATUS], got[A.COST]) == ("success", 0.015)
    assert [(it["mime_type"], it["size"]) for it in parts(got, A.OUTPUT_MESSAGES)] == [("audio/mpeg", 1000)]


@pytest.mark.parametrize("reply", [{"text": "Hi there"}, Reply("Hi there", content_type="text/plain")])
def test_an_upload_through_the_sdk(call, provider, reply):
    provider.queue(reply)
    upload = "call.wav", b"RIFF" * 250, "audio/wav"
    openai_client(provider).audio.transcriptions.create(model="whisper-1", file=upload)

    got = call.only()
    assert (got[A.STATUS], texts(got, A.OUTPUT_MESSAGES)) == ("success", ["Hi there"])
    assert [(it["mime_type"], it["size"]) for it in parts(got, A.INPUT_MESSAGES)] == [("audio/wav", 1000)]


@pytest.mark.parametrize("name", OTHER_CALLS)
def test_no_content_leaves_by_default(spans, name):
    send(*OTHER_CALLS[name])

    (span,) = spans.all()
    assert not any(text in repr(span) for text in ('"Go"', "'Go'", "Hi there", PNG, *DOCUMENTS))


BACKGROUND = {
    "openai": (f"{OPENAI}/responses", provider.response, provider.response_stream, "queued"),
    "gemini": (f"{GEMINI}/interactions", replies.interaction, replies.interaction_stream, "in_progress"),
}
KEY = {"x-goog-api-key": "test"}


@pytest.mark.parametrize("began_here", [True, False])
@pytest.mark.parametrize("name", BACKGROUND)
def test_a_background_response_counts_once_when_it_is_fetched(spans, name, began_here):
    url, build, _, status = BACKGROUND[name]
    done = build(usage=Usage(120, 30))
    waiting = {"id": done["id"], "model": done["model"], "status": status}
    if began_here:
        send(url, {"model": done["model"], "input": "Hi", "background": True}, waiting, headers=KEY)
    for reply in (waiting, waiting, done, done):
        send(f"{url}/{done['id']}", None, reply, method="GET", headers=KEY)

    *begun, fetched = [span.attributes for span in spans.all()]
    assert [(it[A.STATUS], A.INPUT_TOKENS in it) for it in begun] == [("pending", False)] * began_here
    assert (fetched[A.STATUS], fetched[A.INPUT_TOKENS], fetched[A.RESPONSE_ID]) == ("success", 120, done["id"])
    assert fetched[A.COST] > 0 and A.TOKENS_PER_SECOND not in fetched


@pytest.mark.parametrize("background", [False, True])
@pytest.mark.parametrize("name", BACKGROUND)
def test_a_response_that_was_counted_is_not_counted_again(spans, name, background):
    url, build, _, _ = BACKGROUND[name]
    done = build() | {"background": background}
    send(url, {"model": done["model"], "input": "Hi", "background": background}, done, headers=KEY)
    send(f"{url}/{done['id']}", None, done, method="GET", headers=KEY)

    assert [span.attributes[A.INPUT_TOKENS] for span in spans.all()] == [12]


def test_a_background_stream_that_is_taken_up_again(spans, provider):
    whole = BACKGROUND["openai"][2]("One two three")
    whole.body[:] = [piece.replace('"object": "response"', '"background": true') for piece in whole.body]
    provider.queue(whole, whole)
    client = openai_client(provider)
    with client.responses.create(model="gpt-4o-mini", input="Hi", background=True, stream=True) as stream:
        key = next(stream).response.id
    list(client.responses.retrieve(key, stream=True))

    assert sum(span.attributes.get(A.INPUT_TOKENS, 0) for span in spans.all()) == 12
