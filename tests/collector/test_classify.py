"""The gateway types and renames a span as the SDK does."""

import json

from collector.reference import as_record
from collector.traffic import CHAT, send, span

from spanloom.processors.classify import Classify
from spanloom.processors.classify import tables as T
from spanloom.processors.classify.labels import WITHHELD
from spanloom.processors.failure_modes import name_failure_mode
from spanloom.processors.usage import settle_usage
from spanloom.semconv import attributes as A
from spanloom.semconv import providers
from spanloom.semconv.types import SPAN_TYPES

# These need the SDK's price list, its hash key, or a loop over documents.
SDK_ONLY = {A.COST, A.FINGERPRINT, A.DOCUMENTS, A.RESULT_ITEMS}
TOOL = {A.OPERATION: "execute_tool"}


def cases():
    for name, kinds in T.KINDS.items():
        for value in (*kinds, "unheard of"):
            yield span("lookup", {name: value, "gen_ai.usage.input_tokens": 7})
            yield span("lookup", {name: value, "traceloop.entity.name": "refunds"}, parent=span("parent"), error="no")
    yield from (span("declared", {A.SPAN_TYPE: kind}) for kind in (*SPAN_TYPES, "nonsense"))
    for theirs, ours in T.RENAMES.items():
        numeric = A.REGISTRY[ours].privacy is A.Privacy.STRUCTURAL
        yield span("chat", {A.OPERATION: "chat", theirs: 3 if numeric else "some"})
        yield span("chat", CHAT | {theirs: "None"})
    yield from (span("chat", CHAT | {A.PROVIDER: name.upper()}) for name in (*providers.ALIASES, "openai.chat"))
    for error in (
        *T.NOT_FAILURES,
        "AuthenticationError",
        "ValidationError",
        "content_filter",
        "JSONDecodeError",
        "Boom",
    ):
        yield span("tool", TOOL | {A.ERROR_TYPE: error})
        yield span("chat", CHAT, error="no", events={"exception": {A.EXCEPTION_TYPE: f"some.module.{error}"}})
    parameters = {"model": "m", "temperature": 0.5, "max_tokens": 9, "stream": True, "user": 42, "seed": None}
    yield span("chat", {T.OPENINFERENCE_KIND: "LLM", "llm.invocation_parameters": json.dumps(parameters)})
    yield span(
        "chat", {T.OPENINFERENCE_KIND: "LLM", "metadata": '{"thread_id": "t1"}', "llm.invocation_parameters": "{"}
    )
    yield span("chat", {"gen_ai.system": "openai", A.REQUEST_MODEL: "m", "gen_ai.usage.prompt_tokens": "12"})
    yield span("chat", CHAT | {A.INPUT_TOKENS: -1, A.OUTPUT_TOKENS: "many", "gen_ai.usage.total_tokens": 5})
    yield span("chat", CHAT | {A.HTTP_STATUS: 403}, error="no")
    yield span("execute_tool refund", TOOL | {T.DEFERRAL: "ApprovalRequired"})
    yield span("GET /", {"http.route": "/", A.CONVERSATION_ID: "c1", "db.query.text": "SELECT 1"})
    yield span("GET /", {"http.route": "/"}, error="no")


def comparable(attributes):
    return {
        name: list(value) if type(value) is tuple else value
        for name, value in attributes.items()
        if name not in SDK_ONLY and value != WITHHELD
    }


def test_the_gateway_reads_claude_code_s_bare_names(pipe):
    collector, backend = pipe()
    bare = {"model": "claude-sonnet-4-5", "input_tokens": 12, "output_tokens": 5, "cache_read_tokens": 1000}
    send(collector, [span("claude_code.llm_request", bare)], scope=f"{T.CLAUDE_CODE}.tracing")
    found = backend.wait_for(1)[0].attributes
    names = A.SPAN_TYPE, A.REQUEST_MODEL, A.INPUT_TOKENS, A.OUTPUT_TOKENS, A.CACHE_READ_TOKENS
    assert [found[name] for name in names] == ["llm_call", "claude-sonnet-4-5", 1012, 5, 1000]


def test_the_gateway_and_the_sdk_agree(pipe):
    collector, backend = pipe()
    sent = list(cases())
    send(collector, sent)
    arrived = {each.span_id: each for each in backend.wait_for(len(sent))}
    for each in sent:
        record, result = as_record(each), arrived[each.span_id.hex()]
        source = dict(record.attributes)
        Classify()(record)
        settle_usage(record)
        name_failure_mode(record)
        assert comparable(result.attributes) == comparable(record.attributes), source
        assert (result.name, result.status_code) == (record.name, record.status_code), source
    assert {each.attributes[A.SPAN_TYPE] for each in arrived.values()} == set(SPAN_TYPES)
