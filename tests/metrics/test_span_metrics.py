import math
import random

import pytest
from opentelemetry import trace
from opentelemetry.sdk.metrics import Counter, Histogram, MeterProvider
from opentelemetry.sdk.metrics.export import AggregationTemporality, InMemoryMetricReader

from spanloom.processors.metrics import series, stage, table
from spanloom.processors.metrics.producer import Producer
from spanloom.processors.metrics.stage import SpanMetrics
from spanloom.semconv import attributes as A
from spanloom.semconv.record import Scope, SpanRecord

DELTA = dict.fromkeys((Counter, Histogram), AggregationTemporality.DELTA)


def span(kind, attributes=(), seconds=1.0, trace_id=1, flags=1):
    attributes = {A.SPAN_TYPE: kind, A.STATUS: "success", **dict(attributes)}
    return SpanRecord(trace_id, 7, 0, "x", 0, int(seconds * 1e9), attributes, {}, Scope("t"), flags=flags, native=True)


def by_name(scopes):
    found = {m.name: m.data for scope in scopes for m in scope.metrics}
    return {name: data for name, data in found.items() if name not in ("spanloom.dropped", "spanloom.faults")}


def measure(*records):
    source = SpanMetrics()
    producer = Producer(source)
    for record in records:
        source(record)
    return {name: list(data.data_points) for name, data in by_name(producer.produce()).items()}


def values(points, label):
    return {point.attributes.get(label): point.value for point in points}


def comparable(data):
    fields = ("value", "count", "sum", "min", "max")
    return data.aggregation_temporality, {
        frozenset(p.attributes.items()): (
            [round(getattr(p, field, 0), 6) for field in fields],
            list(getattr(p, "bucket_counts", ())),
            list(getattr(p, "explicit_bounds", ())),
        )
        for p in data.data_points
    }


def test_points_equal_those_of_stock_instruments_for_each_reader():
    rng, source = random.Random(1), SpanMetrics()
    pairs = [(Producer(source, t), InMemoryMetricReader(t)) for t in (None, DELTA, DELTA)]
    meter = MeterProvider([reader for _, reader in pairs], shutdown_on_exit=False).get_meter("stock")
    duration, tokens = (
        meter.create_histogram(m.name, explicit_bucket_boundaries_advisory=m.buckets) for m in table.METRICS[:2]
    )
    calls, cost = meter.create_counter("spanloom.llm.calls"), meter.create_counter("spanloom.llm.cost")
    for _ in range(30):
        for _ in range(rng.randrange(1, 30)):
            labels = {A.REQUEST_MODEL: rng.choice("abc"), A.TENANT_ID: rng.choice("xy")}
            used = {"input": rng.choice((0, 1, 4, 16, 17, 10**9)), "output": rng.randrange(5000)}
            usage = {A.INPUT_TOKENS: used["input"], A.OUTPUT_TOKENS: used["output"], A.COST: rng.random()}
            record = span("llm_call", labels | usage, rng.choice((0, 0.01, 0.64, rng.random() * 100)))
            source(record)
            duration.record(record.seconds, labels)
            calls.add(1, labels | {A.STATUS: "success"})
            cost.add(usage[A.COST], labels)
            for token_type, count in used.items():
                tokens.record(count, labels | {table.TOKEN_TYPE: token_type})
        producer, reader = rng.choice(pairs)
        ours = by_name(producer.produce())
        stock = by_name(reader.get_metrics_data().resource_metrics[0].scope_metrics)
        assert len(stock) == 4
        assert {name: comparable(data) for name, data in ours.items()} == {n: comparable(d) for n, d in stock.items()}


def test_delta_windows_meet_and_cumulative_ones_keep_their_start():
    source = SpanMetrics()
    delta, cumulative = Producer(source, DELTA), Producer(source)
    windows = []
    for _ in range(2):
        source(span("tool_call"))
        windows.append([by_name(p.produce())["spanloom.tool.calls"].data_points[0] for p in (delta, cumulative)])
    assert windows[1][0].start_time_unix_nano == windows[0][0].time_unix_nano
    assert windows[1][1].start_time_unix_nano == windows[0][1].start_time_unix_nano
    assert by_name(delta.produce()) == {}


def test_every_metric_in_the_table_can_be_fed():
    numbers = {m.value: 2 for m in table.METRICS if isinstance(m.value, str)}
    found = measure(
        span("llm_call", numbers | {A.USAGE_MISSING: True, A.COST_PARTIAL: True}),
        span("llm_call", {A.INPUT_TOKENS: 3}),
        *[span("tool_call", {A.FINGERPRINT: "f", A.FAILURE_MODE: "tool"})] * 2,
        span("agent_step", numbers | {A.TASK: True, A.OPERATION: "invoke_agent"}),
        span("agent_step", {A.OPERATION: "invoke_workflow"}),
        *(
            span(kind, numbers)
            for kind in ("rag_query", "approval", "stage_transition", "evaluation", "security_event")
        ),
    )
    assert set(found) == {metric.name for metric in table.METRICS if metric.subject != table.GUARD}
    assert [point.value for point in found["spanloom.tasks"]] == [1]


def test_copies_and_results_count_nowhere():
    failed = {A.FAILURE_MODE: "tool", A.FINGERPRINT: "f"}
    assert measure(span("llm_call", {A.DUPLICATE: True, **failed}), *[span("tool_result", failed)] * 2) == {}


def test_a_shared_window_is_a_call_without_latency():
    assert set(measure(span("tool_call", {A.TOOL_SHARED_WINDOW: True}))) == {"spanloom.tool.calls"}


@pytest.mark.parametrize("unknown", [None, "12", -1, math.nan, math.inf, 10**30, [1]])
def test_unknown_is_absent_and_a_lone_call_is_no_task(unknown):
    found = measure(span("llm_call", {A.OUTPUT_TOKENS: unknown, A.COST: unknown}))
    assert set(found) == {"gen_ai.client.operation.duration", "spanloom.llm.calls"}


def test_a_partial_cost_is_added_and_counted_as_such():
    found = measure(span("llm_call", {A.COST: 1.0}), span("llm_call", {A.COST: 2.0, A.COST_PARTIAL: True}))
    assert [found[f"spanloom.llm.{name}"][0].value for name in ("cost", "calls_with_partial_cost")] == [3, 1]


def test_odd_labels_are_counted_and_private_ids_are_never_labels():
    odd = [span("tool_call", {A.TOOL_NAME: name, A.USER_ID: "u"}) for name in (["a"], {"b": 1}, "\ud800", "x" * 999)]
    assert values(measure(*odd)["spanloom.tool.calls"], A.TOOL_NAME) == {"_OTHER": 2, "?": 1, "x" * 200: 1}
    assert not {label for m in table.METRICS for label in m.labels} & {A.USER_ID, A.SESSION_ID, A.CONVERSATION_ID}


def test_a_negative_score_is_kept():
    assert measure(span("evaluation", {A.EVALUATION_SCORE: -1}))["spanloom.evaluation.score"][0].min == -1


def test_repeats_count_within_a_trace_only():
    call = {A.FINGERPRINT: "f", A.TOOL_NAME: "search"}
    paused = span("tool_call", call | {A.STATUS: "pending"}, trace_id=2)
    found = measure(*[span("tool_call", call)] * 3, paused, span("tool_call", call, trace_id=2))
    assert values(found["spanloom.repeated_calls"], A.TOOL_NAME) == {"search": 2}


def test_a_failure_counts_where_it_began():
    failure = {A.FAILURE_MODE: "provider", A.ERROR_TYPE: "RateLimitError"}
    spans = [span(kind, failure) for kind in ("llm_call", "llm_call", "agent_step", "error")]
    found = measure(*spans, span("error", failure, trace_id=2))
    assert values(found["spanloom.failures"], A.SPAN_TYPE) == {"llm_call": 2, "error": 1}


def test_exemplars_come_from_sampled_traces_only(monkeypatch):
    spans = span("llm_call", trace_id=5), span("llm_call", trace_id=6, flags=trace.TraceFlags(2))
    [point] = measure(*spans)["gen_ai.client.operation.duration"]
    assert point.count == 2
    assert [(e.trace_id, e.span_id, e.value) for e in point.exemplars] == [(5, 7, 1.0)]
    monkeypatch.setenv("OTEL_METRICS_EXEMPLAR_FILTER", "always_off")
    assert not measure(*spans)["gen_ai.client.operation.duration"][0].exemplars


def test_overflow_keeps_totals_and_status(monkeypatch):
    monkeypatch.setattr(series, "MAX_SERIES", 10)
    statuses = ("success", "failed")
    spans = [span("tool_call", {A.TOOL_NAME: f"t{n}", A.STATUS: statuses[n % 2]}) for n in range(100)]
    points = measure(*spans)["spanloom.tool.calls"]
    assert len(points) == 12
    assert values([p for p in points if p.attributes.get(table.OVERFLOW)], A.STATUS) == {"success": 45, "failed": 45}


def test_endless_prompt_versions_and_traces_leave_state_bounded_and_models_apart(monkeypatch):
    monkeypatch.setattr(stage, "_MAX_RECENT", 100)
    monkeypatch.setattr(stage, "_MAX_ROUTES", 100)
    source = SpanMetrics()
    producer = Producer(source)
    for n in range(3000):
        source(span("llm_call", {A.PROMPT_VERSION: str(n), A.REQUEST_MODEL: "m", A.FINGERPRINT: "f"}, trace_id=n))
    points = by_name(producer.produce())["spanloom.llm.calls"].data_points
    assert values(points, A.PROMPT_VERSION)["_OTHER"] == 2900
    assert {point.attributes[A.REQUEST_MODEL] for point in points} == {"m"}
    assert max(len(source._routes), len(source._recent)) <= 100
