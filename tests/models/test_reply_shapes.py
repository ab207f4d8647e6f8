"""Replies as compatible servers, gateways and clouds really shape them."""

import base64
import gzip
import json
import struct
import zlib
from contextlib import suppress

import anthropic
import openai
import pytest

from spanloom.semconv import attributes as A
from support.clients import CLAUDE, HI, MODEL, anthropic_client, function_tools, http, openai_client
from support.provider import Reply, chat, chat_stream, message, message_stream, response, sse

USAGE = {"prompt_tokens": 7, "completion_tokens": 2, "total_tokens": 9}


@pytest.fixture(autouse=True)
def with_content(spans, configure):
    configure(snapshot_rate=1)


@pytest.fixture
def ask(spans, provider):
    """The attributes of a chat call that gets this reply."""

    def ask(reply, **options):
        provider.queue(reply)
        with suppress(ValueError):
            result = openai_client(provider).chat.completions.create(model=MODEL, messages=HI, **options)
            if options.get("stream"):
                list(result)
        return only_call(spans)

    return ask


def only_call(spans):
    (span,) = spans.of_type("llm_call")
    return span.attributes


def delta(change, usage=None, **choice):
    return {"id": "c", "model": "m", "choices": [{"index": 0, "delta": change, **choice}], "usage": usage}


def parts(attributes):
    return json.loads(attributes[A.OUTPUT_MESSAGES])[0]["parts"]


def summary(attributes):
    return (
        attributes[A.STATUS],
        attributes[A.INPUT_TOKENS],
        attributes[A.OUTPUT_TOKENS],
        parts(attributes)[0]["content"],
    )


def mock(answer):
    return http.Client(transport=http.MockTransport(answer))


@pytest.mark.parametrize(
    "events",
    [
        [delta({"content": "a"}), delta({"content": "b"}, USAGE)],
        [delta({"content": "ab"}), {"choices": [{"index": 0, "delta": {}, "finish_reason": "stop", "usage": USAGE}]}],
        [
            delta({"content": "a"}, {**USAGE, "completion_tokens": 1, "total_tokens": 8}, finish_reason=""),
            delta({"content": "b"}, USAGE, finish_reason="stop"),
        ],
        [delta({"audio": {"data": "AAAA", "transcript": "a"}}), delta({"audio": {"transcript": "b"}}, USAGE)],
    ],
    ids=["no finish reason", "usage in the choice", "cumulative usage", "audio"],
)
def test_whole_streams(ask, events):
    attributes = ask(sse([*events, "[DONE]"]), stream=True)
    assert summary(attributes) == ("success", 7, 2, "ab")
    assert A.TIME_TO_FIRST_TOKEN in attributes


@pytest.mark.parametrize("form", [dict, json.dumps], ids=["object", "text"])
@pytest.mark.parametrize("place", [{"index": 0, "id": ""}, {}], ids=["same index", "no index"])
def test_whole_tool_calls_without_ids(ask, form, place):
    wanted = [{"city": f"town {number}"} for number in range(40)]
    events = [delta({"tool_calls": [{**place, "function": {"name": "look", "arguments": form(it)}}]}) for it in wanted]
    attributes = ask(sse([*events, delta({}, finish_reason="stop")]), stream=True, tools=function_tools("look"))
    assert [part["arguments"] for part in parts(attributes)] == wanted


def test_a_name_that_is_repeated_on_each_piece(ask):
    pieces = [{"index": 0, "function": {"name": "look", "arguments": text}} for text in ('{"a":', '{"b":1}', "}")]
    attributes = ask(sse([*(delta({"tool_calls": [piece]}) for piece in pieces), "[DONE]"]), stream=True)
    assert [part["arguments"] for part in parts(attributes)] == [{"a": {"b": 1}}]


@pytest.mark.parametrize("prompt_tokens", [7, 107], ids=["without the cache", "with it"])
def test_a_gateway_s_cache_counts(ask, prompt_tokens):
    cache = {"cache_read_input_tokens": 90, "cache_creation_input_tokens": 10}
    attributes = ask({**chat(), "usage": {**USAGE, **cache, "prompt_tokens": prompt_tokens, "total_tokens": 109}})
    names = A.INPUT_TOKENS, A.OUTPUT_TOKENS, A.CACHE_READ_TOKENS, A.CACHE_WRITE_TOKENS
    assert [attributes[name] for name in names] == [107, 2, 90, 10]


def test_xai_s_own_cost(spans):
    transport = mock(lambda _: http.Response(200, json={**chat(), "usage": {**USAGE, "cost_in_usd_ticks": 25 * 10**6}}))
    client = openai.OpenAI(api_key="k", base_url="https://api.x.ai/v1", http_client=transport)
    client.chat.completions.create(model="grok-4", messages=HI)
    assert only_call(spans)[A.COST] == 0.0025


def test_a_message_without_a_role(ask):
    reply = chat()
    reply["choices"][0]["message"] = {"content": "So.", "tool_calls": [{"function": {"name": "a", "arguments": {}}}]}
    assert [part["type"] for part in parts(ask(reply))] == ["text", "tool_call"]


@pytest.mark.parametrize(
    ("reason", "status"),
    [
        *dict.fromkeys(("sensitive", "SAFETY", "content_filter: PROHIBITED_CONTENT"), "blocked").items(),
        *dict.fromkeys(("error", "insufficient_system_resource"), "failed").items(),
        ("function_call_filter: MALFORMED_FUNCTION_CALL", "failed"),
        *dict.fromkeys(("length", "eos"), "success").items(),
    ],
)
def test_finish_reasons(ask, reason, status):
    attributes = ask(chat(finish_reason=reason))
    assert (attributes[A.STATUS], attributes[A.FINISH_REASONS]) == (status, (reason,))


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    "reply",
    [
        Reply("<html>\n\n<p>Sign in</p>\n</html>", content_type="text/html"),
        Reply("", content_type="text/plain"),
        Reply({"code": 500, "msg": "no such route"}),
    ],
    ids=["html", "empty", "gateway"],
)
def test_status_200_with_no_reply_in_it(ask, reply, stream):
    attributes = ask(reply, stream=stream)
    assert (attributes[A.STATUS], attributes[A.ERROR_TYPE]) == ("failed", "invalid_response")


def test_raw_bytes_that_pass_beneath_the_tap(spans, provider):
    provider.queue(chat_stream())
    create = openai_client(provider).chat.completions.with_streaming_response.create
    with create(model=MODEL, messages=HI, stream=True) as raw:
        list(raw.http_response.iter_raw())
    assert only_call(spans)[A.STATUS] == "success"


@pytest.mark.parametrize("stream", [False, True])
def test_gzip(ask, stream):
    text = "".join(chat_stream("ab").body) if stream else json.dumps(chat("ab"))
    reply = Reply(gzip.compress(text.encode()), headers={"content-encoding": "gzip"})
    assert summary(ask(reply, stream=stream)) == ("success", 12, 5, "ab")


def test_a_redirect(spans, provider):
    provider.queue(Reply(status=307, headers={"location": "/moved"}), chat("ab"))
    client = openai_client(provider, http_client=http.Client(verify=False, follow_redirects=True))
    client.chat.completions.create(model=MODEL, messages=HI)
    assert summary(only_call(spans)) == ("success", 12, 5, "ab")


@pytest.mark.parametrize(("count", "size"), [(50_000, 1), (1, 10 * 2**20)])
def test_long_streams(spans, configure, count, size):
    configure(snapshot_rate=0)
    piece, *ending = (it.encode() for it in sse([delta({"content": "x" * size}), delta({}, USAGE), "[DONE]"]).body)
    chunks = [piece[at : at + 2**16] for at in range(0, len(piece), 2**16)] * count + ending
    client = openai.OpenAI(api_key="k", http_client=mock(lambda _: http.Response(200, content=iter(chunks))))
    with client.chat.completions.with_streaming_response.create(model=MODEL, messages=HI, stream=True) as raw:
        assert list(raw.iter_bytes()) == chunks
    assert (only_call(spans)[A.STATUS], only_call(spans)[A.OUTPUT_TOKENS]) == ("success", 2)


def test_a_background_response(spans, provider):
    provider.queue({**response(usage=None), "status": "queued", "output": []})
    openai_client(provider).responses.create(model=MODEL, input="Hi", extra_body={"background": True})
    assert only_call(spans)[A.STATUS] == "pending"


def test_anthropic_s_api_at_another_provider(spans):
    transport = mock(lambda _: http.Response(200, json=message()))
    client = anthropic.Anthropic(api_key="k", base_url="https://api.deepseek.com/anthropic", http_client=transport)
    client.messages.create(model="deepseek-chat", messages=HI, max_tokens=9)
    assert only_call(spans)[A.PROVIDER] == "deepseek"


def test_anthropic_beta(spans, provider):
    provider.queue(message_stream("ab"))
    with anthropic_client(provider).beta.messages.stream(model=CLAUDE, messages=HI, max_tokens=9) as stream:
        stream.get_final_message()
    assert summary(only_call(spans)) == ("success", 12, 5, "ab")


def frame(payload, headers):
    head = b"".join(
        bytes([len(name)]) + name.encode() + struct.pack(">BH", 7, len(value)) + value.encode()
        for name, value in headers.items()
    )
    body = json.dumps(payload).encode()
    prelude = struct.pack(">II", len(head) + len(body) + 16, len(head))
    whole = prelude + struct.pack(">I", zlib.crc32(prelude)) + head + body
    return whole + struct.pack(">I", zlib.crc32(whole))


def frames(reply):
    events = [base64.b64encode(piece.partition("data: ")[2].strip().encode()).decode() for piece in reply.body]
    return [frame({"bytes": it, "p": "abc"}, {":message-type": "event", ":event-type": "chunk"}) for it in events]


def bedrock(data, size):
    pytest.importorskip("botocore")
    chunks = [data[at : at + size] for at in range(0, len(data), size)]
    transport = mock(lambda _: http.Response(200, content=iter(chunks)))
    client = anthropic.AnthropicBedrock(api_key="k", aws_region="us-east-1", http_client=transport)
    return client.messages.create(model=f"us.anthropic.{CLAUDE}-v1:0", messages=HI, max_tokens=9, stream=True)


@pytest.mark.parametrize("size", [1, 100, 2**16])
def test_a_bedrock_stream(spans, size):
    list(bedrock(b"".join(frames(message_stream("a b c"))), size))
    attributes = only_call(spans)
    assert summary(attributes) == ("success", 12, 5, "a b c")
    assert attributes[A.PROVIDER] == "aws.bedrock"
    assert attributes[A.COST] > 0


def test_a_bedrock_stream_that_is_throttled(spans):
    error = frame({"message": "Slow down"}, {":message-type": "exception", ":exception-type": "throttlingException"})
    with pytest.raises((anthropic.APIError, ValueError)):
        list(bedrock(b"".join([*frames(message_stream())[:4], error]), 100))
    assert (only_call(spans)[A.STATUS], only_call(spans)[A.ERROR_CODE]) == ("failed", "throttlingException")


@pytest.mark.parametrize("stream", [False, True])
def test_vertex(spans, stream):
    body = {"content": iter(map(str.encode, message_stream("ab").body))} if stream else {"json": message("ab")}
    transport = mock(lambda _: http.Response(200, **body))
    client = anthropic.AnthropicVertex(region="us-east5", project_id="p", access_token="t", http_client=transport)
    list(client.messages.create(model=CLAUDE, messages=HI, max_tokens=9, stream=stream))
    attributes = only_call(spans)
    assert summary(attributes) == ("success", 12, 5, "ab")
    assert (attributes[A.PROVIDER], attributes[A.REQUEST_MODEL]) == ("gcp.vertex_ai", CLAUDE)
