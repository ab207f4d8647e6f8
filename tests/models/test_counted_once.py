"""Other producers' model spans: their usage is read as billed, and counts once however they nest."""

import itertools
import random

import pytest

from spanloom.processors.classify import Classify
from spanloom.processors.classify.duplicates import copies, demote
from spanloom.processors.usage import settle_usage
from spanloom.semconv import attributes as A
from spanloom.semconv.record import Scope, SpanRecord


def model(given, *children, operation="chat", name="gpt-4o", scope="vendor", **more):
    usage = {A.INPUT_TOKENS: given, A.OUTPUT_TOKENS: given // 10} if given else {}
    return {A.OPERATION: operation, A.REQUEST_MODEL: name, **usage, **more}, scope, children


def around(attributes):
    return lambda *children: (attributes, "vendor", children)


agent = around({A.OPERATION: "invoke_agent"})
tool = around({A.OPERATION: "execute_tool", A.TOOL_NAME: "ask"})
request = around({"http.request.method": "POST"})


def records_of(tree):
    """In the order in which they end."""
    ids, records = itertools.count(5000), []

    def add(node, parent_id):
        attributes, scope, children = node
        span_id = next(ids)
        for child in children:
            add(child, span_id)
        records.append(SpanRecord(7, span_id, parent_id, "span", 0, len(records), dict(attributes), {}, Scope(scope)))

    add(tree, 0)
    return records


def through_the_gate(records):
    classify = Classify()
    for record in records:
        classify(record)
        settle_usage(record)
    return records


def counted(records):
    calls = [each.attributes for each in records if each.attributes[A.SPAN_TYPE] == "llm_call"]
    return sorted(call.get(A.INPUT_TOKENS, 0) for call in calls)


TREES = {
    "one scope": (model(300, model(300, operation="generate_content")), [300]),
    "three deep": (model(300, model(300, model(300))), [300]),
    "another idea of output": (model(300, model(300, **{A.OUTPUT_TOKENS: 90})), [300]),
    "a sum of siblings": (model(600, model(100), model(200), model(300)), [100, 200, 300]),
    "a sum of many": (model(400, *[model(10)] * 40), [10] * 40),
    "the first of siblings": (model(100, model(100), model(200, name="other")), [100, 200]),
    "a sum of sums": (model(600, model(300, model(100), model(200)), model(300, model(300))), [100, 200, 300]),
    "embeddings": (model(50, model(50, operation="embeddings"), operation="embeddings"), [50]),
    "beside an embedding": (model(300, model(100), model(200), model(50, operation="embeddings")), [50, 100, 200]),
    "through HTTP": (model(300, request(request(model(300)))), [300]),
    "through an agent": (model(300, agent(model(100), model(200))), [100, 200]),
    "with a tool's call": (model(600, model(100), tool(model(200)), model(300)), [100, 200, 300]),
    "around a sub-agent": (model(300, model(300, tool(agent(model(50, model(50)))))), [50, 300]),
    "a wrapper without usage": (model(0, model(300)), [300]),
    "a sum with a gap": (model(500, model(300), model(0)), [0, 300]),
    "only the wrapper has usage": (model(300, model(0, scope="sdk")), [0, 300]),
    "a tool's call is its own": (model(300, tool(model(300))), [300, 300]),
    "a guard's call is its own": (model(300, model(40, name="guard")), [40, 300]),
    "equal siblings": (agent(model(300), model(300)), [300, 300]),
}


@pytest.mark.parametrize(("tree", "expected"), TREES.values(), ids=TREES)
def test_in_the_order_of_their_ends(tree, expected):
    assert counted(through_the_gate(records_of(tree))) == expected


@pytest.mark.parametrize(("tree", "expected"), TREES.values(), ids=TREES)
def test_in_any_order_once_the_trace_is_whole(tree, expected):
    for seed in range(20):
        records = records_of(tree)
        random.Random(seed).shuffle(records)
        found = copies(through_the_gate(records))
        for record in records:
            if record.span_id in found:
                demote(record)
        assert counted(records) == expected, seed


@pytest.mark.parametrize(("kind", "theirs"), [("llm_call", model(300)), ("tool_call", tool())])
def test_our_span_keeps_a_call_that_its_server_reports_too(kind, theirs):
    records = through_the_gate(records_of(({**theirs[0], A.SPAN_TYPE: kind}, "spanloom", [request(theirs)])))
    assert copies(records) == {records[0].span_id}


def test_a_wrapper_that_ends_before_its_call():
    assert counted(through_the_gate(records_of(model(300, model(300, model(300))))[::-1])) == [300]


def test_a_copy_keeps_nothing_that_could_be_summed():
    outer = model(300, model(300), **{A.WEB_SEARCHES: 1, A.COST: 0.5, A.COST_PARTIAL: True})
    assert not through_the_gate(records_of(outer))[1].attributes.keys() & {*A.COUNTS, A.COST, A.COST_PARTIAL}


def settled(**attributes):
    return through_the_gate(records_of(model(0, **attributes)))[0].attributes


@pytest.mark.parametrize(
    ("more", "expected"),
    [
        ({A.CACHE_READ_TOKENS: 4000, A.CACHE_WRITE_TOKENS: 100}, (4600, 80)),
        ({A.CACHE_READ_TOKENS: 400, "gen_ai.usage.total_tokens": 980}, (900, 80)),
        ({A.CACHE_READ_TOKENS: 400, "gen_ai.usage.total_tokens": 580}, (500, 80)),
        ({A.REASONING_TOKENS: 300}, (500, 380)),
        ({A.REASONING_TOKENS: 30, "llm.token_count.total": 610}, (500, 110)),
    ],
)
def test_a_part_that_was_left_out_is_added(more, expected):
    got = settled(**{A.INPUT_TOKENS: 500, A.OUTPUT_TOKENS: 80, **more})
    assert (got[A.INPUT_TOKENS], got[A.OUTPUT_TOKENS]) == expected and got[A.COST] > 0


def test_zeros_are_no_usage_and_no_cost():
    got = settled(**{A.INPUT_TOKENS: 0, A.OUTPUT_TOKENS: 0, "llm.cost.total": 0.0})
    assert got[A.USAGE_MISSING] and not got.keys() & {*A.COUNTS, A.COST}


@pytest.mark.parametrize(("reason", "status"), [("SAFETY", "blocked"), ("MALFORMED_FUNCTION_CALL", "failed")])
def test_a_finish_reason_decides_the_status(reason, status):
    assert settled(**{A.FINISH_REASONS: reason})[A.STATUS] == status
