"""Libraries that emit GenAI spans by themselves: pydantic-ai, and the Anthropic SDK's tool runner."""

import asyncio
import json

import anthropic
import openai
import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from pydantic_ai import Agent, ApprovalRequired, DeferredToolRequests, InstrumentationSettings, ModelRetry
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.models.test import TestModel as CannedModel
from pydantic_ai.providers.openai import OpenAIProvider

import spanloom
from spanloom.semconv import attributes as A
from support.provider import USAGE, Provider, ToolCall, chat, chat_stream, message

SECRET = "zebra-marker"


def look_up(order: str) -> str:
    """Finds a zebra-marker."""
    return f"{order} has shipped"


def support_agent(provider=None, tools=(look_up,), **options):
    model = CannedModel(custom_output_text=SECRET)
    if provider is not None:
        client = openai.AsyncOpenAI(base_url=provider.url + "/v1", api_key="test")
        model = OpenAIChatModel("gpt-4o-mini", provider=OpenAIProvider(openai_client=client))
    private = {"instructions": SECRET, "description": SECRET, "metadata": {"note": SECRET}}
    return Agent(model, name="support", tools=tools, **private, **options)


def assert_one_task_with_two_calls_and_a_tool(spans):
    assert len(spans.of_type("llm_call")) == 2 and len(spans.of_type("tool_call")) == 1
    assert sum(span.attributes.get(A.INPUT_TOKENS, 0) for span in spans.all()) == 2 * USAGE.input
    assert sum(A.TASK in span.attributes for span in spans.all()) == 1
    assert len({span.trace_id for span in spans.all()}) == 1
    assert SECRET not in repr(spans.all())


@pytest.mark.parametrize("reply", [chat, chat_stream])
def test_pydantic_ai_over_a_traced_sdk_counts_once(spans, reply):
    async def main(agent):
        if reply is chat:
            return await agent.run(SECRET)
        async with agent.run_stream(SECRET) as result:
            return await result.get_output()

    script = reply(tool_calls=[ToolCall("look_up", {"order": SECRET})]), reply(SECRET)
    with Provider(*script) as provider, trace.get_tracer("app").start_as_current_span("POST /chat"):
        asyncio.run(main(support_agent(provider)))
    assert_one_task_with_two_calls_and_a_tool(spans)
    assert all(span.native for span in spans.of_type("llm_call"))
    assert spans.named("invoke_agent support")[0].attributes[A.TASK]


def test_pydantic_ai_keeps_the_calls_that_only_it_sees(spans, configure):
    configure(snapshot_rate=1)
    asyncio.run(support_agent().run("Mail jane.doe@gmail.com"))
    first, _ = spans.of_type("llm_call")
    assert first.attributes[A.INPUT_TOKENS] > 0
    assert "Mail" in first.attributes[A.INPUT_MESSAGES] and "jane.doe" not in repr(spans.all())
    (tool,) = spans.of_type("tool_call")
    assert json.loads(tool.attributes[A.TOOL_ARGUMENTS]) == {"order": "a"} and A.FINGERPRINT in tool.attributes


def test_pydantic_ai_s_own_spans_are_the_task_and_its_tool(spans):
    script = chat(tool_calls=[ToolCall("look_up", {"order": SECRET})]), chat(SECRET)
    with Provider(*script) as provider, spanloom.context(session_id="s-1"):
        support_agent(provider).run_sync(SECRET)
    (task,), (tool,) = spans.named("invoke_agent support"), spans.of_type("tool_call")
    assert {task.scope.name, tool.scope.name} == {"pydantic-ai"}
    assert (task.attributes[A.TASK_STEPS], task.attributes[A.SESSION_ID]) == (2, "s-1")
    assert {A.FINGERPRINT, A.TOOL_VERSION} <= tool.attributes.keys() and "borrowed" not in repr(spans.all())
    assert spans.of_type("tool_result")[0].parent_id == tool.span_id


def test_nothing_is_written_on_a_span_that_passes_no_gate(spans, configure):
    configure(snapshot_rate=1)
    ungated, exporter = TracerProvider(), InMemorySpanExporter()
    ungated.add_span_processor(SimpleSpanProcessor(exporter))
    agent = support_agent()
    agent.instrument = InstrumentationSettings(tracer_provider=ungated, include_content=False)
    agent.run_sync("Mail jane.doe@gmail.com")
    theirs = [span.to_json() for span in exporter.get_finished_spans()]
    assert theirs and not [each for each in theirs if "jane.doe" in each or "shipped" in each or "spanloom." in each]
    assert [span.name for span in spans.of_type("tool_call")] == ["execute_tool look_up"]


def test_a_delegate_is_no_second_task(spans):
    async def delegate() -> str:
        return (await support_agent(tools=()).run(SECRET)).output

    asyncio.run(support_agent(tools=[delegate]).run(SECRET))
    assert [A.TASK in span.attributes for span in spans.named("invoke_agent support")] == [True, False]


def test_pydantic_ai_retries_fail_and_approvals_wait(spans):
    outcomes = [ModelRetry(SECRET), ApprovalRequired({"why": SECRET})]

    def refund() -> str:
        raise outcomes.pop(0)

    asyncio.run(support_agent(tools=[refund], output_type=[str, DeferredToolRequests]).run(SECRET))
    assert [span.attributes[A.STATUS] for span in spans.of_type("tool_call")] == ["failed", "pending"]
    assert SECRET not in repr(spans.all())


def test_the_anthropic_tool_runner_is_one_task(spans):
    with Provider(message(tool_calls=[ToolCall("look_up", {"order": SECRET})]), message(SECRET)) as provider:
        client = anthropic.Anthropic(base_url=provider.url, api_key="test")
        client.beta.messages.tool_runner(
            model="claude-sonnet-4-5",
            max_tokens=100,
            tools=[anthropic.beta_tool(look_up)],
            messages=[{"role": "user", "content": SECRET}],
        ).until_done()
    assert_one_task_with_two_calls_and_a_tool(spans)
    assert [span.name for span in spans.of_type("tool_call")] == ["execute_tool look_up"]
