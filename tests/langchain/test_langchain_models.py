import asyncio
import gc
import logging

import pytest
from langchain_core.caches import InMemoryCache
from langchain_core.embeddings import DeterministicFakeEmbedding
from langchain_core.language_models import BaseChatModel, FakeListChatModel, FakeListLLM, FakeMessagesListChatModel
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI, OpenAIEmbeddings
from opentelemetry import context, trace

from spanloom.semconv import attributes as A
from support import provider
from support.runnables import (
    STYLES,
    ChatScripted,
    asks,
    every_style,
    gathered,
    loaded,
    outline,
    statuses,
    sync_and_async,
)

tracer = trace.get_tracer("application")


@tool
def weather(city: str) -> str:
    """The weather in a city."""
    return "Sunny"


@every_style
def test_a_model_of_any_provider_gives_one_full_span(spans, configure, run):
    configure(snapshot_rate=1)
    model = ChatScripted(replies=["Да, 可以"]).bind(max_tokens=50, stop=["END"])
    run(model, [SystemMessage("Be brief."), HumanMessage("Можно?")], {"metadata": {"session_id": "s1"}})
    (span,) = spans.all()
    assert span.name == "chat scripted-1"
    expected = {
        A.SPAN_TYPE: "llm_call",
        A.PROVIDER: "scripted",
        A.REQUEST_MODEL: "scripted-1",
        A.RESPONSE_MODEL: "scripted-1-0613",
        A.TEMPERATURE: 0.5,
        A.MAX_TOKENS: 50,
        A.STOP_SEQUENCES: ("END",),
        A.FINISH_REASONS: ("stop",),
        A.INPUT_TOKENS: 30,
        A.OUTPUT_TOKENS: 12,
        A.CACHE_READ_TOKENS: 8,
        A.CACHE_WRITE_TOKENS: 4,
        A.REASONING_TOKENS: 5,
        A.SESSION_ID: "s1",
        A.RESPONSE_ID: None,
    }
    assert {name: span.attributes.get(name) for name in expected} == expected
    assert loaded(span, A.INPUT_MESSAGES) == [
        {"role": "system", "parts": [{"type": "text", "content": "Be brief."}]},
        {"role": "user", "parts": [{"type": "text", "content": "Можно?"}]},
    ]
    assert loaded(span, A.OUTPUT_MESSAGES) == [
        {"role": "assistant", "parts": [{"type": "text", "content": "Да, 可以"}], "finish_reason": "stop"}
    ]
    assert "可以" in span.attributes[A.OUTPUT_MESSAGES]
    assert span.attributes[A.PROMPT_VERSION]
    assert "must-not-leave" not in repr(span)


@pytest.mark.parametrize("style", ["stream", "astream", "events"])
def test_the_first_token_is_not_the_empty_first_chunk(spans, style):
    STYLES[style](ChatScripted(), "Hi")
    found = spans.all()[0].attributes
    assert found[A.STREAM] is True
    assert 0 < found[A.TIME_TO_FIRST_CHUNK] < found[A.TIME_TO_FIRST_TOKEN]


@every_style
def test_the_models_own_code_runs_under_its_span(spans, run):
    def reply():
        with tracer.start_as_current_span("POST"):
            return "Hello"

    run(ChatScripted(replies=[reply]), "Hi")
    assert spans.tree() == outline("chat scripted-1", "  POST")


@every_style
def test_a_model_that_cannot_stream_is_counted_once(spans, run):
    run(ChatScripted(disable_streaming=True), "Hi")
    assert [span.attributes[A.INPUT_TOKENS] for span in spans.all()] == [30]


@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize("vendor", ["openai", "anthropic"])
def test_a_call_that_the_sdk_also_sees_is_counted_once(spans, vendor, style):
    streamed = style in ("stream", "astream", "events")
    if vendor == "openai":
        kind, build, options = ChatOpenAI, (provider.chat, provider.chat_stream), {"stream_usage": True}
    else:
        kind = pytest.importorskip("langchain_anthropic").ChatAnthropic
        build, options = (provider.message, provider.message_stream), {"max_tokens": 50}
    with provider.Provider(build[streamed]("Hello there", usage=provider.Usage(21, 7))) as server:
        model = kind(model="m-1", api_key="test", base_url=server.url, **options)
        STYLES[style](model, "Hi", {"metadata": {"user_id": "u1"}})
    (span,) = spans.all()
    names = (A.INPUT_TOKENS, A.OUTPUT_TOKENS, A.USER_ID, A.SERVER_ADDRESS, A.STATUS)
    assert [span.attributes.get(name) for name in names] == [21, 7, "u1", "127.0.0.1", "success"]


def test_a_failed_request_is_one_failed_span(spans):
    with provider.Provider(provider.error(400, "marker-text")) as server, pytest.raises(Exception, match="marker-text"):
        ChatOpenAI(model="m-1", api_key="test", base_url=server.url).invoke("Hi")
    (span,) = spans.all()
    assert (span.attributes[A.STATUS], span.attributes[A.HTTP_STATUS]) == ("failed", 400)
    assert "marker-text" not in repr(span)


@pytest.mark.parametrize("calls", [1, 2])
def test_a_model_that_wraps_others_adds_no_count(spans, calls):
    class Router(BaseChatModel):
        _llm_type = "router"

        def _generate(self, messages, stop=None, **options):
            replies = [ChatScripted().invoke(messages) for _ in range(calls)]
            return ChatResult(generations=[ChatGeneration(message=replies[0])])

    with tracer.start_as_current_span("request"):
        Router().invoke("Hi")
    assert spans.tree() == outline("request", *["  chat scripted-1"] * calls)
    assert [span.attributes[A.INPUT_TOKENS] for span in spans.of_type("llm_call")] == [30] * calls


@sync_and_async
def test_a_cache_hit_is_not_billed(spans, run):
    model = ChatScripted(model="gpt-4o-mini", cache=InMemoryCache())
    run(model, "Hi")
    run(model, "Hi")
    first, second = (span.attributes for span in spans.all())
    assert (first[A.INPUT_TOKENS], first.get(A.RESPONSE_CACHED)) == (30, None)
    assert (second[A.INPUT_TOKENS], second[A.OUTPUT_TOKENS], second[A.COST], second[A.RESPONSE_CACHED]) == (
        0,
        0,
        0,
        True,
    )
    assert A.USAGE_MISSING not in second


@pytest.mark.parametrize(("reason", "status"), [("SAFETY", "blocked"), ("MALFORMED_FUNCTION_CALL", "failed")])
def test_a_finish_reason_decides_the_status(spans, reason, status):
    reply = AIMessage("", response_metadata={"finish_reason": reason})
    FakeMessagesListChatModel(responses=[reply]).invoke("Hi")
    assert spans.of_type("llm_call")[0].attributes[A.STATUS] == status


def test_unknown_usage_is_absent_and_marked(spans):
    FakeListChatModel(responses=["Hello"]).invoke("Hi")
    found = spans.all()[0].attributes
    assert A.INPUT_TOKENS not in found
    assert found[A.USAGE_MISSING] is True


@pytest.mark.parametrize("leave", ["close", "drop"])
def test_a_stream_that_is_left_keeps_what_arrived(spans, configure, leave):
    configure(snapshot_rate=1)
    stream = ChatScripted(replies=["One two three"]).stream("Hi")
    assert [next(stream).content for _ in range(2)] == ["", "One"]
    assert not context.get_current()
    if leave == "close":
        stream.close()
    del stream
    (span,) = spans.all()
    assert span.attributes[A.STATUS] == "cancelled"
    assert loaded(span, A.OUTPUT_MESSAGES)[0]["parts"] == [{"type": "text", "content": "One"}]


@pytest.mark.parametrize("leave", ["another task", "collector", "loop shutdown"])
def test_an_async_stream_may_end_anywhere(spans, caplog, leave):
    kept = []

    async def main():
        stream = ChatScripted().astream("Hi")
        await asyncio.create_task(anext(stream))
        await anext(stream)
        assert not context.get_current()
        if leave == "another task":
            await asyncio.create_task(stream.aclose())
        elif leave == "loop shutdown":
            kept.append(stream)
        del stream
        gc.collect()
        await asyncio.sleep(0.05)

    asyncio.run(main())
    assert statuses(spans) == {"chat scripted-1": "cancelled"}
    assert not [record for record in caplog.records if record.levelno >= logging.WARNING]


@pytest.mark.parametrize("style", ["stream", "astream"])
def test_a_stream_that_fails_midway_keeps_its_input_and_output(spans, configure, style):
    configure(snapshot_rate=1)
    with pytest.raises(ConnectionResetError):
        STYLES[style](ChatScripted(replies=["One two <reset>"]), "Hi")
    (span,) = spans.all()
    assert (span.attributes[A.STATUS], span.attributes[A.ERROR_TYPE]) == ("failed", "ConnectionResetError")
    assert loaded(span, A.INPUT_MESSAGES)[0]["parts"][0]["content"] == "Hi"
    assert loaded(span, A.OUTPUT_MESSAGES)[0]["parts"][0]["content"] == "One two"


@pytest.mark.skipif(not hasattr(BaseChatModel, "_iter_v2_events"), reason="this version has no v3 event streams")
@pytest.mark.filterwarnings("ignore:.*beta")
@pytest.mark.parametrize("asynchronous", [False, True])
def test_a_v3_event_stream_is_one_span(spans, asynchronous):
    async def main():
        return await (await ChatScripted().astream_events("Hi", version="v3"))

    message = asyncio.run(main()) if asynchronous else ChatScripted().stream_events("Hi", version="v3").output
    assert message.text == "It is done."
    (span,) = spans.all()
    assert (span.attributes[A.STATUS], span.attributes[A.OUTPUT_TOKENS]) == ("success", 12)


@pytest.mark.parametrize(
    "block",
    [
        {"type": "image_url", "image_url": {"url": "data:image/png;base64," + "QUJD" * 100}},
        {"type": "image", "base64": "QUJD" * 100, "mime_type": "image/png"},
        {"type": "image", "source_type": "base64", "data": "QUJD" * 100, "mime_type": "image/png"},
        {"type": "image", "source": {"type": "base64", "data": "QUJD" * 100, "media_type": "image/png"}},
    ],
)
def test_inline_media_becomes_its_type_and_size(spans, configure, block):
    configure(snapshot_rate=1)
    (ChatScripted() | (lambda reply: reply)).invoke([HumanMessage(["What is it?", block])])
    part = loaded(spans.of_type("llm_call")[0], A.INPUT_MESSAGES)[0]["parts"][1]
    assert (part["mime_type"], part["size"]) == ("image/png", 300)
    assert "QUJD" not in repr(spans.all())


def test_bad_input_raises_as_without_tracing(spans):
    with pytest.raises(ValueError, match="Invalid input type"):
        list(ChatScripted().stream(7))
    assert spans.all() == []


@every_style
def test_a_completion_model(spans, configure, run):
    configure(snapshot_rate=1)
    run(FakeListLLM(responses=["Hello"]), "Hi")
    (span,) = spans.all()
    assert span.name == "text_completion FakeListLLM"
    assert loaded(span, A.INPUT_MESSAGES)[0]["parts"][0]["content"] == "Hi"
    assert loaded(span, A.OUTPUT_MESSAGES)[0]["parts"][0]["content"] == "Hello"


def test_embeddings_are_one_span_a_call(spans):
    model = DeterministicFakeEmbedding(size=6)
    model.embed_documents(["a", "b"])
    asyncio.run(model.aembed_query("a"))
    found = [(span.name, span.attributes[A.DIMENSIONS]) for span in spans.all()]
    assert found == [("embeddings DeterministicFakeEmbedding", 6)] * 2


def test_embeddings_that_the_sdk_also_sees_are_counted_once(spans):
    with provider.Provider(default=provider.embeddings(tokens=6)) as server:
        model = OpenAIEmbeddings(api_key="test", base_url=server.url, check_embedding_ctx_length=False, chunk_size=1)
        model.embed_query("a")
        model.embed_documents(["a", "b"])
    assert [span.attributes[A.INPUT_TOKENS] for span in spans.all()] == [6] * 3


async def ask(model, style, value):
    if style in ("invoke", "ainvoke"):
        return model.invoke(value) if style == "invoke" else await model.ainvoke(value)
    first, *rest = list(model.stream(value)) if style == "stream" else await gathered(model.astream(value))
    return sum(rest, first)


@pytest.mark.parametrize("style", ["invoke", "ainvoke", "stream", "astream"])
@pytest.mark.parametrize("form", ["model", "pipeline", "sdk"])
@pytest.mark.parametrize("through_langchain", [True, False])
def test_a_hand_written_loop_is_one_task(spans, style, form, through_langchain):
    async def loop(model):
        messages = [HumanMessage("Weather?")]
        while (reply := await ask(model, style, {"history": messages} if form == "pipeline" else messages)).tool_calls:
            call = reply.tool_calls[0]
            by_hand = {"role": "tool", "tool_call_id": call["id"], "content": "Sunny"}
            messages += [reply, weather.invoke(call) if through_langchain else by_hand]

    build = provider.chat_stream if "stream" in style else provider.chat
    with provider.Provider(build(tool_calls=[provider.ToolCall("weather", {"city": "Oslo"})]), build("Sun.")) as server:
        model = ChatScripted(replies=[asks("weather", city="Oslo"), "Sun."])
        if form == "sdk":
            model = ChatOpenAI(model="scripted-1", api_key="test", base_url=server.url)
        model = model.bind_tools([weather])
        if form == "pipeline":
            model = ChatPromptTemplate([("placeholder", "{history}")]) | model.with_retry()
        asyncio.run(loop(model))
    assert spans.tree() == outline(
        "invoke_agent",
        "  step 1: weather",
        "    chat scripted-1",
        "    execute_tool weather",
        "      tool_result weather",
        "  chat scripted-1",
        "  answer",
    )
    assert spans.of_type("tool_call")[0].attributes.get(A.INFERRED) is (None if through_langchain else True)


SCHEMA = {"type": "object", "properties": {"n": {"type": "integer", "description": "marker-text"}}}


@pytest.mark.parametrize(
    "options", [{"response_format": {"type": "json_schema", "json_schema": {"schema": SCHEMA}}}, {"format": SCHEMA}]
)
def test_the_shape_of_a_structured_output_is_recorded(spans, options):
    ChatScripted().invoke("Hi", **options)
    (span,) = spans.all()
    assert span.attributes[A.OUTPUT_TYPE] == "json"
    assert loaded(span, A.OUTPUT_SCHEMA) == {"type": "object", "properties": {"n": {"type": "integer"}}}
