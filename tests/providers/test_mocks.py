"""An application's tests that mock HTTP pass as they did, and their calls are traced."""

import asyncio
import json

import aiohttp
import httpx
import pytest
import requests
import responses
import respx
import vcr

from spanloom.semconv import attributes as A
from support import provider_sdks as sdks
from support import replies
from support.clients import HI, MODEL, openai_client
from support.provider import chat, chat_stream

ASK = {"model": MODEL, "messages": HI}
each_form = pytest.mark.parametrize("stream", [False, True], ids=["plain", "stream"])


def outcomes(spans):
    return [(span.attributes[A.STATUS], span.attributes.get(A.OUTPUT_TOKENS)) for span in spans.of_type("llm_call")]


def text_of(stream):
    return "".join(chat_stream("Hello").body) if stream else json.dumps(chat("Hello"))


def with_httpx(url, body):
    with httpx.stream("POST", url, json=body) as response:
        return "".join(response.iter_text())


def with_async_httpx(url, body):
    async def main():
        async with httpx.AsyncClient() as client, client.stream("POST", url, json=body) as response:
            return "".join([text async for text in response.aiter_text()])

    return asyncio.run(main())


def with_requests(url, body):
    return b"".join(requests.post(url, json=body, stream=True).iter_content(64)).decode()


def with_aiohttp(url, body):
    async def main():
        async with aiohttp.ClientSession() as session, session.post(url, json=body) as response:
            if body["stream"]:
                return b"".join([line async for line in response.content]).decode()
            return await response.text()

    return asyncio.run(main())


@each_form
@pytest.mark.parametrize("post", [with_httpx, with_async_httpx])
def test_respx(spans, provider, post, stream):
    url, body = f"{provider.url}/v1/chat/completions", {**ASK, "stream": stream}
    with respx.mock:
        route = respx.post(url, json=body).respond(text=(text := text_of(stream)))
        assert post(url, body) == text
        route.side_effect = httpx.ConnectTimeout
        with pytest.raises(httpx.ConnectTimeout):
            post(url, body)
    assert (outcomes(spans), provider.requests) == ([("success", 5), ("failed", None)], [])


@each_form
@pytest.mark.parametrize("post", [with_requests, lambda url, body: requests.post(url, json=body).text])
def test_responses(spans, provider, post, stream):
    url, body = f"{provider.url}/v1/chat/completions", {**ASK, "stream": stream}
    with responses.RequestsMock() as mock:
        mock.post(url, body=(text := text_of(stream)), match=[responses.matchers.json_params_matcher(body)])
        assert post(url, body) == text
    assert (outcomes(spans), provider.requests) == ([("success", 5)], [])


def recorded_and_played(tmp_path, call):
    for _ in range(2):
        with vcr.use_cassette(tmp_path / "cassette.yaml", match_on=["method", "uri", "body"]):
            yield call()


@each_form
@pytest.mark.parametrize("post", [with_httpx, with_async_httpx, with_requests, with_aiohttp])
def test_vcrpy(spans, provider, tmp_path, post, stream):
    provider.queue(chat_stream("Hello") if stream else chat("Hello"))
    url, body = f"{provider.url}/v1/chat/completions", {**ASK, "stream": stream}
    live, played = recorded_and_played(tmp_path, lambda: post(url, body))
    assert live == played and "Hello" in played
    assert (outcomes(spans), len(provider.requests)) == ([("success", 5)] * 2, 1)


@each_form
@pytest.mark.parametrize("sdk", ["openai", "boto3"])
def test_vcrpy_beneath_an_sdk(spans, provider, tmp_path, sdk, stream):
    async def converse():
        async with sdks.bedrock(provider) as client:
            ask = {"modelId": replies.BEDROCK_MODEL, "messages": [{"role": "user", "content": [{"text": "Hi"}]}]}
            return list(client.converse_stream(**ask)["stream"]) if stream else client.converse(**ask)["output"]

    def call():
        if sdk == "boto3":
            return asyncio.run(converse())
        return list(openai_client(provider).chat.completions.create(**ASK, stream=stream))

    scripts = (chat, chat_stream) if sdk == "openai" else (replies.converse, replies.converse_stream)
    provider.queue(scripts[stream]("Hello"))
    live, played = recorded_and_played(tmp_path, call)
    assert live == played
    assert (outcomes(spans), len(provider.requests)) == ([("success", 5)] * 2, 1)
