"""Each backend's file: on the real program where there is one, and otherwise against the vendor's contract."""

import json
import subprocess
import sys
from base64 import b64encode
from collections import Counter
from datetime import datetime

import pytest
from collector.programs import ROOT, Collector, DatadogAgent, Jaeger, Workbench, get, until
from collector.reference import as_record
from collector.traffic import CHAT, SPANLOOM, send, span

from spanloom.backends.mappings import MAPPINGS, translate
from spanloom.semconv import attributes as A
from spanloom.semconv.types import SPAN_TYPES, TYPE_OF_OPERATION
from support.launch import launch

EXAMPLE = ROOT / "examples/support_agent.py"
LANGFUSE_AUTH = b64encode(b"pk-lf-1:sk-lf-2").decode()
KEYS = {"LANGFUSE_AUTH": LANGFUSE_AUTH, "LANGSMITH_API_KEY": "smith-key", "DD_API_KEY": "0123456789"}
ENDPOINTS = {
    "langfuse": "LANGFUSE_BASE_URL",
    "langsmith": "LANGSMITH_ENDPOINT",
    "datadog": "SPANLOOM_DATADOG_ENDPOINT",
    "tempo": "TEMPO_OTLP_ENDPOINT",
}
CONTRACTS = {
    "langfuse": (
        "/api/public/otel/v1/traces",
        {"authorization": f"Basic {LANGFUSE_AUTH}", "x-langfuse-ingestion-version": "4"},
        {"langfuse.observation.type": "generation"},
    ),
    "langsmith": (
        "/otel/v1/traces",
        {"x-api-key": "smith-key", "langsmith-project": "default"},
        {"langsmith.span.kind": "llm", "langsmith.metadata.thread_id": "s1", "gen_ai.usage.total_tokens": 120},
    ),
    "datadog": (
        "/v1/traces",
        {"dd-api-key": "0123456789", "dd-otlp-source": "llmobs"},
        {"gen_ai.operation.name": "chat", "gen_ai.conversation.id": "s1"},
    ),
    "tempo": ("/v1/traces", {"x-scope-orgid": "team-a"}, {"spanloom.span.type": "llm_call"}),
}


@pytest.fixture
def vendors(start, new_receiver):
    """One Collector that feeds every vendor, and a receiver in the place of each."""
    receivers = {name: new_receiver() for name in ENDPOINTS}
    env = {ENDPOINTS[name]: receiver.url for name, receiver in receivers.items()}
    return start(
        Collector, *(f"backends/{name}.yaml" for name in receivers), TEMPO_TENANT="team-a", **env, **KEYS
    ), receivers


@pytest.mark.parametrize("snapshot_rate", [0, 1])
def test_the_example_agent_shows_in_jaeger_as_one_private_tree(start, tmp_path, snapshot_rate):
    jaeger = start(Jaeger)
    collector = start(Collector, "backends/jaeger.yaml", JAEGER_OTLP_ENDPOINT=jaeger.otlp_url)
    env = {"OTEL_EXPORTER_OTLP_ENDPOINT": collector.url, "OTEL_SERVICE_NAME": "support"}
    question = "MARKER-private The kettle from order 1042 arrived damaged. Refund 4242 4242 4242 4242, ann@example.com"
    launch(tmp_path, EXAMPLE, question, env=env | {"SPANLOOM_SNAPSHOT_RATE": snapshot_rate})
    counts = ("otelcol_receiver_accepted_spans", "otelcol_exporter_sent_spans")
    until(lambda: len({collector.total(name, port="TELEMETRY") for name in counts}) == 1)

    [trace] = until(lambda: json.loads(get(f"{jaeger.api}/traces?service=support"))["data"])
    spans = {each["spanID"]: each for each in trace["spans"]}
    types = {key: next(t["value"] for t in each["tags"] if t["key"] == A.SPAN_TYPE) for key, each in spans.items()}
    parents = {
        key: next((ref["spanID"] for ref in each["references"] if ref["refType"] == "CHILD_OF"), None)
        for key, each in spans.items()
    }
    edges = Counter((parent and types[parent], types[key]) for key, parent in parents.items())
    assert edges.pop(("agent_step", "agent_step")) >= 4
    assert edges == {
        (None, "agent_step"): 1,
        ("agent_step", "llm_call"): 5,
        ("agent_step", "tool_call"): 4,
        ("tool_call", "tool_result"): 4,
        ("tool_call", "rag_query"): 1,
    }
    assert {"chat gpt-4o-mini", "execute_tool issue_refund"} <= {each["operationName"] for each in spans.values()}
    everything = json.dumps(trace)
    assert "ann@example.com" not in everything and "4242 4242" not in everything
    assert ("MARKER-private" in everything) == ("[REDACTED:card]" in everything) == bool(snapshot_rate)


def test_datadogs_test_agent_takes_the_trace(start):
    agent = start(DatadogAgent)
    collector = start(Collector, "backends/datadog.yaml", SPANLOOM_DATADOG_ENDPOINT=agent.url, DD_API_KEY="key")
    send(collector, [span("chat gpt-4o-mini", CHAT | {A.INPUT_MESSAGES: "MARKER"})])
    stored = json.dumps(until(lambda: json.loads(get(f"{agent.url}/test/session/traces"))))
    assert "chat gpt-4o-mini" in stored and "_dd.ml_obs.metadata" in stored and "MARKER" not in stored


def test_each_vendor_gets_its_path_its_attributes_and_only_its_own_key(vendors):
    collector, receivers = vendors
    send(collector, [span("chat", CHAT | {A.SESSION_ID: "s1"})])
    for name, (path, headers, attributes) in CONTRACTS.items():
        [arrived], [request] = receivers[name].wait_for(1), receivers[name].requests
        assert request.path == path
        expected = headers | {"content-type": "application/x-protobuf", "content-encoding": "gzip"}
        assert request.headers.items() >= expected.items()
        assert arrived.attributes.items() >= attributes.items()
        assert sum(key in str(request.headers) for key in KEYS.values()) == (name != "tempo")


def comparable(mapping, attributes):
    """Each side has its own way to write JSON, and rounds time its own way."""
    result = {name: json.loads(value) if name in mapping.objects else value for name, value in attributes.items()}
    if mapping.first_token_key in result:
        result[mapping.first_token_key] = datetime.fromisoformat(result[mapping.first_token_key]).timestamp()
    return result


def test_the_gateway_translates_for_a_vendor_as_the_sdk_does(vendors):
    collector, receivers = vendors
    everything = dict.fromkeys(A.REGISTRY.keys() - {A.DUPLICATE}, 3) | {A.COST: 0.25, A.TIME_TO_FIRST_TOKEN: 0.125}
    sent = [
        *(span("typed", {A.SPAN_TYPE: kind, A.OUTPUT: "o", A.DOCUMENTS: "[]"}) for kind in SPAN_TYPES),
        *(
            span("op", {A.SPAN_TYPE: kind, A.OPERATION: name, A.INPUT_TOKENS: 5})
            for name, kind in TYPE_OF_OPERATION.items()
        ),
        span("full", everything | {A.SPAN_TYPE: "llm_call"}),
        span("own kind", {A.SPAN_TYPE: "llm_call", **{each.kind_key: "theirs" for each in MAPPINGS.values()}}),
        span("copy", {A.SPAN_TYPE: "llm_call", A.DUPLICATE: True, "openinference.span.kind": "LLM"}),
        span("flat", {"gen_ai.prompt.0.content": "q", "gen_ai.completion.0.content": "a", "gen_ai.prompt.name": "n"}),
        span("whole", {"gen_ai.prompt": "q", A.OUTPUT_MESSAGES: "[]", "gen_ai.usage.details.x": 1}),
        span("bare"),
    ]
    sent[-1].status.code = 1
    send(collector, sent, resource=SPANLOOM)
    for name in MAPPINGS.keys() & receivers.keys():
        mapping = MAPPINGS[name]
        for each, arrived in zip(sent, receivers[name].wait_for(len(sent)), strict=True):
            record = translate(mapping, as_record(each))
            ours, reference = comparable(mapping, arrived.attributes), comparable(mapping, record.attributes)
            assert ours.pop(mapping.first_token_key, 0) == pytest.approx(
                reference.pop(mapping.first_token_key, 0), abs=1e-3
            )
            assert (ours, arrived.status_code) == (reference, record.status_code)


def test_requests_are_cut_to_size_in_bytes(pipe):
    collector, backend = pipe()
    send(collector, [span("chat", {A.INPUT_MESSAGES: "x" * 100_000}) for _ in range(150)], resource=SPANLOOM)
    assert len(backend.wait_for(150)) == 150
    assert max(len(request.body) for request in backend.requests) <= 4_000_000


@pytest.mark.parametrize("locked", [False, True])
def test_the_workbench_branch_feeds_spanloom_serve(start, tmp_path, locked):
    def spanloom(*arguments):
        command = [sys.executable, "-m", "spanloom.cli", *arguments, f"--db={tmp_path}/spanloom.db"]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()

    token = {"SPANLOOM_WORKBENCH_TOKEN": spanloom("token", "create", "--role=ingest")} if locked else {}
    workbench = start(Workbench, tmp_path / "spanloom.db")
    collector = start(Collector, "backends/workbench.yaml", SPANLOOM_WORKBENCH_ENDPOINT=workbench.url, **token)
    root = span("invoke_agent", {A.OPERATION: "invoke_agent"})
    send(collector, [span("chat", CHAT, parent=root), root])
    assert [each["trace_id"] for each in until(lambda: json.loads(spanloom("traces", "--json")))] == [
        root.trace_id.hex()
    ]
