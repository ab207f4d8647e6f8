"""With SPANLOOM_STREAM_USAGE the span has the usage, and the application sees the stream that it asked for."""

import asyncio
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from spanloom.instrumentation.http.stream_usage import WithoutUsage
from spanloom.semconv import attributes as A
from support.clients import HI, MODEL, http, openai_client
from support.provider import USAGE, chat_stream

ASK = {"model": MODEL, "messages": HI}


@pytest.fixture(autouse=True)
def asking(spans, configure, provider):
    configure(stream_usage=True)
    provider.queue(chat_stream("One two"))


def choices_in(lines):
    return [json.loads(line[5:])["choices"] for line in lines if line.startswith("data: {")]


def plain(api):
    return [chunk.choices for chunk in api.create(**ASK, stream=True)]


def helper(api):
    with api.stream(**ASK) as stream:
        return [event.chunk.choices for event in stream if event.type == "chunk"]


def raw(api):
    return [chunk.choices for chunk in api.with_raw_response.create(**ASK, stream=True).parse()]


def lines(api):
    with api.with_streaming_response.create(**ASK, stream=True) as reply:
        return choices_in(reply.iter_lines())


def whole(api):
    with api.with_streaming_response.create(**ASK, stream=True) as reply:
        return choices_in(reply.text().splitlines())


def undecoded(api):
    return choices_in(b"".join(api.create(**ASK, stream=True).response.iter_raw()).decode().splitlines())


async def async_undecoded(api):
    response = (await api.create(**ASK, stream=True)).response
    return choices_in(b"".join([piece async for piece in response.aiter_raw()]).decode().splitlines())


async def async_plain(api):
    return [chunk.choices async for chunk in await api.create(**ASK, stream=True)]


async def async_helper(api):
    async with api.stream(**ASK) as stream:
        return [event.chunk.choices async for event in stream if event.type == "chunk"]


async def async_raw(api):
    return [chunk.choices async for chunk in (await api.with_raw_response.create(**ASK, stream=True)).parse()]


async def async_whole(api):
    async with api.with_streaming_response.create(**ASK, stream=True) as reply:
        return choices_in((await reply.text()).splitlines())


async def async_lines(api):
    async with api.with_streaming_response.create(**ASK, stream=True) as reply:
        return choices_in([line async for line in reply.iter_lines()])


SYNC = [plain, helper, raw, lines, whole, undecoded]


@pytest.mark.parametrize(
    "style", [*SYNC, async_plain, async_helper, async_raw, async_lines, async_whole, async_undecoded]
)
def test_the_chunk_is_counted_and_not_passed_on(spans, provider, style):
    asynchronous = style.__name__.startswith("async")
    api = openai_client(provider, asynchronous).chat.completions
    if style in (helper, async_helper) and not hasattr(api, "stream"):
        pytest.skip("this release has no `stream`")
    seen = style(api)
    assert list(map(len, asyncio.run(seen) if asynchronous else seen)) == [1, 1, 1, 1]
    assert provider.requests[0].json["stream_options"] == {"include_usage": True}
    assert provider.requests[0].headers["accept-encoding"] == "identity"
    (span,) = spans.of_type("llm_call")
    assert (span.attributes[A.INPUT_TOKENS], span.attributes[A.STATUS]) == (USAGE.input, "success")


def test_a_hook_that_has_read_the_whole_stream(spans, provider):
    logged = http.Client(event_hooks={"response": [lambda response: response.read()]}, verify=False)
    assert list(map(len, plain(openai_client(provider, http_client=logged).chat.completions))) == [1, 1, 1, 1]
    assert spans.all()[0].attributes[A.INPUT_TOKENS] == USAGE.input


@pytest.mark.parametrize("in_extra_body", [False, True])
def test_an_application_that_asks_gets_the_chunk(provider, in_extra_body):
    options = {"stream_options": {"include_usage": True}}
    stream = openai_client(provider).chat.completions.create(
        **ASK, stream=True, **({"extra_body": options} if in_extra_body else options)
    )
    assert list(stream)[-1].usage.prompt_tokens == USAGE.input


COUNTS = {"usage": {"prompt_tokens": 3}}
KEPT = [
    {"choices": [], "prompt_filter_results": [], "usage": None},
    {"choices": [{"delta": {"content": '"usage": {' * 2000}}], **COUNTS},
    {"choices": [{"delta": {}, "finish_reason": "stop"}], **COUNTS},
]


@given(st.sampled_from(["\n", "\r\n"]), st.sampled_from([[], None, [{"delta": {"content": None}}]]), st.data())
def test_every_other_byte_passes_however_the_stream_is_cut(line_end, choices, data):
    kept = "".join(f"data: {json.dumps(event)}{line_end * 2}" for event in KEPT)
    sent = f"{kept}data: {json.dumps({'choices': choices, **COUNTS})}{line_end * 2}data: [DONE]".encode()
    cuts = sorted(data.draw(st.lists(st.integers(0, len(sent)) | st.integers(len(sent) - 120, len(sent)), max_size=9)))
    pieces = [sent[start:end] for start, end in zip([0, *cuts], [*cuts, len(sent)], strict=True)]
    assert b"".join(map(WithoutUsage(), [*pieces, None])) == f"{kept}data: [DONE]".encode()
