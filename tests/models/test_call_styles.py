"""Every way to call a model gives the same single span, and the application gets what it would have got."""

import asyncio
import inspect
import json

import anthropic
import openai
import pytest
from pydantic import BaseModel

from support.clients import CLAUDE, HI, MODEL, anthropic_client, http, openai_client
from support.provider import (
    Usage,
    chat,
    chat_stream,
    embeddings,
    message,
    message_stream,
    response,
    response_stream,
    sse,
)

USAGE = Usage(input=120, output=30, cache_read=100, reasoning=8)
TEXT = '{"city": "北京"}'


class Place(BaseModel):
    city: str


async def settled(value):
    return await value if inspect.isawaitable(value) else value


async def items(stream):
    return [item async for item in stream] if hasattr(stream, "__aiter__") else list(stream)


async def inside(manager, use):
    if hasattr(manager, "__aenter__"):
        async with manager as opened:
            return await use(opened)
    with manager as opened:
        return await use(opened)


async def parse(raw):
    return await settled(raw.parse())


async def parse_stream(raw):
    return await items(await parse(raw))


async def plain(api, request):
    return await settled(api.create(**request))


async def raw(api, request):
    reply = await settled(api.with_raw_response.create(**request))
    assert reply.headers["content-type"] == "application/json"
    return await parse(reply)


async def streaming_response(api, request):
    return await inside(api.with_streaming_response.create(**request), parse)


async def streaming_bytes(api, request):
    return await inside(api.with_streaming_response.create(**request), lambda reply: items(reply.iter_bytes()))


async def parsed(api, request):
    key = "text_format" if "input" in request else "output_format" if "max_tokens" in request else "response_format"
    return await settled(api.parse(**request, **{key: Place}))


async def stream(api, request):
    chunks = await settled(api.create(**request, stream=True))
    assert type(chunks) in (openai.Stream, openai.AsyncStream, anthropic.Stream, anthropic.AsyncStream)
    return await items(chunks)


async def stream_helper(api, request):
    return await inside(api.stream(**request), items)


async def raw_stream(api, request):
    return await parse_stream(await settled(api.with_raw_response.create(**request, stream=True)))


async def streaming_response_stream(api, request):
    return await inside(api.with_streaming_response.create(**request, stream=True), parse_stream)


async def streaming_lines(api, request):
    return await inside(api.with_streaming_response.create(**request, stream=True), lambda r: items(r.iter_lines()))


PLAIN = [plain, raw, streaming_response, streaming_bytes, parsed]
STREAMED = [stream, stream_helper, raw_stream, streaming_response_stream, streaming_lines]
APIS = {
    "chat": (openai_client, lambda c: c.chat.completions, {"model": MODEL, "messages": HI}, chat, chat_stream),
    "responses": (openai_client, lambda c: c.responses, {"model": MODEL, "input": "Hi"}, response, response_stream),
    "messages": (
        anthropic_client,
        lambda c: c.messages,
        {"model": CLAUDE, "messages": HI, "max_tokens": 50},
        message,
        message_stream,
    ),
}


@pytest.mark.parametrize("asynchronous", [False, True], ids=["sync", "async"])
@pytest.mark.parametrize("style", PLAIN + STREAMED)
@pytest.mark.parametrize("api", APIS)
def test_one_span_with_the_same_facts(spans, configure, provider, api, style, asynchronous):
    configure(snapshot_rate=1)
    client, resource, request, whole, streamed = APIS[api]
    provider.queue((streamed if style in STREAMED else whole)(TEXT, usage=USAGE))
    sdk = client(provider, asynchronous)
    if (helper := {parsed: "parse", stream_helper: "stream"}.get(style)) and not hasattr(resource(sdk), helper):
        if api != "chat":
            pytest.skip(f"this release has no `{helper}`")
        sdk = sdk.beta

    assert asyncio.run(style(resource(sdk), request))

    (span,) = spans.all()
    got = span.attributes
    assert span.name == f"chat {request['model']}"
    assert got["spanloom.status"] == "success"
    assert got["gen_ai.usage.input_tokens"] == (220 if api == "messages" else 120)
    assert (got["gen_ai.usage.output_tokens"], got["gen_ai.usage.cache_read.input_tokens"]) == (30, 100)
    assert got["spanloom.cost.usd"] == pytest.approx(0.00084 if api == "messages" else 0.0000285)
    assert json.loads(got["gen_ai.input.messages"]) == [{"role": "user", "parts": [{"type": "text", "content": "Hi"}]}]
    assert json.loads(got["gen_ai.output.messages"]) == [
        {"role": "assistant", "parts": [{"type": "text", "content": TEXT}], "finish_reason": "stop"}
    ]
    assert "北京" in got["gen_ai.output.messages"]
    assert ("gen_ai.response.time_to_first_chunk" in got) == (style in STREAMED)
    assert ("spanloom.request.output_schema" in got) == (style is parsed)


def test_the_whole_span(spans, provider):
    reply = chat(usage=USAGE)
    provider.queue(reply)
    openai_client(provider).chat.completions.create(
        model=MODEL,
        messages=[{"role": "system", "content": "Be brief."}, *HI],
        temperature=0,
        top_p=0.9,
        max_completion_tokens=64,
        seed=7,
        stop="END",
        frequency_penalty=None,
        presence_penalty=getattr(openai, "omit", openai.NOT_GIVEN),
        user="u-1",
        metadata={"session_id": "s-1", "tenant_id": "acme", "note": "private"},
        extra_headers={"x-api-key": "private"},
        extra_body={"top_k": 5, "api_key": "private"},
    )
    (span,) = spans.all()
    assert span.attributes.pop("spanloom.response.tokens_per_second") == pytest.approx(30 / span.seconds, rel=0.01)
    assert span.attributes.pop("spanloom.request.parts") == (72, 0, 48, 0, 0)
    span.attributes.pop("spanloom.request.repeated", None)  # if another test has sent this prompt
    assert (span.kind, span.status_code, span.parent_id, span.events) == (3, 0, 0, ())
    assert span.attributes == {
        "spanloom.span.type": "llm_call",
        "spanloom.status": "success",
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": "openai",
        "openai.api.type": "chat_completions",
        "server.address": "127.0.0.1",
        "server.port": provider.port,
        "gen_ai.request.model": MODEL,
        "gen_ai.request.temperature": 0.0,
        "gen_ai.request.top_p": 0.9,
        "gen_ai.request.top_k": 5,
        "gen_ai.request.max_tokens": 64,
        "gen_ai.request.seed": 7,
        "gen_ai.request.stop_sequences": ("END",),
        "gen_ai.prompt.version": "213c22ed",
        "gen_ai.response.id": reply["id"],
        "gen_ai.response.model": "gpt-4o-mini-2024-07-18",
        "gen_ai.response.finish_reasons": ("stop",),
        "openai.response.service_tier": "default",
        "openai.response.system_fingerprint": "fp_scripted",
        "gen_ai.usage.input_tokens": 120,
        "gen_ai.usage.output_tokens": 30,
        "gen_ai.usage.cache_read.input_tokens": 100,
        "gen_ai.usage.reasoning.output_tokens": 8,
        "spanloom.cost.usd": 0.0000285,
        "user.id": "u-1",
        "session.id": "s-1",
        "gen_ai.conversation.id": "s-1",
        "spanloom.tenant.id": "acme",
    }


@pytest.mark.parametrize("as_base64", [False, True])
@pytest.mark.parametrize("count", [1, 40])
def test_embeddings(spans, provider, count, as_base64):
    provider.queue(embeddings(count, dimensions=256, tokens=1000, as_base64=as_base64))
    reply = openai_client(provider).embeddings.create(model="text-embedding-3-small", input=["a"] * count)
    (span,) = spans.all()
    assert len(reply.data) == count
    assert span.name == "embeddings text-embedding-3-small"
    assert span.attributes["gen_ai.embeddings.dimension.count"] == 256
    assert span.attributes["spanloom.cost.usd"] == pytest.approx(0.00002)
    assert "gen_ai.usage.output_tokens" not in span.attributes


@pytest.mark.parametrize("streamed", [False, True])
def test_legacy_completions(spans, configure, provider, streamed):
    configure(snapshot_rate=1)
    whole = {"id": "c", "model": "m", "usage": {"prompt_tokens": 3, "completion_tokens": 2}}
    end = {**whole, "choices": [{"index": 0, "text": " b" if streamed else "a b", "finish_reason": "length"}]}
    provider.queue(sse([{"choices": [{"index": 0, "text": "a"}]}, end, "[DONE]"]) if streamed else end)
    list(openai_client(provider).completions.create(model="m", prompt="Go", stream=streamed))
    (span,) = spans.all()
    assert span.name == "text_completion m"
    assert json.loads(span.attributes["gen_ai.output.messages"]) == [
        {"role": "assistant", "parts": [{"type": "text", "content": "a b"}], "finish_reason": "length"}
    ]
    assert "spanloom.cost.usd" not in span.attributes


def test_anthropic_text_helpers_and_ids(spans, provider):
    provider.queue(message_stream("One two", usage=Usage(4, 9, cache_write=1000)))
    request = {"model": CLAUDE, "messages": HI, "max_tokens": 9, "metadata": {"user_id": "u-2"}}
    with anthropic_client(provider).messages.stream(**request) as reply:
        assert "".join(reply.text_stream) == "One two"
        assert reply.get_final_message().usage.output_tokens == 9
    (span,) = spans.all()
    assert span.attributes["gen_ai.usage.input_tokens"] == 1004
    assert span.attributes["gen_ai.usage.cache_write.input_tokens"] == 1000
    assert span.attributes["user.id"] == "u-2"


@pytest.mark.parametrize(
    ("url", "name"),
    [
        ("https://api.openai.com/v1", "openai"),
        ("https://shop.openai.azure.com/openai/v1", "azure.ai.openai"),
        ("https://api.deepseek.com", "deepseek"),
        ("https://dashscope.aliyuncs.com/compatible-mode/v1", "qwen"),
        ("http://localhost:11434/v1", "ollama"),
        ("http://vllm.internal:8000/v1", "vllm"),
        ("https://api.groq.com/openai/v1", "groq"),
        ("https://openrouter.ai/api/v1", "openrouter"),
        ("https://generativelanguage.googleapis.com/v1beta/openai/", "gcp.gemini"),
        ("https://notgroq.com/v1", "openai"),
        ("https://gateway.eu-west-1.elb.amazonaws.com/v1", "openai"),
    ],
)
def test_provider_name(spans, url, name):
    in_process = http.Client(transport=http.MockTransport(lambda request: http.Response(200, json=chat())))
    openai.OpenAI(base_url=url, api_key="k", http_client=in_process).chat.completions.create(model="m", messages=HI)
    assert spans.all()[0].attributes["gen_ai.provider.name"] == name


def test_azure_client(spans, provider):
    provider.queue(chat())
    client = openai.AzureOpenAI(azure_endpoint=provider.url, api_key="k", api_version="2024-10-21")
    client.chat.completions.create(model="my-deployment", messages=HI)
    assert "/deployments/my-deployment/" in provider.requests[0].path
    (span,) = spans.all()
    assert span.attributes["gen_ai.provider.name"] == "azure.ai.openai"
    assert span.attributes["spanloom.cost.usd"] > 0


def test_other_endpoints_have_no_span(spans, provider):
    provider.queue({"object": "list", "data": []})
    assert list(openai_client(provider).models.list()) == []
    assert spans.all() == []
