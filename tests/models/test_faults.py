"""Calls that fail, stop early or carry odd values."""

import asyncio
import gc
import json
import logging
import random
from dataclasses import replace

import anthropic
import openai
import pytest
from opentelemetry import context, trace
from pydantic import BaseModel

from spanloom.core import guard
from spanloom.instrumentation import driver
from spanloom.instrumentation.adapters import openai as adapter
from spanloom.instrumentation.formats import fields
from spanloom.runtime import runtime
from support.clients import CLAUDE, HI, MODEL, anthropic_client, openai_client
from support.provider import Reply, chat, chat_stream, error, message, message_stream, response, response_stream, sse

WORDS = "one two three four five six"
STREAMS = {
    "chat": (
        chat_stream,
        lambda p, a: openai_client(p, a).chat.completions.create(model=MODEL, messages=HI, stream=True),
    ),
    "responses": (
        response_stream,
        lambda p, a: openai_client(p, a).responses.create(model=MODEL, input="Hi", stream=True),
    ),
    "messages": (
        message_stream,
        lambda p, a: anthropic_client(p, a).messages.create(model=CLAUDE, messages=HI, max_tokens=9, stream=True),
    ),
}
each_stream = pytest.mark.parametrize("api", STREAMS)


@pytest.fixture(autouse=True)
def with_content_and_clean_logs(spans, configure, caplog):
    configure(snapshot_rate=1)
    before = context.get_current()
    yield
    assert context.get_current() == before
    noise = [r for r in caplog.get_records("call") if r.levelno >= logging.WARNING and r.name != "spanloom"]
    assert not noise


def ask(provider, messages=HI, **options):
    return openai_client(provider).chat.completions.create(model=MODEL, messages=messages, **options)


def output(span):
    return json.loads(span.attributes["gen_ai.output.messages"])[0]["parts"]


def delta(change, **choice):
    return {"id": "c", "model": "m", "choices": [{"index": 0, "delta": change, **choice}]}


@each_stream
@pytest.mark.parametrize("leave", ["with", "close", "drop"])
def test_a_stream_that_is_left_keeps_what_arrived(spans, provider, api, leave):
    script, call = STREAMS[api]
    provider.queue(replace(script(WORDS), chunk_delay=0.005))
    stream = call(provider, False)
    for chunk in stream:
        if "two" in chunk.model_dump_json():
            break
    if leave == "with":
        with stream:
            pass
    elif leave == "close":
        stream.close()
    del stream
    gc.collect()
    (span,) = spans.all()
    assert (span.attributes["spanloom.status"], span.status_code) == ("cancelled", 0)
    assert output(span)[0]["content"].startswith("one two")
    assert "gen_ai.usage.output_tokens" not in span.attributes
    assert "spanloom.cost.usd" not in span.attributes


@each_stream
@pytest.mark.parametrize("leave", ["close", "drop", "cancel"])
def test_an_async_stream_that_is_left(spans, provider, api, leave):
    script, call = STREAMS[api]
    provider.queue(replace(script(WORDS), chunk_delay=0.005))

    async def read(stream):
        async for chunk in stream:
            if "two" in chunk.model_dump_json():
                if leave != "cancel":
                    break
                asyncio.current_task().cancel()
        if leave == "close":
            await stream.close()

    async def main():
        opened = await asyncio.create_task(call(provider, True))  # opened in one task, and read in another
        return await asyncio.gather(read(opened), return_exceptions=True)

    (outcome,) = asyncio.run(main())
    assert isinstance(outcome, asyncio.CancelledError) == (leave == "cancel")
    del outcome
    gc.collect()
    (span,) = spans.all()
    assert span.attributes["spanloom.status"] == "cancelled"
    assert output(span)[0]["content"].startswith("one two")


def test_a_stream_that_is_never_read(spans, provider):
    provider.queue(chat_stream())
    ask(provider, stream=True)
    gc.collect()
    assert [span.attributes["spanloom.status"] for span in spans.all()] == ["cancelled"]


def test_cancelled_while_waiting(spans, provider):
    provider.queue(Reply(chat(), delay=30))

    async def main():
        call = asyncio.create_task(openai_client(provider, True).chat.completions.create(model=MODEL, messages=HI))
        while not provider.requests:
            await asyncio.sleep(0.005)
        call.cancel()
        await call

    with pytest.raises(asyncio.CancelledError):
        asyncio.run(main())
    (span,) = spans.all()
    assert (span.attributes["spanloom.status"], span.status_code) == ("cancelled", 0)


@each_stream
def test_a_connection_that_breaks_midway(spans, provider, api):
    script, call = STREAMS[api]
    provider.queue(replace(script(WORDS), cut_after=6))
    with pytest.raises(Exception, match=r"onnection"):
        list(call(provider, False))
    (span,) = spans.all()
    assert span.attributes["error.type"] in ("RemoteProtocolError", "APIConnectionError")
    assert span.status_code == 2
    assert span.attributes["spanloom.failure.mode"] == "provider"
    assert "gen_ai.input.messages" in span.attributes
    assert output(span)[0]["content"].startswith("one two")


@each_stream
def test_an_error_event_midway(spans, provider, api):
    script, call = STREAMS[api]
    reply = script(WORDS)
    failure = {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}
    provider.queue(replace(reply, body=reply.body[:6] + sse([failure]).body))
    with pytest.raises((openai.APIError, anthropic.APIError)):
        list(call(provider, False))
    (span,) = spans.all()
    assert (span.attributes["spanloom.error.code"], span.status_message) == ("overloaded_error", "Overloaded")
    assert output(span)[0]["content"].startswith("one two")


@each_stream
def test_a_stream_that_just_stops(spans, provider, api):
    script, call = STREAMS[api]
    reply = script(WORDS)
    provider.queue(replace(reply, body=reply.body[:6]))
    list(call(provider, False))
    assert spans.all()[0].attributes["error.type"] == "incomplete_stream"


def test_a_server_error_after_retries(spans, configure, provider):
    configure(snapshot_rate=0)
    provider.default = error(503, "You said: my secret plan", type="server_error", code="overloaded")
    with pytest.raises(openai.InternalServerError):
        openai_client(provider, max_retries=2).chat.completions.create(model=MODEL, messages=HI)
    (span,) = spans.all()
    got = span.attributes
    assert (got["error.type"], got["spanloom.error.code"]) == ("InternalServerError", "overloaded")
    assert (got["http.response.status_code"], got["spanloom.retries"]) == (503, 2)
    assert "_base_client.py" in span.events[0].attributes["exception.stacktrace"]
    assert "secret plan" not in repr(span)


def test_a_code_that_repeats_the_http_status_gives_way_to_a_name(spans, provider):
    provider.queue(error(400, type="exceed_context_size_error", code=400))
    with pytest.raises(openai.BadRequestError):
        ask(provider)
    assert spans.all()[0].attributes["spanloom.error.code"] == "exceed_context_size_error"


def test_retries_that_succeed(spans, provider):
    provider.queue(error(529), message())
    asyncio.run(
        anthropic_client(provider, True, max_retries=2).messages.create(model=CLAUDE, messages=HI, max_tokens=5)
    )
    (span,) = spans.all()
    assert (span.attributes["spanloom.status"], span.attributes["spanloom.retries"]) == ("success", 1)


@pytest.mark.parametrize(
    ("why", "reason", "status"),
    [("max_output_tokens", "length", "success"), ("content_filter", "content_filter", "blocked")],
)
@pytest.mark.parametrize("script", [response, response_stream])
def test_an_incomplete_response(spans, provider, script, why, reason, status):
    provider.queue(script("Half", incomplete=why))
    list(openai_client(provider).responses.create(model=MODEL, input="Hi", stream=script is response_stream))
    (span,) = spans.of_type("llm_call")
    assert span.attributes["gen_ai.response.status"] == "incomplete"
    assert (span.attributes["gen_ai.response.finish_reasons"], span.attributes["spanloom.status"]) == (
        (reason,),
        status,
    )


def test_a_refusal_is_blocked(spans, provider):
    provider.queue(message("No.", stop_reason="refusal"))
    anthropic_client(provider).messages.create(model=CLAUDE, messages=HI, max_tokens=5)
    assert spans.of_type("llm_call")[0].attributes["spanloom.status"] == "blocked"
    assert spans.of_type("security_event")[0].attributes["spanloom.security.kind"] == "refusal"


def test_a_reply_that_parse_rejects_was_still_billed(spans, provider):
    class Place(BaseModel):
        city: str

    provider.queue(chat('{"ci', finish_reason="length"))
    client = openai_client(provider)
    with pytest.raises(openai.LengthFinishReasonError):
        api = client.chat.completions if hasattr(client.chat.completions, "parse") else client.beta.chat.completions
        api.parse(model=MODEL, messages=HI, response_format=Place)
    (span,) = spans.all()
    assert (span.attributes["spanloom.failure.mode"], span.attributes["gen_ai.usage.input_tokens"]) == ("format", 12)


def test_a_schema_keeps_only_its_shape_without_content(spans, configure, provider):
    configure(snapshot_rate=0)
    provider.queue(chat("{}"))
    schema = {
        "type": "object",
        "properties": {"who": {"type": "string", "enum": ["Private"], "description": "Private"}},
    }
    ask(provider, response_format={"type": "json_schema", "json_schema": {"name": "pick", "schema": schema}})
    recorded = json.loads(spans.all()[0].attributes["spanloom.request.output_schema"])
    assert recorded == {"type": "object", "properties": {"who": {"type": "string"}}}


def test_nulls_in_streamed_tool_calls(spans, provider):
    def call(**piece):
        return delta({"tool_calls": [{"index": None, **piece}]})

    events = [
        call(id="a", function={"name": "first", "arguments": None}),
        call(function={"arguments": '{"x": 1}'}),
        call(id="b", function={"name": "second", "arguments": "{}"}),
        delta({"reasoning_content": "Hmm", "content": None}, finish_reason="tool_calls"),
        {**delta({}, finish_reason=None), "service_tier": None, "usage": {"prompt_tokens": 1, "completion_tokens": 2}},
    ]
    provider.queue(sse(events))
    assert len(list(ask(provider, stream=True))) == 5
    (span,) = spans.of_type("llm_call")
    assert span.attributes["gen_ai.response.finish_reasons"] == ("tool_calls",)
    assert None not in span.attributes.values()
    assert output(span) == [
        {"type": "reasoning", "content": "Hmm"},
        {"type": "tool_call", "id": "a", "name": "first", "arguments": {"x": 1}},
        {"type": "tool_call", "id": "b", "name": "second", "arguments": {}},
    ]


def test_unknown_usage_is_absent_and_marked(spans, provider):
    provider.queue(chat_stream(usage=None))
    list(ask(provider, stream=True))
    got = spans.all()[0].attributes
    assert got["spanloom.usage.missing"] is True
    assert not [name for name in got if name.startswith(("gen_ai.usage", "spanloom.cost"))]
    assert "stream_options" not in provider.requests[0].json


def test_the_first_token_is_not_the_first_chunk(spans, provider):
    provider.queue(replace(chat_stream("a"), chunk_delay=0.02))
    stream = ask(provider, stream=True)
    assert next(stream).choices[0].delta.content == ""
    list(stream)
    got = spans.all()[0].attributes
    assert got["spanloom.response.time_to_first_token"] >= 0.04
    assert got["spanloom.response.time_to_first_token"] >= got["gen_ai.response.time_to_first_chunk"] >= 0.02


def test_a_streaming_response_is_not_read_for_the_application(provider):
    provider.queue(chat())
    with openai_client(provider).chat.completions.with_streaming_response.create(model=MODEL, messages=HI) as reply:
        assert not reply.http_response.is_stream_consumed


def test_the_request_is_the_same_as_without_tracing(provider, monkeypatch):
    def both():
        provider.queue(chat(), message())
        ask(provider, (each for each in HI))
        anthropic_client(provider, **quiet).messages.create(model=CLAUDE, messages=iter(HI), max_tokens=5)
        return [(request.body, dict(request.headers)) for request in provider.requests[-2:]]

    quiet = {}
    traced = both()
    monkeypatch.setattr(runtime, "recorder", None)
    quiet = {"open_telemetry": False} if hasattr(anthropic.Anthropic, "open_telemetry") else {}
    assert traced == both()
    assert json.loads(traced[0][0])["messages"] == HI


def test_content_is_as_it_was_at_the_call(spans, provider):
    provider.queue(chat())
    messages = [{"role": "user", "content": "Before"}]
    ask(provider, messages)
    messages[0]["content"] = "After"
    assert "Before" in spans.all()[0].attributes["gen_ai.input.messages"]


def test_a_lone_surrogate_in_a_reply(spans, provider):
    provider.queue(chat("broken \ud83d here"))
    assert ask(provider).choices[0].message.content == "broken \ud83d here"
    assert output(spans.all()[0])[0]["content"] == "broken ? here"


def test_inline_media_is_its_type_and_size(spans, provider):
    provider.queue(chat())
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + "A" * 4_000_000}}
    ask(provider, [{"role": "user", "content": [image]}, {"role": "user", "content": "data:text/csv;base64,QUJD ok"}])
    assert [each["parts"] for each in json.loads(spans.all()[0].attributes["gen_ai.input.messages"])] == [
        [{"type": "blob", "modality": "image", "mime_type": "image/png", "content": "", "size": 3_000_000}],
        [{"type": "text", "content": "[text/csv, 3 bytes] ok"}],
    ]


@pytest.mark.parametrize("messages", ["text", None, [None, 3], [{"role": ["x"], "content": {"a": 1}}], [{}]])
def test_a_malformed_request_gets_the_provider_s_error(spans, provider, messages):
    with pytest.raises(openai.BadRequestError):
        ask(provider, messages, temperature="hot", tools=["x"])
    assert spans.of_type("llm_call")[0].attributes["http.response.status_code"] == 400


def test_a_fault_of_ours_does_not_reach_the_application(spans, provider, monkeypatch):
    monkeypatch.setattr(fields, "finished", lambda *_: 1 / 0)
    provider.queue(chat("Fine"), chat_stream("Fine"))
    assert ask(provider).choices[0].message.content == "Fine"
    assert len(list(ask(provider, stream=True))) == 4
    assert len(spans.all()) == len(guard.recent_faults) == 2
    guard.recent_faults.clear()


def test_patching_twice_and_the_caller_s_span(spans, provider):
    adapter.install()
    provider.queue(chat())
    with trace.get_tracer("web").start_as_current_span("GET /"):
        ask(provider)
    assert spans.tree() == f"GET /\n  chat {MODEL}"


@pytest.mark.parametrize("stream", [False, True])
def test_an_error_of_the_caller_s_that_quotes_the_reply(spans, configure, provider, stream):
    configure(snapshot_rate=0)
    provider.queue((chat_stream if stream else chat)("zebra"))
    with pytest.raises(ValueError, match="zebra"), trace.get_tracer("web").start_as_current_span("GET /"):
        reply = ask(provider, stream=stream)
        int([next(reply), next(reply)][1].choices[0].delta.content if stream else reply.choices[0].message.content)
    assert spans.named("GET /")[0].events[0].attributes["exception.type"] == "ValueError"
    assert "zebra" not in repr(spans.all())
    if stream:
        reply.close()


def test_the_application_s_random_numbers_are_its_own(spans, provider):
    provider.default = chat()
    numbers = []
    for _ in range(2):
        random.seed(1)
        driver.emit(driver.Operation(type="custom", name="x"))
        numbers.append(random.random())
    assert numbers == [random.Random(1).random()] * 2
    assert len({span.trace_id for span in spans.all()}) == 2
