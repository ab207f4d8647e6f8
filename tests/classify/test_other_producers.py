"""Producers with names and shapes of their own, as the workbench receives them."""

import json

import pytest

from spanloom.processors.classify import Classify
from spanloom.processors.usage import settle_usage
from spanloom.semconv import attributes as A
from spanloom.semconv.record import ERROR, Scope, SpanRecord

ADK, CLAUDE_CODE = "gcp.vertex.agent", "com.anthropic.claude_code.tracing"
CALL = {"type": "tool_call", "id": "c1", "name": "track", "arguments": {"parcel": "B2"}}
CONVERSATION = [
    {"role": "user", "parts": [{"type": "text", "content": "Has it left?"}]},
    {"role": "assistant", "parts": [CALL]},
    {"role": "tool", "parts": [{"type": "tool_call_response", "id": "c1", "response": {"left": True}}]},
]
REPLY = [{"role": "assistant", "parts": [{"type": "text", "content": "Again."}, CALL], "finish_reason": "tool_call"}]


def read(scope, attributes, name="name", **fields):
    flat = {key: json.dumps(value) if isinstance(value, dict | list) else value for key, value in attributes.items()}
    record = SpanRecord(1, 2, 0, name, 0, 10, flat, {}, Scope(scope), **fields)
    Classify(keep_names=True)(record)
    settle_usage(record)
    return record


def values(record, *names):
    return tuple(map(record.attributes.get, names))


@pytest.mark.parametrize(
    ("arguments", "result"),
    [("args", {"result": {"left": True}}), ("input", {"output": {"type": "json", "value": {"left": True}}})],
)
def test_a_vercel_model_call(arguments, result):
    call = {"toolCallId": "c1", "toolName": "track"}
    record = read(
        "ai",
        {
            "ai.operationId": "ai.streamText.doStream",
            "ai.model.provider": "openai.chat",
            "ai.model.id": "gpt-4o-mini",
            "ai.usage.inputTokens": 200,
            "ai.usage.outputTokens": 20,
            "ai.prompt.messages": [
                {"role": "user", "content": "Has it left?"},
                {"role": "assistant", "content": [{"type": "tool-call", **call, arguments: {"parcel": "B2"}}]},
                {"role": "tool", "content": [{"type": "tool-result", **call, **result}]},
            ],
            "ai.response.text": "Again.",
            "ai.response.toolCalls": [{**call, arguments: '{"parcel": "B2"}'}],
        },
    )
    assert values(record, A.SPAN_TYPE, A.PROVIDER, A.INPUT_TOKENS, A.OUTPUT_TOKENS) == ("llm_call", "openai", 200, 20)
    assert record.attributes[A.COST] == pytest.approx(0.000042)
    assert record.content == {A.INPUT_MESSAGES: CONVERSATION, A.OUTPUT_MESSAGES: REPLY}


def test_a_vercel_run_is_a_task_whose_totals_are_not_counted():
    run = {"ai.operationId": "ai.generateText", "ai.telemetry.functionId": "orders", "ai.usage.promptTokens": 200}
    record = read("ai", run | {"ai.prompt": {"system": "Be brief.", "prompt": "Has it left?"}})
    assert values(record, A.TASK, A.AGENT_NAME, A.INPUT_TOKENS) == (True, "orders", None)
    assert record.content[A.INPUT_MESSAGES] == CONVERSATION[:1]


def test_a_vercel_tool():
    tool = {"ai.operationId": "ai.toolCall", "ai.toolCall.name": "track", "ai.toolCall.args": {"parcel": "B2"}}
    record = read("ai", tool, status_code=ERROR)
    assert values(record, A.SPAN_TYPE, A.TOOL_NAME, A.STATUS) == ("tool_call", "track", "failed")
    assert record.content == {A.TOOL_ARGUMENTS: '{"parcel": "B2"}'}


def test_adk_messages():
    call = {"function_call": {"id": "c1", "name": "track", "args": {"parcel": "B2"}}}
    contents = [
        {"role": "user", "parts": [{"text": "Has it left?"}]},
        {"role": "model", "parts": [call]},
        {"role": "user", "parts": [{"function_response": {"id": "c1", "response": {"left": True}}}]},
    ]
    record = read(
        ADK,
        {
            "gen_ai.system": ADK,
            A.REQUEST_MODEL: "gemini-2.5-flash",
            f"{ADK}.llm_request": {"contents": contents, "config": {"system_instruction": "Be brief."}},
            f"{ADK}.llm_response": {"content": {"role": "model", "parts": [{"text": "Again."}, call]}},
        },
    )
    system = [{"type": "text", "content": "Be brief."}]
    assert record.content == {A.SYSTEM_INSTRUCTIONS: system, A.INPUT_MESSAGES: CONVERSATION, A.OUTPUT_MESSAGES: REPLY}


@pytest.mark.parametrize("name", ["ai.prompt", "ai.prompt.messages", f"{ADK}.llm_request"])
def test_a_conversation_that_was_cut_is_kept_as_it_is(name):
    assert read("ai", {A.OPERATION: "chat", name: '{"contents": [{"ro'}).content == {name: '{"contents": [{"ro'}


def test_adk_s_summary_of_parallel_tools_is_no_tool():
    assert values(read(ADK, {A.OPERATION: "execute_tool", A.TOOL_NAME: "(merged tools)"}), A.SPAN_TYPE) == ("custom",)


@pytest.mark.parametrize("both", [{}, {A.OPERATION: "chat", A.INPUT_TOKENS: 1112}])
def test_claude_code_s_counts(both):
    bare = {"input_tokens": 12, "output_tokens": 5, "cache_read_tokens": 1000, "cache_creation_tokens": 100}
    record = read(CLAUDE_CODE, {"model": "claude-sonnet-4-5", **bare, **both}, "claude_code.llm_request")
    assert values(record, A.SPAN_TYPE, A.INPUT_TOKENS, A.OUTPUT_TOKENS) == ("llm_call", 1112, 5)
    assert record.attributes[A.COST] == pytest.approx((12 * 3 + 1000 * 0.3 + 100 * 3.75 + 5 * 15) / 1e6)
    assert A.INPUT_TOKENS not in read("shop", {A.OPERATION: "chat", **bare}, "claude_code.llm_request").attributes
