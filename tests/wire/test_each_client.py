"""What holds on every HTTP client, with no SDK above it."""

import asyncio
import gc
import gzip
import json
import logging
import threading
import time
import zlib
from contextlib import suppress
from dataclasses import replace

import pytest
from opentelemetry import context, trace
from opentelemetry.instrumentation.utils import suppress_instrumentation

import spanloom
from spanloom.core import guard
from spanloom.core.request_keys import RequestKeys
from spanloom.instrumentation.formats import fields
from spanloom.instrumentation.http import bodies, received
from spanloom.runtime import runtime
from spanloom.semconv import attributes as A
from support import replies
from support.clients import HI, MODEL, function_tools
from support.http_clients import CLIENTS
from support.provider import Reply, chat, chat_stream, error, message, sse

WORDS = "one two three 中文 five six"
ASK = {"model": MODEL, "messages": HI}
STREAM = {**ASK, "stream": True}
PATH = "/v1/chat/completions"
each_form = pytest.mark.parametrize(("script", "body"), [(chat, ASK), (chat_stream, STREAM)], ids=["plain", "stream"])


@pytest.fixture(params=CLIENTS)
def call(request, spans, configure, provider, caplog):
    """`call(reply, body, use)` posts, and returns what `use` makes of the open response. By default it reads it all."""
    configure(snapshot_rate=1)

    def run(reply, body=ASK, use=lambda opened: opened.read(), path=PATH, headers=None):
        async def main():
            async with CLIENTS[request.param]() as post:
                before = context.get_current()
                try:
                    return await use(await post(provider.url + path, body, headers))
                finally:
                    assert context.get_current() == before

        provider.queue(reply)
        return asyncio.run(main())

    yield run
    assert not [r for r in caplog.get_records("call") if r.levelno >= logging.WARNING and r.name != "spanloom"]


def only(spans):
    (span,) = spans.all()
    return span.attributes


def said(attributes):
    return json.loads(attributes[A.OUTPUT_MESSAGES])[0]["parts"][0]["content"]


def sent_bytes(reply):
    return "".join(reply.body).encode() if isinstance(reply, Reply) else json.dumps(reply).encode()


async def in_pieces(opened):
    return b"".join(await opened.rest())


async def until_two(opened):
    seen = b""
    while b"two" not in seen:
        seen += await opened.next()


@each_form
@pytest.mark.parametrize("use", [lambda opened: opened.read(), in_pieces], ids=["whole", "pieces"])
def test_one_span_and_the_same_bytes(call, spans, provider, script, body, use):
    reply = script(WORDS)
    assert call(reply, body, use) == sent_bytes(reply)
    got = only(spans)
    assert (got[A.STATUS], got[A.INPUT_TOKENS], got[A.OUTPUT_TOKENS], said(got)) == ("success", 12, 5, WORDS)
    assert (got[A.PROVIDER], got[A.SERVER_PORT], got[A.FINISH_REASONS]) == ("openai", provider.port, ("stop",))
    assert got[A.COST] > 0
    assert "中文" in got[A.OUTPUT_MESSAGES]
    assert (A.TIME_TO_FIRST_TOKEN in got) == (body is STREAM)


def test_the_request_is_the_same_as_without_tracing(call, provider, monkeypatch):
    call(chat_stream(), STREAM)
    monkeypatch.setattr(runtime, "recorder", None)
    call(chat_stream(), STREAM)
    traced, plain = provider.requests
    assert (traced.path, traced.body, dict(traced.headers)) == (plain.path, plain.body, dict(plain.headers))


def test_a_compressed_stream(call, spans):
    reply, packer = chat_stream(WORDS), zlib.compressobj(wbits=31)
    packed = [packer.compress(piece.encode()) + packer.flush(zlib.Z_SYNC_FLUSH) for piece in reply.body]
    compressed = replace(reply, body=[*packed, packer.flush()], headers={"content-encoding": "gzip"})
    assert call(compressed, STREAM, in_pieces) == sent_bytes(reply)
    assert (said(only(spans)), only(spans)[A.OUTPUT_TOKENS]) == (WORDS, 5)


def test_a_compressed_reply(call, spans):
    data = sent_bytes(chat(WORDS))
    assert call(Reply(gzip.compress(data), headers={"content-encoding": "gzip"})) == data
    assert said(only(spans)) == WORDS


def test_each_piece_is_passed_on_before_the_next_is_sent(call, spans):
    class Gated(list):
        """The server sends a piece only when the application has had the one before."""

        def __getitem__(self, _):
            for piece in list(self):
                yield piece
                assert had.acquire(timeout=20)

    async def acknowledging(opened):
        pieces = []
        while (piece := await opened.next()) is not None:
            pieces.append(piece.decode())
            had.release()
        return pieces

    had, reply = threading.Semaphore(0), chat_stream(WORDS)
    assert call(replace(reply, body=Gated(reply.body)), STREAM, acknowledging) == reply.body
    got = only(spans)
    assert 0 < got[A.TIME_TO_FIRST_CHUNK] < got[A.TIME_TO_FIRST_TOKEN]


@pytest.mark.parametrize("leave", ["close", "drop"])
def test_a_stream_that_is_left_keeps_what_arrived(call, spans, leave):
    async def use(opened):
        await until_two(opened)
        if leave == "close":
            await opened.close()
            assert only(spans)

    reply = chat_stream(WORDS)
    call(replace(reply, body=reply.body[:4] + [": waiting\n\n"] * 500, chunk_delay=0.005), STREAM, use)
    gc.collect()
    got = only(spans)
    assert (got[A.STATUS], said(got)[:7]) == ("cancelled", "one two")
    assert A.OUTPUT_TOKENS not in got


def test_a_reply_that_is_never_read(call, spans):
    async def use(opened):
        assert not spans.all()

    call(chat(), ASK, use)
    gc.collect()
    assert only(spans)[A.STATUS] == "cancelled"


def test_a_connection_that_breaks_midway(call, spans):
    with pytest.raises(Exception) as raised:
        call(replace(chat_stream(WORDS), cut_after=4, chunk_delay=0.005), STREAM, in_pieces)
    got = only(spans)
    assert (got[A.STATUS], got[A.FAILURE_MODE], said(got)[:3]) == ("failed", "provider", "one")
    assert got[A.ERROR_TYPE] in (raised.typename, "ProtocolError")  # requests renames urllib3's


def test_a_connection_that_is_refused(call, spans, provider):
    provider._server.stop()
    with pytest.raises(Exception) as raised:
        call(chat())
    assert (only(spans)[A.STATUS], only(spans)[A.ERROR_TYPE]) == ("failed", raised.typename)


def test_an_error_event_midway(call, spans):
    reply, failure = chat_stream(WORDS), {"error": {"type": "overloaded_error", "message": "Overloaded"}}
    call(replace(reply, body=reply.body[:4] + sse([failure]).body), STREAM)
    assert (only(spans)[A.STATUS], only(spans)[A.ERROR_CODE]) == ("failed", "overloaded_error")


@pytest.mark.parametrize("body", [ASK, STREAM])
@pytest.mark.parametrize("rate", [0, 1])
def test_a_refusal_that_quotes_the_prompt(call, spans, configure, body, rate):
    configure(snapshot_rate=rate)
    call(error(429, "You said: zebra", code="rate_limit_exceeded"), body)
    got = only(spans)
    assert (got[A.ERROR_TYPE], got[A.HTTP_STATUS], got[A.ERROR_CODE]) == ("429", 429, "rate_limit_exceeded")
    assert ("zebra" in repr(spans.all())) == bool(rate)


@pytest.mark.parametrize("use", [lambda opened: opened.close(), lambda opened: asyncio.sleep(0)], ids=["close", "drop"])
def test_a_refusal_that_is_not_read(call, spans, use):
    call(error(503), ASK, use)
    gc.collect()
    assert (only(spans)[A.STATUS], only(spans)[A.HTTP_STATUS]) == ("failed", 503)


@pytest.mark.parametrize("body", [ASK, STREAM])
@pytest.mark.parametrize("data", [b"", b"<html>Sign in</html>", b'{"choices": [', b'{"v": 9}', b"[1]", b"\0\xff" * 9])
def test_a_reply_of_another_shape_passes_untouched(call, spans, body, data):
    assert call(Reply(data), body) == data
    assert only(spans)[A.STATUS] == "failed"
    assert A.INPUT_TOKENS not in only(spans)


def test_nulls_and_a_lone_surrogate(call, spans):
    reply = chat("broken \ud83d here")
    call({**reply, "service_tier": None, "usage": {**reply["usage"], "prompt_tokens_details": None}})
    assert None not in only(spans).values()
    assert said(only(spans)) == "broken ? here"


def test_no_key_and_no_content_by_default(call, spans, configure):
    configure(snapshot_rate=0)
    body = {"model": MODEL, "messages": [{"role": "user", "content": "zebra"}], "api_key": "zebra"}
    call(chat("zebra"), body, path=f"{PATH}?key=zebra", headers={"authorization": "Bearer zebra", "x-api-key": "zebra"})
    assert only(spans)[A.INPUT_TOKENS] == 12
    assert "zebra" not in repr(spans.all())


@pytest.mark.parametrize("trouble", ["quoted by the server", "read with its line end", "nobody there"])
def test_no_key_in_a_snapshot(call, spans, provider, monkeypatch, trouble):
    @spanloom.agent
    def agent():
        call(error(401, "Who is zebrafish?"), path=f"{PATH}?key=zebra", headers={"x-api-key": key})

    key = "zebrafish\n" if "line end" in trouble else "zebrafish"
    monkeypatch.setattr(runtime, "request_keys", RequestKeys())
    if trouble == "nobody there":
        provider._server.stop()
    with suppress(Exception):
        agent()
    assert any(span.status_message for span in spans.all())
    assert "zebra" not in repr(spans.all())


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/messages", {"to": "+1555", "text": "Hi"}),
        ("/v1/messages", {"messages": [{"to": "ann", "text": "Hi"}]}),
        ("/api/chat", {"message": "Hi", "model": "fast"}),
        ("/api/chat", {"messages": HI}),
        ("/api/chat", ASK),
        ("/v2/chat", ASK),
        ("/rerank", {"model": "fast", "query": "Hi", "documents": ["a"]}),
        ("/surveys/7/responses", {"input": "Very good"}),
        ("/search/completions", {"prompt": "re"}),
        ("/embeddings", b"not JSON"),
        ("/chat/completions/7/share", ASK),
    ],
)
def test_an_application_s_own_endpoint_is_no_model_call(call, spans, path, body):
    call(chat(), body, path=path)
    assert not spans.all()


@pytest.mark.parametrize(
    ("path", "body", "reply"),
    [
        ("/v1/surveys/7/responses", {"model": "iPhone", "input": "Good"}, {"output": "Thanks"}),
        ("/api/completions", {"model": "Golf", "prompt": "re"}, Reply({"detail": "Who?"}, 401)),
        ("/api/embeddings", {"model": "Golf", "input": "a video"}, {"data": ["<iframe>"]}),
        ("/api/v1/interactions", {"model": "Golf", "input": "click"}, {"status": "ok"}),
        ("/v1/messages", {**ASK, "max_tokens": 9}, {"content": "Sent"}),
    ],
)
def test_an_everyday_path_with_a_model_s_fields(call, spans, path, body, reply):
    call(reply, body, path=path)
    assert not spans.all()


@pytest.mark.parametrize(("reply", "status"), [(message(), "success"), (error(429), "failed")])
def test_a_gateway_at_an_everyday_path(call, spans, reply, status):
    call(reply, {**ASK, "max_tokens": 9}, path="/llm/v1/messages")
    assert only(spans)[A.STATUS] == status


@pytest.mark.parametrize("reply", [error(500), sse([{"type": "text-delta", "delta": "Hi"}]), Reply(b'0:"Hi"\n')])
def test_a_chat_application_that_takes_ollama_s_request(call, spans, reply):
    call(reply, {**ASK, "tools": function_tools("search")}, in_pieces, "/api/chat")
    assert not spans.all()


def test_an_unknown_server_is_a_model_s_once_it_has_answered_as_one(call, spans, provider):
    def answer(_):
        answered.append(time.time_ns())
        return replies.ollama_stream(WORDS)

    answered = []
    call(answer, {**ASK, "tools": function_tools("search")}, in_pieces, "/api/chat")
    call(error(500), ASK, path="/api/chat")
    first, second = spans.of_type("llm_call")
    assert (first.attributes[A.OUTPUT_TOKENS], said(first.attributes), second.attributes[A.HTTP_STATUS]) == (
        5,
        WORDS,
        500,
    )
    assert spans.of_type("agent_step")[0].start_ns <= first.start_ns < answered[0] < first.end_ns


GZIPPED = gzip.compress(b"{}", mtime=0)


@pytest.mark.parametrize("data", [b'{"model": "m", "messages": [', GZIPPED, b'{"a": "%b"}' % (b"a" * 999)])
def test_a_request_that_cannot_be_read(call, spans, provider, monkeypatch, data):
    monkeypatch.setattr(bodies, "LARGEST", 500)
    call(chat(), data)
    assert provider.requests[0].body == data
    assert (only(spans)[A.UNREAD], only(spans)[A.INPUT_TOKENS]) == (("request",), 12)


def test_a_stream_past_the_limit_keeps_its_start_and_its_usage(call, spans, monkeypatch):
    monkeypatch.setattr(received, "MOST_KEPT", 2**14)
    monkeypatch.setattr(received, "_BATCH", 2**13)
    monkeypatch.setattr(received.Received, "_room", 2**13)
    reply = chat_stream("start " + ("x" * 999 + " ") * 400)
    assert call(reply, STREAM, in_pieces) == sent_bytes(reply)
    got = only(spans)
    assert (got[A.STATUS], got[A.UNREAD], got[A.OUTPUT_TOKENS]) == ("success", ("response",), 5)
    assert said(got).startswith("start ")


@pytest.mark.parametrize(("use", "tokens"), [(in_pieces, None), (lambda opened: opened.read(), 5)])
def test_a_huge_reply_is_kept_only_if_the_application_keeps_it(call, spans, monkeypatch, request, use, tokens):
    if request.node.callspec.params["call"] == "requests":
        tokens = None  # with `stream=True`, its `content` reads piece by piece too
    monkeypatch.setattr(received, "MOST_KEPT", 2**14)
    reply = chat("x " * 2**15)
    assert call(reply, ASK, use) == sent_bytes(reply)
    got = only(spans)
    assert (got[A.STATUS], got.get(A.OUTPUT_TOKENS), A.UNREAD in got) == ("success", tokens, tokens is None)


def test_the_first_stream_without_usage_is_reported(call, spans, caplog):
    for _ in range(2):
        call(chat_stream(usage=None), STREAM)
    assert [span.attributes[A.USAGE_MISSING] for span in spans.all()] == [True, True]
    assert caplog.text.count("SPANLOOM_STREAM_USAGE") == 1


def test_the_caller_s_span_is_the_parent(call, spans):
    with trace.get_tracer("web").start_as_current_span("GET /"):
        call(chat_stream(), STREAM)
    assert spans.tree() == f"GET /\n  chat {MODEL}"


def test_a_stream_that_another_task_finishes(call, spans):
    async def use(opened):
        await until_two(opened)
        with trace.get_tracer("web").start_as_current_span("elsewhere"):
            await asyncio.create_task(opened.rest())

    call(replace(chat_stream(WORDS), chunk_delay=0.001), STREAM, use)
    (span,) = spans.of_type("llm_call")
    assert (said(span.attributes), bool(span.parent_id)) == (WORDS, False)


def test_a_long_history_with_an_image_has_no_more_attributes(call, spans):
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + "QUJD" * 5000}}
    call(chat(), ASK)
    call(chat(), {**ASK, "messages": [*HI * 200, {"role": "user", "content": [image]}]})
    short, long = (span.attributes for span in spans.of_type("llm_call"))
    assert long.keys() - {A.REQUEST_REPEATED} == short.keys()
    assert "image/png" in long[A.INPUT_MESSAGES] and "QUJD" not in repr(long)


def test_a_suppressed_call(call, spans):
    with suppress_instrumentation():
        call(chat())
    assert not spans.all()


@each_form
def test_a_fault_of_ours_does_not_reach_the_application(call, spans, monkeypatch, script, body):
    monkeypatch.setattr(fields, "finished", lambda *_: 1 / 0)
    assert call(reply := script(), body) == sent_bytes(reply)
    assert len(spans.all()) == len(guard.recent_faults) == 1
    guard.recent_faults.clear()
