"""Nothing inside OpenTelemetry's `suppress_instrumentation()` is traced."""

import asyncio

import pytest
from langchain_core.runnables import RunnableLambda
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI
from langgraph.graph import START, StateGraph
from opentelemetry.instrumentation.utils import suppress_instrumentation

import spanloom
from support.clients import HI, MODEL, openai_client
from support.provider import chat, chat_stream


@tool
def look_up(order: str) -> str:
    """Find an order."""
    return order


def through_langchain(provider):
    return ChatOpenAI(model=MODEL, base_url=provider.url + "/v1", api_key="test")


WORK = {
    "openai": lambda p: openai_client(p).chat.completions.create(model=MODEL, messages=HI),
    "async": lambda p: asyncio.run(openai_client(p, True).chat.completions.create(model=MODEL, messages=HI)),
    "stream": lambda p: list(openai_client(p).chat.completions.create(model=MODEL, messages=HI, stream=True)),
    "chat model": lambda p: through_langchain(p).invoke("Hi"),
    "chat model's stream": lambda p: list(through_langchain(p).stream("Hi")),
    "chain": lambda p: (RunnableLambda(str) | through_langchain(p)).batch(["Hi", "Ho"]),
    "tool": lambda _: look_up.invoke("A-1"),
    "graph": lambda _: StateGraph(dict).add_node("a", lambda state: state).add_edge(START, "a").compile().invoke({}),
    "decorator": lambda _: spanloom.agent("support")(lambda: None)(),
    "span": lambda _: spanloom.get_tracer().start_span("by hand").end(),
    "moment": lambda _: spanloom.evaluation("helpful", 1),
}


@pytest.mark.parametrize("kind", WORK)
def test_suppressed_work_leaves_no_span(spans, provider, kind):
    provider.default = chat_stream() if "stream" in kind else chat()
    with suppress_instrumentation():
        WORK[kind](provider)
    assert not spans.all()
    WORK[kind](provider)
    assert spans.all()
