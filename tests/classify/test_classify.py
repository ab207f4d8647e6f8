import copy
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from spanloom.processors.classify import Classify, is_agent_span
from spanloom.processors.classify import tables as T
from spanloom.semconv import attributes as A
from spanloom.semconv.record import ERROR, OK, UNSET, Event, Link, Scope, SpanRecord

CHAT = {A.OPERATION: "chat", A.INPUT_TOKENS: 5}


def span(attributes, span_id=102, parent=0, scope="vendor", times=(0, 10), **fields):
    return SpanRecord(1, span_id, parent, "name", *times, dict(attributes), {}, Scope(scope), **fields)


def classified(*records):
    classify = Classify()
    for record in records:
        classify(record)
    return records[-1]


def exported(record):
    return repr((record.attributes, record.events, record.links))


def test_an_http_span_gains_a_type_and_a_status_and_loses_nothing():
    attributes = {"url.full": "https://shop.example/" + "x" * 300, A.CONVERSATION_ID: "s-1"}
    record = classified(span(attributes, status_code=ERROR))
    assert record.attributes == {**attributes, A.SPAN_TYPE: "custom", A.STATUS: "failed"}
    assert not is_agent_span(record)


def test_the_first_conventions():
    attributes = {
        "gen_ai.system": "az.ai.openai",
        A.REQUEST_MODEL: "gpt-4o",
        "gen_ai.usage.prompt_tokens": "12",
        "gen_ai.usage.completion_tokens": 3,
        "llm.usage.total_tokens": 15,
        "gen_ai.prompt.10.role": "tool",
        "gen_ai.prompt.10.content": "shipped",
        "gen_ai.prompt.10.tool_call_id": "c1",
        "gen_ai.prompt.2.role": "assistant",
        "gen_ai.prompt.2.tool_calls.0.id": "c1",
        "gen_ai.prompt.2.tool_calls.0.name": "look_up",
        "gen_ai.prompt.2.tool_calls.0.arguments": '{"order": 7}',
        "gen_ai.completion.0.content": "Cut",
        "gen_ai.completion.0.finish_reason": "length",
    }
    record = classified(span(attributes, status_code=OK))
    assert record.status_code == UNSET
    assert record.attributes == {
        A.SPAN_TYPE: "llm_call",
        A.STATUS: "success",
        A.OPERATION: "chat",
        A.PROVIDER: "azure.ai.openai",
        A.REQUEST_MODEL: "gpt-4o",
        A.INPUT_TOKENS: 12,
        A.OUTPUT_TOKENS: 3,
    }
    asked = {"type": "tool_call", "id": "c1", "name": "look_up", "arguments": {"order": 7}}
    assert record.content == {
        A.INPUT_MESSAGES: [
            {"role": "assistant", "parts": [asked]},
            {"role": "tool", "parts": [{"type": "tool_call_response", "id": "c1", "response": "shipped"}]},
        ],
        A.OUTPUT_MESSAGES: [
            {"role": "assistant", "parts": [{"type": "text", "content": "Cut"}], "finish_reason": "length"}
        ],
    }


def test_message_events_become_messages():
    events = (
        Event("gen_ai.user.message", 1, {"content": "zebra?"}),
        Event("gen_ai.choice", 2, {"message": '{"content": "zebra!"}', "finish_reason": "stop"}),
        Event("gen_ai.content.completion.chunk", 2, {"text": "zebra"}),
        Event("retry", 3, {"attempt": 2, "gen_ai.hint": "zebra"}),
    )
    record = classified(span(CHAT, events=events, links=(Link(1, 1, {"input.value": "zebra"}),)))
    assert record.events == (Event("retry", 3, {"attempt": 2}),) and "zebra" not in exported(record)
    assert record.content[A.INPUT_MESSAGES] == [{"role": "user", "parts": [{"type": "text", "content": "zebra?"}]}]
    assert record.content[A.OUTPUT_MESSAGES][0]["parts"] == [{"type": "text", "content": "zebra!"}]


def test_documents_leave_their_ids_scores_and_sources():
    attributes = {
        T.OPENINFERENCE_KIND: "RETRIEVER",
        "input.value": "zebra",
        "output.value": "zebra again",
        "retrieval.documents.0.document.id": 7,
        "retrieval.documents.0.document.score": 0.5,
        "retrieval.documents.0.document.content": "zebra text",
        "retrieval.documents.0.document.metadata": '{"source": "a.md", "by": "zebra"}',
    }
    record = classified(span(attributes))
    assert json.loads(record.attributes[A.DOCUMENTS]) == [{"id": "7", "rank": 1, "score": 0.5, "source": "a.md"}]
    assert record.content.keys() == {A.QUERY, A.DOCUMENT_TEXTS} and "zebra" not in exported(record)


def test_a_paragraph_is_no_documents_id_or_source():
    text = "Ann Lee was diagnosed in May"
    document = {"id": text, "metadata": json.dumps({"source": text})}
    fields = {f"retrieval.documents.0.document.{name}": value for name, value in document.items()}
    record = classified(span({T.OPENINFERENCE_KIND: "RETRIEVER", **fields}))
    assert json.loads(record.attributes[A.DOCUMENTS])[0].keys() == {"id", "rank", "source"}
    assert "Ann" not in exported(record)


def test_a_tool_has_one_fingerprint_whoever_reports_it(spans):
    from spanloom.instrumentation import tools

    theirs = classified(span({T.OPENINFERENCE_KIND: "TOOL", "tool.name": "add", "input.value": '{"b": 2, "a": 1}'}))
    tools.end_tool(ours := tools.start_tool("add", {"a": 1, "b": 2}))
    assert theirs.attributes[A.FINGERPRINT] == ours.op.fingerprint


def test_an_agents_totals_cannot_be_summed_with_its_calls():
    record = classified(span({A.OPERATION: "invoke_agent", A.INPUT_TOKENS: 9, "llm.cost.total": 1.0}))
    assert record.attributes["gen_ai.aggregated_usage.input_tokens"] == 9 and record.attributes[A.TASK]
    assert not record.attributes.keys() & {A.INPUT_TOKENS, A.COST, "llm.cost.total"}


@pytest.mark.parametrize(
    ("name", "value", "kept"),
    [
        ("gen_ai.something.new", "zebra", False),
        ("gen_ai.something.new", ("zebra",), False),
        ("gen_ai.something.id", "x-1", True),
        ("gen_ai.something.count", 3, True),
        ("traceloop.association.properties.customer_name", "zebra", False),
        ("shop.order", "A7", True),
        ("shop.note", "zebra " * 30, False),
        ("shop.state", '{"a": "zebra"}', False),
        ("shop.state", {"a": "zebra"}, False),
    ],
)
def test_unknown_text_on_an_agent_span_is_content(name, value, kept):
    record = classified(span({**CHAT, name: value}))
    assert (name in record.attributes, name in record.content) == (kept, not kept)


@pytest.mark.parametrize(
    ("raised", "status"),
    [("langgraph.errors.GraphInterrupt", "pending"), ("CancelledError", "cancelled"), ("KeyError", "failed")],
)
def test_control_flow_is_no_failure(raised, status):
    events = (Event(A.EXCEPTION_EVENT, 1, {A.EXCEPTION_TYPE: raised}),)
    record = classified(span({T.OPENINFERENCE_KIND: "CHAIN"}, status_code=ERROR, events=events))
    assert (record.attributes[A.STATUS], record.status_code == ERROR) == (status, status == "failed")


def tool(name, **more):
    return {A.OPERATION: "execute_tool", A.TOOL_NAME: name, **more}


REPLY = {**CHAT, A.RESPONSE_ID: "r1"}
PLUMBING = {T.MCP_METHOD: "tools/call"}


@pytest.mark.parametrize(
    ("earlier", "last", "is_copy"),
    [
        ([span(CHAT, 103, 102, "sdk")], span(CHAT), True),
        ([span(CHAT, 104, 103, "sdk"), span(CHAT, 103, 102, "router")], span(CHAT), True),
        ([span({A.OPERATION: "embeddings"}, 103, 102, "sdk")], span(CHAT), False),
        ([span(REPLY, 103, 0, "sdk")], span(REPLY), True),
        ([span(REPLY, 103, 0, "sdk")], span(REPLY, times=(20, 30)), False),
        ([span(REPLY, 103)], span(REPLY), False),
        ([span(tool("get"), 104, 103, "mcp"), span(PLUMBING, 103, 102, "mcp")], span(tool("weather_get")), True),
        ([span(tool("search"), 103, 102, "mcp")], span(tool("research")), False),
        ([], span(tool("get"), parent=255, trace_state="spanloom=00000000000000ff"), True),
        ([], span(tool("get"), parent=254, trace_state="spanloom=00000000000000ff"), False),
    ],
)
def test_two_foreign_layers_count_once(earlier, last, is_copy):
    classified(*earlier, last)
    assert (A.DUPLICATE in last.attributes, A.OPERATION in last.attributes) == (is_copy, not is_copy)
    assert not earlier or A.DUPLICATE not in earlier[0].attributes


def test_a_rivals_tree_is_a_copy_but_for_model_calls_that_only_it_sees():
    agent, model = (span(each, scope="openinference.instrumentation.openai_agents") for each in (tool("get"), CHAT))
    classify = Classify(traced={"openai_agents"})
    classify(agent), classify(model)
    assert A.DUPLICATE in agent.attributes and model.attributes[A.INPUT_TOKENS] == 5


def test_our_own_spans_over_otlp_only_have_their_content_set_apart():
    metadata = {A.SPAN_TYPE: "tool_result", A.STATUS: "blocked", A.METADATA_PREFIX + "note": "long " * 99}
    record = classified(span({**metadata, A.OUTPUT: "zebra"}, scope="spanloom"))
    assert (record.attributes, record.content) == (metadata, {A.OUTPUT: "zebra"})


NAMES = [*T.KINDS, *T.RENAMES, *T.CONTENT_RENAMES, *T.CONTENT_KEYS, *A.CONTENT, A.ERROR_TYPE, A.TOOL_NAME, A.STATUS]
NAMES += [f"{name}.0.{field}" for name in T.INDEXED for field in ("role", "message", "tool_calls", "document.score")]
SCALARS = st.sampled_from(["", "[1]", "{}", '{"model": 1}', "tool", "x", 0, -1, 1e400, True, None, b"x"])
KINDS = st.sampled_from([{name: value} for name, values in T.KINDS.items() for value in values])


@given(KINDS, st.dictionaries(st.sampled_from(sorted(NAMES)), SCALARS | st.lists(SCALARS, max_size=2), max_size=12))
def test_odd_values_are_borne_and_a_second_pass_changes_nothing(kind, attributes):
    once = classified(span({**attributes, **kind}))
    assert not once.attributes.keys() & A.CONTENT
    sent = copy.deepcopy(once)
    sent.attributes, sent.content = {**sent.attributes, **sent.content}, {}
    assert classified(sent) == once


def test_a_tool_message_is_reduced_to_its_result():
    message = {"type": "tool", "data": {"content": "Sunny", "type": "tool", "tool_call_id": "call_1", "id": "fresh"}}
    record = classified(span({"openinference.span.kind": "TOOL", "output.value": json.dumps(message)}))
    assert record.content == {A.TOOL_RESULT: "Sunny"}
