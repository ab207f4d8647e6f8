"""Each preset against a loopback receiver, held to the vendor's documented contract."""

import base64
import json
import time

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

from spanloom.backends import destination_of
from spanloom.backends.exporters import LangSmithExporter, TreeExporter
from spanloom.backends.mappings import MAPPINGS, translate
from spanloom.semconv import attributes as A
from spanloom.semconv.record import OK
from spanloom.semconv.types import SPAN_TYPES
from support.receiver import HANG

IDS = {A.SESSION_ID: "s1", A.CONVERSATION_ID: "s1", A.USER_ID: "u1"}
CHAT = IDS | {
    A.SPAN_TYPE: "llm_call",
    A.OPERATION: "chat",
    A.INPUT_TOKENS: 100,
    A.OUTPUT_TOKENS: 20,
    A.CACHE_READ_TOKENS: 40,
    A.CACHE_WRITE_TOKENS: 10,
    A.REASONING_TOKENS: 5,
    A.COST: 0.25,
    A.TIME_TO_FIRST_TOKEN: 0.25,
    A.INPUT_MESSAGES: "[1]",
    A.OUTPUT_MESSAGES: "[2]",
}
SEARCH = IDS | {A.SPAN_TYPE: "rag_query", A.OPERATION: "retrieval", A.QUERY: "refund", A.DOCUMENTS: '[{"id":"d"}]'}


def variables(name, url):
    return {
        "langfuse": {"LANGFUSE_HOST": url + "/", "LANGFUSE_PUBLIC_KEY": "pk", "LANGFUSE_SECRET_KEY": "langfuse-key"},
        "langsmith": {"LANGSMITH_ENDPOINT": url, "LANGSMITH_API_KEY": "langsmith-key\n", "LANGSMITH_PROJECT": "客服"},
        "phoenix": {"PHOENIX_COLLECTOR_ENDPOINT": url, "PHOENIX_API_KEY": "phoenix-key", "PHOENIX_PROJECT_NAME": "p"},
        "datadog": {"SPANLOOM_DATADOG_ENDPOINT": url, "DD_API_KEY": "datadog-key"},
        "otlp": {"OTEL_EXPORTER_OTLP_ENDPOINT": url, "OTEL_EXPORTER_OTLP_HEADERS": "x-token=otlp-key"},
    }[name]


@pytest.fixture
def deliver(serve, start, span, soon):
    def to(name, status=200):
        receiver = serve(status=status)
        sink = start(name, **variables(name, receiver.url))
        records = [span("chat", CHAT, status_code=OK), span("search", SEARCH)]
        sink.accept(records)
        assert sink.flush(soon())
        assert [record.attributes for record in records] == [CHAT, SEARCH], "other sinks share the records"
        (request,) = receiver.requests
        assert request.headers["content-type"] == "application/x-protobuf"
        return request, *(each.attributes for each in request.items)

    return to


def test_langfuse(deliver):
    request, chat, search = deliver("langfuse")
    assert request.path == "/api/public/otel/v1/traces"
    assert request.headers["authorization"] == "Basic " + base64.b64encode(b"pk:langfuse-key").decode()
    assert request.headers["x-langfuse-ingestion-version"] == "4"
    assert (chat["langfuse.observation.type"], search["langfuse.observation.type"]) == ("generation", "retriever")
    assert (chat["session.id"], chat["user.id"], chat["gen_ai.usage.cost"]) == ("s1", "u1", 0.25)
    assert chat["gen_ai.usage.cache_creation.input_tokens"] == 10
    assert not {A.CACHE_WRITE_TOKENS, "gen_ai.usage.total_tokens"} & set(chat), "each would be an extra bucket"
    assert chat["langfuse.observation.completion_start_time"].startswith("2027-01-15T08:00:00.250")
    assert (search["langfuse.observation.input"], search["langfuse.observation.output"]) == ("refund", '[{"id":"d"}]')


@pytest.mark.parametrize(
    ("given", "shown"),
    [
        ({A.PROMPT_VERSION: "v1", "gen_ai.prompt.variable.city": "Oslo"}, {"metadata.prompt_version": "v1"}),
        ({"gen_ai.prompt": "q", "gen_ai.completion": "a"}, {"input": "q", "output": "a"}),
        ({A.INPUT: "q", A.OUTPUT_MESSAGES: "[2]"}, {"input": "q", "output": "[2]"}),
        ({A.TOOL_ARGUMENTS: "{}", A.OUTPUT: "a"}, {"input": "{}", "output": "a"}),
        ({A.INPUT_MESSAGES: "[1]", A.OUTPUT_MESSAGES: "[2]"}, {}),  # which it reads as they are
    ],
)
def test_nothing_hides_input_or_output_in_langfuse(span, given, shown):
    copy = translate(MAPPINGS["langfuse"], span(attributes=given)).attributes
    assert not [key for key in copy if key.startswith(("gen_ai.prompt", "gen_ai.completion"))]
    own = {key.removeprefix("langfuse.observation."): value for key, value in copy.items() if key not in given}
    assert own == {"type": "span", **shown}


def test_flattened_messages_keep_their_place(span):
    record = span(attributes={"gen_ai.prompt.0.content": "q", A.PROMPT_VERSION: "v1"})
    langfuse, langsmith = (translate(MAPPINGS[name], record).attributes for name in ("langfuse", "langsmith"))
    assert langfuse["llm.input_messages.0.content"] == langsmith["gen_ai.prompt.0.content"] == "q"
    assert A.PROMPT_VERSION not in langsmith


def test_langfuse_gets_no_part_of_a_count_that_it_would_add_to_it(span):
    parts = dict.fromkeys((A.AUDIO_INPUT_TOKENS, "gen_ai.usage.details.x", "llm.token_count.prompt_details.audio"), 7)
    copy = translate(MAPPINGS["langfuse"], span(attributes=CHAT | parts)).attributes
    assert not parts.keys() & copy.keys()
    assert [copy[key] for key in (A.INPUT_TOKENS, A.CACHE_READ_TOKENS, A.REASONING_TOKENS)] == [100, 40, 5]


def test_langsmith(deliver):
    request, chat, search = deliver("langsmith")
    assert (request.path, request.headers["x-api-key"]) == ("/otel/v1/traces", "langsmith-key")
    assert request.headers["langsmith-project"].encode("latin-1").decode() == "客服"
    assert (chat["langsmith.span.kind"], search["langsmith.span.kind"]) == ("llm", "retriever")
    assert (chat["langsmith.metadata.thread_id"], chat["langsmith.metadata.user_id"]) == ("s1", "u1")
    assert json.loads(chat["langsmith.usage_metadata"]) == {
        "input_tokens": 100,
        "output_tokens": 20,
        "total_tokens": 120,
        "total_cost": 0.25,
        "input_token_details": {"cache_read": 40, "cache_creation": 10},
        "output_token_details": {"reasoning": 5},
    }
    assert search["input.value"] == "refund"
    assert not {"langsmith.usage_metadata", "gen_ai.usage.total_tokens"} & set(search), "unknown is not zero"


def test_phoenix(deliver):
    request, chat, search = deliver("phoenix")
    assert (request.path, request.headers["x-project-name"]) == ("/v1/traces", "p")
    assert request.headers["authorization"] == "Bearer phoenix-key"
    assert (chat["openinference.span.kind"], search["openinference.span.kind"]) == ("LLM", "RETRIEVER")
    assert (chat["input.value"], chat["output.value"]) == ("[1]", "[2]")
    assert chat["llm.token_count.prompt_details.cache_write"] == 10
    assert chat["llm.token_count.completion_details.reasoning"] == 5


def test_datadog(deliver):
    request, chat, search = deliver("datadog", status=202)
    assert request.path == "/v1/traces"
    wanted = {"dd-api-key": "datadog-key", "dd-otlp-source": "llmobs", "compute_stats": "true"}
    assert wanted.items() <= request.headers.items()
    assert request.items[0].status_code == 0, "Datadog shows any other code as an error"
    assert (chat[A.OPERATION], chat["gen_ai.usage.total_tokens"]) == ("chat", 120)
    assert chat["gen_ai.cost.estimated_total"] == 0.25
    assert json.loads(chat["_dd.ml_obs.metadata"]) == {"span_type": "llm_call", "user_id": "u1"}
    assert (search["openinference.span.kind"], search.get(A.OPERATION)) == ("RETRIEVER", None)


def test_hosts_by_default_and_by_site(env):
    env(LANGFUSE_PUBLIC_KEY="p", LANGFUSE_SECRET_KEY="s", LANGCHAIN_API_KEY="k", DD_API_KEY="k", DD_SITE="datadoghq.eu")
    assert [destination_of(name, "traces").url for name in MAPPINGS] == [
        "https://cloud.langfuse.com/api/public/otel/v1/traces",
        "https://api.smith.langchain.com/otel/v1/traces",
        "http://localhost:6006/v1/traces",
        "https://otlp.datadoghq.eu/v1/traces",
    ]
    metrics = destination_of("datadog", "metrics")
    assert (metrics.url, metrics.delta) == ("https://otlp.datadoghq.eu/v1/metrics", True)


def test_langsmith_run_types(span):
    records = [translate(MAPPINGS["langsmith"], span(attributes={A.SPAN_TYPE: each})) for each in SPAN_TYPES]
    kinds = [record.attributes["langsmith.span.kind"] for record in records]
    assert kinds == ["llm", "tool", "tool", "chain", "retriever", *["chain"] * 7]


@pytest.mark.parametrize(("name", "kind"), [("langfuse", "span"), ("langsmith", "chain"), ("phoenix", "CHAIN")])
def test_a_duplicate_is_no_second_model_call(span, name, kind):
    mapping = MAPPINGS[name]
    copy = span(attributes={A.SPAN_TYPE: "llm_call", A.DUPLICATE: True, mapping.kind_key: "LLM"})
    assert translate(mapping, copy).attributes[mapping.kind_key] == kind


def test_keys_stay_apart_and_a_dead_backend_holds_up_no_other(serve, start, env, span, soon):
    receivers = {name: serve(status=HANG if name == "langfuse" else 200) for name in (*MAPPINGS, "otlp")}
    for name, receiver in receivers.items():
        env(**variables(name, receiver.url))
    for sink in start(*receivers):
        sink.accept([span()])
    deadline = soon()
    while not all(receiver.requests for receiver in receivers.values()) and time.monotonic() < deadline:
        time.sleep(0.02)
    keys = {name: f"{name}-key" for name in receivers} | {"langfuse": base64.b64encode(b"pk:langfuse-key").decode()}
    for name, receiver in receivers.items():
        assert [owner for owner, key in keys.items() if key in str(receiver.requests[0].headers)] == [name]


def test_exporter_classes_work_in_a_stock_provider(serve, env, capsys):
    receiver = serve()
    env(**variables("langsmith", receiver.url))
    provider = TracerProvider(shutdown_on_exit=False)
    for exporter in (LangSmithExporter(), TreeExporter()):
        provider.add_span_processor(BatchSpanProcessor(exporter))
    provider.get_tracer("t").start_span("search", attributes=SEARCH).end()
    provider.force_flush()
    assert receiver.wait_for(1)[0].attributes["langsmith.span.kind"] == "retriever"
    provider.shutdown()
    assert "search" in capsys.readouterr().err
