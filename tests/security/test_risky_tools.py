"""A risky tool's result must be absent from every span, whichever way it travels."""

import json
from typing import TypedDict
from uuid import uuid4

import pytest
from langchain.agents import create_agent
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, StateGraph
from opentelemetry import trace

import spanloom
from support.clients import HI, anthropic_client, openai_client
from support.provider import ToolCall, chat, message, response

POLICY = '[tools.payroll]\nrisk = "high"\n[tools.notify]\nside_effect = true\nkeep_result = true\n'


@pytest.fixture
def secret(spans, configure, tmp_path):
    """A result that no other test has seen. Afterwards, it must have left only as a summary."""
    (tmp_path / "policy.toml").write_text(POLICY)
    configure(policy=tmp_path / "policy.toml", snapshot_rate=1)
    yield f"SALARY of {uuid4().hex[:6]}"
    assert [
        (span.name, key) for span in spans.all() for key in span.attributes if "SALARY" in str(span.attributes[key])
    ] == []
    assert "spanloom.summary" in exported(spans)


def exported(spans):
    return str([span.attributes for span in spans.all()])


def test_a_chat_completions_loop(spans, secret, provider):
    calls = [ToolCall("payroll"), ToolCall("notify")]
    provider.queue(chat(tool_calls=calls), chat("Done"))
    create = openai_client(provider).chat.completions.create
    asked = create(model="m", messages=HI).choices[0].message
    results = [
        {"role": "tool", "tool_call_id": call.id, "content": text}
        for call, text in zip(calls, (secret, "sent to Ann"), strict=True)
    ]
    create(model="m", messages=[*HI, asked, *results])
    assert "sent to Ann" in spans.of_type("llm_call")[1].attributes["gen_ai.input.messages"]
    assert spans.named("execute_tool payroll")[0].attributes["spanloom.high_risk"] is True


def test_a_responses_loop_that_resends_no_history(secret, provider):
    provider.queue(response(tool_calls=[call := ToolCall("payroll")]), response("Done"))
    create = openai_client(provider).responses.create
    result = {"type": "function_call_output", "call_id": call.id, "output": secret}
    create(model="m", previous_response_id=create(model="m", input="Hi").id, input=[result])


def test_an_anthropic_loop(secret, provider):
    provider.queue(message(tool_calls=[call := ToolCall("payroll")]), message("Done"))
    create = anthropic_client(provider).messages.create
    asked = {"role": "assistant", "content": create(model="m", max_tokens=9, messages=HI).content}
    result = {"type": "tool_result", "tool_use_id": call.id, "content": [{"type": "text", "text": secret}]}
    create(model="m", max_tokens=9, messages=[*HI, asked, {"role": "user", "content": [result]}])


@pytest.mark.parametrize("return_direct", [False, True])
def test_a_langgraph_agent_over_two_turns(spans, secret, provider, return_direct):
    @tool(return_direct=return_direct)
    def payroll() -> dict:
        """Looks up pay."""
        return {"pay": secret}

    @tool(return_direct=return_direct)
    def weather() -> str:
        """Looks up the weather."""
        return "sunny all day"

    provider.queue(chat(tool_calls=[ToolCall("weather"), ToolCall("payroll")]), chat("Done"), chat("Bye"))
    model = ChatOpenAI(model="m", base_url=provider.url + "/v1", api_key="test")
    agent = create_agent(model, [payroll, weather], checkpointer=InMemorySaver())
    state = agent.invoke({"messages": HI}, {"configurable": {"thread_id": "1"}})
    agent.invoke({"messages": state["messages"] + HI}, {"configurable": {"thread_id": "2"}})
    assert "sunny all day" in [span for span in spans.all() if not span.parent_id][-1].attributes["spanloom.input"]


def test_a_result_under_a_state_s_own_key_or_passed_on_whole(spans, secret, provider):
    class State(TypedDict, total=False):
        question: str
        record: dict

    payroll = spanloom.tool("payroll")(lambda: {"pay": secret, "grade": 3})
    graph = StateGraph(State).add_node("look", lambda state: {"record": payroll()}).add_edge(START, "look").compile()
    state = graph.invoke({"question": "How much?"})
    graph.invoke(state)
    provider.queue(chat("Done"))
    pasted = [{"role": "user", "content": json.dumps(state["record"])}]
    openai_client(provider).chat.completions.create(model="m", messages=pasted)
    spanloom.tool("archive")(lambda record: None)(state["record"])
    assert "How much?" in exported(spans)


def test_a_history_from_another_process_whose_results_name_no_tool(secret):
    history = [{"role": "assistant", "tool_calls": [{"name": "payroll", "type": "tool_call"}]}]
    spanloom.agent("resume")(lambda state: None)({"messages": [*history, {"role": "tool", "content": secret}]})


def test_another_tracer_s_prompt(secret):
    messages = [
        {"role": "assistant", "parts": [{"type": "tool_call", "id": "other-1", "name": "payroll"}]},
        {"role": "tool", "parts": [{"type": "tool_call_response", "id": "other-1", "response": secret}]},
    ]
    attributes = {"gen_ai.operation.name": "chat", "gen_ai.input.messages": json.dumps(messages)}
    trace.get_tracer("other").start_span("chat", attributes=attributes).end()


def test_a_state_too_deep_to_search_costs_only_its_depths(spans, secret):
    spanloom.agent("deep")(lambda state: None)("[" * 900 + json.dumps({"role": "tool", "content": secret}) + "]" * 900)
    assert spans.named("invoke_agent deep")
