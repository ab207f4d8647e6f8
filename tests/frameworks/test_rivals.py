"""OpenInference, OpenLLMetry and OpenTelemetry's GenAI packages, as released, beside Spanloom and through its gate."""

import json
from collections import Counter
from pathlib import Path

import pytest

from spanloom.semconv import attributes as A
from support.launch import launch
from support.provider import (
    USAGE,
    Provider,
    ToolCall,
    chat,
    chat_stream,
    embeddings,
    error,
    message,
    message_stream,
    response,
)
from support.receiver import Receiver

pytestmark = pytest.mark.end_to_end

APP = Path(__file__).with_name("rival_app.py")
VENDORS = {
    "openinference.instrumentation": (
        "openinference-instrumentation==0.1.86",
        "openinference-semantic-conventions==0.1.48",
        "openinference-instrumentation-openai==0.1.81",
        "openinference-instrumentation-langchain==0.1.90",
        "openinference-instrumentation-anthropic==3.1.0",
        "openinference-instrumentation-openai-agents==2.6.0",
        "openinference-instrumentation-mcp==2.0.13",
    ),
    "opentelemetry.instrumentation": (
        "opentelemetry-semantic-conventions-ai==0.5.1",
        *(
            f"opentelemetry-instrumentation-{library}==0.62.4"
            for library in ("openai", "langchain", "anthropic", "openai-agents", "chromadb", "qdrant")
        ),
    ),
    "opentelemetry.instrumentation.genai": (
        "opentelemetry-util-genai==1.3b0",
        *(
            f"opentelemetry-instrumentation-genai-{library}==1.3b0"
            for library in ("openai", "langchain", "anthropic", "openai-agents")
        ),
    ),
}
OTHERS = {
    "openinference.instrumentation": ("anthropic", "openai_agents", "mcp"),
    "opentelemetry.instrumentation": ("anthropic", "openai_agents", "chromadb", "qdrant"),
    "opentelemetry.instrumentation.genai": ("anthropic", "openai_agents"),
}
ALONE = {"OTEL_PYTHON_DISABLED_INSTRUMENTATIONS": "spanloom_openai,spanloom_langchain,spanloom_langgraph"}


@pytest.fixture(params=VENDORS)
def run(request, packages, tmp_path):
    def run(**env):
        script = chat("zebra-1"), chat_stream("zebra-2"), response("zebra-3"), embeddings(), error(400, "zebra-4")
        turns = chat(tool_calls=[ToolCall("search", {"query": "zebra-query"})]), chat("zebra-answer")
        with Provider(*script, *turns) as provider, Receiver() as receiver:
            env = {**receiver.env, "PYTHONPATH": packages(*VENDORS[request.param]), **env}
            launch(tmp_path, APP, request.param, provider.url + "/v1", env=env)
        return receiver

    return run


def assert_counted_once(spans):
    types = Counter(span.attributes[A.SPAN_TYPE] for span in spans)
    assert (types["llm_call"], types["tool_call"], types["rag_query"]) == (7, 1, 1)
    assert sum(span.attributes.get(A.OUTPUT_TOKENS, 0) for span in spans) == 5 * USAGE.output
    assert sum(A.TASK in span.attributes for span in spans) == 1
    assert {span.parent_id for span in spans} <= {"", *(span.span_id for span in spans)}


def types_above(spans, wanted):
    """For each span whose name starts so, and that is no copy."""
    by_id, found = {span.span_id: span for span in spans}, []
    for span in sorted(spans, key=lambda span: span.start_ns):
        if span.name.startswith(wanted) and A.DUPLICATE not in span.attributes:
            found.append([])
            while span := by_id.get(span.parent_id):
                found[-1] += {span.attributes[A.SPAN_TYPE]} - {"custom"}
    return found


def test_beside_spanloom_everything_counts_once_and_nothing_leaks(run):
    receiver = run(DECLARED="true")
    assert_counted_once(receiver.spans)
    [above_retrieval], above_chats = (types_above(receiver.spans, name) for name in ("retrieval Policies", "chat"))
    assert above_retrieval[:2] == ["tool_call", "agent_step"]
    if not [span for span in receiver.spans if ".genai." in span.scope]:  # that one takes a node's work out of it
        assert [above_retrieval[1:], *above_chats[-2:]] == [["agent_step"] * 2] * 3  # a node, and the agent
    copies = [span.attributes for span in receiver.spans if A.DUPLICATE in span.attributes]
    counted_by = ("gen_ai.operation", "gen_ai.usage", "llm.token_count", "openinference.span.kind", "traceloop.span")
    assert copies and not [name for each in copies for name in each if name.startswith(counted_by)]
    assert b"zebra" not in receiver.raw


@pytest.mark.parametrize("vendor", VENDORS)
def test_the_launcher_skips_their_entry_points(vendor, packages, tmp_path):
    theirs = tuple(f"{vendor}.{library}" for library in ("openai", "langchain", *OTHERS[vendor]))
    source = f"import sys; print([name for name in sys.modules if name.startswith({theirs})])"
    done = launch(tmp_path, source, env={"PYTHONPATH": packages(*VENDORS[vendor])})
    assert (done.stdout, done.stderr) == ("[]\n", "")


@pytest.mark.parametrize("vendor", VENDORS)
def test_beside_our_other_adapters_too(vendor, packages, tmp_path):
    calls = ToolCall("transfer_to_refunds"), ToolCall("search", {"query": "zebra-query"})
    turns = *(response(tool_calls=[call]) for call in calls), response("zebra-answer")
    with Provider(message("zebra-1"), message_stream("zebra-2"), *turns) as provider, Receiver() as receiver:
        env = {**receiver.env, "PYTHONPATH": packages(*VENDORS[vendor])}
        modules = [f"{vendor}.{library}" for library in OTHERS[vendor]]
        launch(tmp_path, APP.with_name("rival_others_app.py"), provider.url, *modules, env=env)
    types = Counter(span.attributes[A.SPAN_TYPE] for span in receiver.spans)
    assert [types[kind] for kind in ("llm_call", "tool_call", "rag_query", "stage_transition")] == [5, 2, 2, 1]
    assert types_above(receiver.spans, "in the tool") == [["tool_call", "agent_step", "agent_step"]]
    assert types_above(receiver.spans, "chat gpt") == [["agent_step"] * 2] * 3  # an agent, and the workflow
    assert sum(A.TASK in span.attributes for span in receiver.spans) == 1
    assert b"zebra" not in receiver.raw


def test_in_place_of_our_adapters_their_spans_come_out_under_our_names(run):
    spans = run(**ALONE, OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT="SPAN_ONLY").spans
    assert_counted_once(spans)
    assert not [span.name for span in spans if span.scope == "spanloom"]
    first = next(span.attributes for span in spans if span.attributes[A.SPAN_TYPE] == "llm_call")
    assert json.loads(first[A.INPUT_MESSAGES])[-1]["parts"] == [{"type": "text", "content": "zebra-user"}]
    assert json.loads(first[A.OUTPUT_MESSAGES])[0]["parts"] == [{"type": "text", "content": "zebra-1"}]
    assert repr(first).count("zebra-user") == 1
    assert (first[A.PROVIDER], first[A.REQUEST_MODEL]) == ("openai", "gpt-4o-mini") and first[A.COST] > 0
    by_type = {span.attributes[A.SPAN_TYPE]: span.attributes for span in spans}
    arguments = by_type["tool_call"][A.TOOL_ARGUMENTS]
    assert "zebra-query" in arguments and "zebra-metadata" not in arguments and A.FINGERPRINT in by_type["tool_call"]
    assert by_type["rag_query"][A.QUERY] == "zebra-query"
    assert [row["rank"] for row in json.loads(by_type["rag_query"][A.DOCUMENTS])] == [1]
