"""One span for a call, however many layers see it and however often an SDK sends it."""

import asyncio
from contextlib import suppress

import httpx
import pytest
from httpx_aiohttp import AiohttpTransport
from langchain_openai import ChatOpenAI
from openai import DefaultAioHttpClient

from spanloom.semconv import attributes as A
from support import provider_sdks as sdks
from support import replies
from support.clients import HI, MODEL
from support.provider import Reply, chat, chat_stream, message, message_stream
from support.provider_sdks import items, result

BUSY = Reply({"error": {"code": 503, "message": "Busy"}}, 503, headers={"retry-after-ms": "1", "retry-after": "0"})
each_form = pytest.mark.parametrize("stream", [False, True], ids=["plain", "stream"])
each_style = pytest.mark.parametrize("asynchronous", [False, True], ids=["sync", "async"])


def calls(spans):
    names = A.STATUS, A.RETRIES, A.OUTPUT_TOKENS
    return [tuple(map(span.attributes.get, names)) for span in sorted(spans.of_type("llm_call"), key=started)]


def started(span):
    return span.start_ns


async def read(reply, stream):
    return await (items(reply) if stream else result(reply))


async def groq(provider, asynchronous, stream):
    async with sdks.groq(provider, asynchronous) as client:
        create = client.with_options(max_retries=1).chat.completions.create
        await read(create(model="m", messages=HI, stream=stream), stream)


async def cohere(provider, asynchronous, stream):
    async with sdks.cohere(provider, asynchronous) as client:
        create = client.chat_stream if stream else client.chat
        await read(create(model="m", messages=HI, request_options={"max_retries": 1}), stream)


async def mistral(provider, asynchronous, stream):
    from mistralai.client.utils import BackoffStrategy, RetryConfig

    async with sdks.mistral(provider) as client:
        create = getattr(client.chat, ("stream" if stream else "complete") + "_async" * asynchronous)
        retries = RetryConfig("backoff", BackoffStrategy(1, 1, 1, 9000), False)
        await read(create(model="m", messages=HI, retries=retries), stream)


async def gemini(provider, asynchronous, stream):
    async with sdks.gemini(provider, asynchronous) as client:
        create = client.models.generate_content_stream if stream else client.models.generate_content
        config = {"http_options": {"retry_options": {"attempts": 2, "initial_delay": 0.001, "jitter": 0.001}}}
        await read(create(model="m", contents="Hi", config=config), stream)


async def dashscope(provider, asynchronous, stream):
    from dashscope import AsyncClient, Client

    client = (AsyncClient if asynchronous else Client)(
        api_key="test", base_url=f"{provider.url}/api/v1", protocol="native", max_retries=1
    )
    await read(client.chat.completions.create(model=replies.QWEN_MODEL, messages=HI, stream=stream), stream)


async def litellm(provider, asynchronous, stream):
    import litellm

    place = {"model": "anthropic/claude-haiku-4-5", "api_base": provider.url, "api_key": "test"}
    create = litellm.acompletion if asynchronous else litellm.completion
    await read(create(**place, messages=HI, stream=stream, num_retries=1), stream)


SCRIPTS = {
    groq: (chat, chat_stream),
    cohere: (replies.cohere, replies.cohere_stream),
    mistral: (chat, chat_stream),
    gemini: (replies.gemini, replies.gemini_stream),
    dashscope: (replies.dashscope, replies.dashscope_stream),
    litellm: (message, message_stream),
}


@each_form
@each_style
@pytest.mark.parametrize("sdk", SCRIPTS)
def test_an_sdk_s_retries_are_one_span(spans, provider, sdk, asynchronous, stream):
    retries = None if sdk is cohere and stream else 1  # it does not retry a stream
    provider.queue(*[BUSY] if retries else [], SCRIPTS[sdk][stream]("Hello"))
    asyncio.run(sdk(provider, asynchronous, stream))
    assert calls(spans) == [("success", retries, 5)]


@each_form
@each_style
@pytest.mark.parametrize(("route", "scripts"), [("openai", SCRIPTS[groq]), ("anthropic", SCRIPTS[litellm])])
def test_a_router_s_fallback_is_a_second_span(spans, provider, route, scripts, asynchronous, stream):
    from litellm import Router

    async def main():
        create = router.acompletion if asynchronous else router.completion
        await read(create(model="first", messages=HI, stream=stream), stream)

    place = {"api_base": provider.url, "api_key": "test"}
    models = [{"model_name": it, "litellm_params": {"model": f"{route}/{it}", **place}} for it in ("first", "second")]
    router = Router(models, fallbacks=[{"first": ["second"]}], num_retries=1)
    provider.default = lambda request: BUSY if request.json["model"] == "first" else scripts[stream]("Hello")
    asyncio.run(main())
    assert calls(spans) == [("failed", len(provider.requests) - 2, None), ("success", None, 5)]
    assert [span.name for span in sorted(spans.of_type("llm_call"), key=started)] == ["chat first", "chat second"]


@each_form
def test_a_framework_an_sdk_and_two_clients(spans, provider, stream):
    async def main():
        async with DefaultAioHttpClient() as client:
            model = ChatOpenAI(model=MODEL, base_url=provider.url, api_key="test", http_async_client=client)
            await read((model.astream if stream else model.ainvoke)("Hi"), stream)

    provider.queue(BUSY, SCRIPTS[groq][stream]("Hello"))
    asyncio.run(main())
    assert calls(spans) == [("success", 1, 5)]


@pytest.mark.parametrize(("path", "reply"), [("/chat/completions", chat), ("/api/chat", replies.ollama)])
def test_two_clients_and_no_sdk(spans, provider, path, reply):
    async def main():
        async with httpx.AsyncClient(transport=AiohttpTransport()) as client:
            await client.post(provider.url + path, json={"model": MODEL, "messages": HI, "stream": False})

    provider.queue(reply("Hello"))
    asyncio.run(main())
    assert calls(spans) == [("success", None, 5)]


@each_form
@each_style
@pytest.mark.parametrize("sdk", [groq, cohere, gemini, dashscope, litellm])
def test_retries_that_all_fail(spans, provider, sdk, asynchronous, stream):
    provider.default = BUSY
    with suppress(Exception):
        asyncio.run(sdk(provider, asynchronous, stream))
    assert calls(spans) == [("failed", len(provider.requests) - 1 or None, None)]
    assert spans.of_type("llm_call")[0].attributes[A.HTTP_STATUS] == 503


@each_form
def test_litellm_s_rust_core(spans, provider, configure, stream):
    from litellm.anthropic_interface import messages

    async def main():
        place = {"model": "anthropic/claude-haiku-4-5", "api_base": provider.url, "api_key": "test"}
        return await read(messages.acreate(**place, messages=HI, max_tokens=9, stream=stream), stream)

    configure(snapshot_rate=1)
    provider.queue(SCRIPTS[litellm][stream]("Hello"), BUSY)
    assert "Hello" in str(asyncio.run(main()))
    with pytest.raises(Exception, match="Busy"):
        asyncio.run(main())
    assert calls(spans) == [("success", None, 5), ("failed", None, None)]
    good, bad = sorted(spans.of_type("llm_call"), key=started)
    assert (good.name, good.attributes[A.PROVIDER], bad.attributes[A.HTTP_STATUS]) == (
        "chat claude-haiku-4-5",
        "anthropic",
        503,
    )
    assert "Hello" in good.attributes[A.OUTPUT_MESSAGES] and good.attributes[A.COST] > 0


def test_litellm_s_rust_core_on_bedrock(spans, provider):
    from litellm.anthropic_interface import messages

    provider.queue(replies.invoke(message("Hello")))
    keys = {"aws_access_key_id": "test", "aws_secret_access_key": "test", "aws_region_name": "us-east-1"}
    model = "us.anthropic.claude-haiku-4-5-20251001-v1:0"
    asyncio.run(messages.acreate(9, HI, f"bedrock/{model}", api_base=provider.url, **keys))
    (span,) = spans.of_type("llm_call")
    assert (span.name, span.attributes[A.PROVIDER], span.attributes[A.OUTPUT_TOKENS]) == (
        f"chat {model}",
        "aws.bedrock",
        5,
    )
