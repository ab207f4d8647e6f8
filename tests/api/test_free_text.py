"""What a model or a document wrote is exported as metadata only if it is shaped like a label."""

import json

import pytest

import spanloom
from spanloom.semconv import attributes as A
from support.clients import HI, MODEL, function_tools, openai_client
from support.provider import ToolCall, chat

SENTENCES = ["zebra Ann Lee was diagnosed with diabetes", "zebra 李安五月被诊断出患有糖尿病需要长期服药", "zebra\nline"]


def call_tool(provider, name, offered, call_id="call_1"):
    provider.queue(chat(tool_calls=[ToolCall(name, {}, call_id)]), chat())
    create, tools = openai_client(provider).chat.completions.create, function_tools(offered)
    reply = create(model=MODEL, messages=HI, tools=tools).choices[0].message
    create(model=MODEL, messages=[*HI, reply, {"role": "tool", "tool_call_id": call_id, "content": "ok"}], tools=tools)


@pytest.mark.parametrize("name", [*SENTENCES, 'search(query="zebra")', "Ann_Lee_zebra", "zebra_4111111111111111"])
def test_a_made_up_tool_name_is_withheld(spans, provider, name):
    call_tool(provider, name, "search")
    assert spans.of_type("tool_call")[0].attributes[A.TOOL_NAME] == "unknown"
    assert "zebra" not in repr(spans.all())


@pytest.mark.parametrize(("name", "offered"), [("查询订单", "查询订单"), ("get_refund", "search"), ("getV2", "search")])
def test_a_tool_that_is_offered_or_named_like_a_function_keeps_its_name(spans, provider, name, offered):
    call_tool(provider, name, offered)
    assert spans.of_type("tool_call")[0].attributes[A.TOOL_NAME] == name


@pytest.mark.parametrize("text", SENTENCES)
def test_text_in_the_place_of_a_label_is_hashed(spans, provider, text):
    with spanloom.get_tracer().span("task", "agent_step"):
        call_tool(provider, "search", "search", call_id=text)
        spanloom.retriever("kb")(lambda query: [spanloom.Document(text, 1, text, "body")])("query")
        spanloom.memory_write("notes", text, "value", source=text, reason=text)
        spanloom.memory_read("notes", {text: "value"})
        spanloom.stage_transition("triage", text)
        spanloom.evaluation("tone", label=text)
        spanloom.intent(text)
        spanloom.task_outcome(text)
    assert len(spans.all()) == 11
    assert "zebra" not in repr(spans.all())


@pytest.mark.parametrize(
    "name", ["kb-1", "42", "docs/refunds.md#3", "https://example.com/a?page=2", "Annual report 2026.pdf", "退款政策.md"]
)
def test_ids_paths_and_file_names_stay_readable(spans, name):
    spanloom.retriever("kb")(lambda query: [spanloom.Document(name, None, name, "body")])("query")
    assert json.loads(spans.all()[0].attributes[A.DOCUMENTS]) == [{"id": name, "rank": 1, "source": name}]
