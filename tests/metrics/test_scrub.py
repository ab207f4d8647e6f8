import random

import pytest
from opentelemetry.sdk.metrics import Histogram, MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.metrics.view import ExplicitBucketHistogramAggregation, ExponentialBucketHistogramAggregation

from spanloom.processors.metrics import join
from spanloom.processors.metrics.stage import SpanMetrics
from spanloom.semconv import attributes as A
from spanloom.semconv.record import Scope, SpanRecord


def joined(source=None, **options):
    reader = InMemoryMetricReader(**options)
    later = hasattr(MeterProvider, "add_metric_reader")  # since 1.43
    provider = MeterProvider([] if later else [reader], shutdown_on_exit=False)
    join.join(provider, source)
    if later:
        provider.add_metric_reader(reader)
    return provider, reader


def collected(reader):
    scopes = reader.get_metrics_data().resource_metrics[0].scope_metrics
    return {(scope.scope.name, m.name): m.data.data_points for scope in scopes for m in scope.metrics}


def test_series_that_differ_only_in_a_private_value_are_added():
    provider, reader = joined()
    counter = provider.get_meter("app").create_counter("mails")
    counter.add(2, {"to": "ann@example.com", "n": 1})
    counter.add(3, {"n": 1, "to": "bob@example.com"})
    counter.add(7, {"n": 1, "to": "team \ud800"})
    points = collected(reader)["app", "mails"]
    assert {point.attributes["to"]: point.value for point in points} == {"[REDACTED:email]": 5, "team ?": 7}


@pytest.mark.parametrize("aggregation", [ExplicitBucketHistogramAggregation, ExponentialBucketHistogramAggregation])
def test_merged_histograms_equal_one_of_all_the_values(aggregation):
    provider, reader = joined(preferred_aggregation={Histogram: aggregation()})
    apart, whole = map(provider.get_meter("app").create_histogram, ("apart", "whole"))
    rng = random.Random(3)
    for address, low, high in (("ann@example.com", 5, 6), ("bob@example.com", 0, 90), ("cy@example.com", 9000, 9900)):
        for _ in range(200):
            apart.record(value := rng.randint(low, high), {"to": address})
            whole.record(value)
    [merged], [expected] = collected(reader).values()
    for field in ("count", "sum", "min", "max", "bucket_counts", "scale", "zero_count"):
        assert getattr(merged, field, None) == getattr(expected, field, None)
    if hasattr(merged, "positive"):
        filled = [
            {index: count for index, count in enumerate(p.positive.bucket_counts, p.positive.offset) if count}
            for p in (merged, expected)
        ]
        assert filled[0] == filled[1]


def test_another_instrumentations_tokens_count_once():
    source = SpanMetrics()
    provider, reader = joined(source)
    attributes = {A.SPAN_TYPE: "llm_call", A.INPUT_TOKENS: 5}
    source(SpanRecord(1, 1, 0, "chat", 0, 1, attributes, {}, Scope("peer")))
    for scope in ("peer", "has-no-spans"):
        provider.get_meter(scope).create_histogram("gen_ai.client.token.usage").record(5)
    scopes = {scope for scope, name in collected(reader) if name == "gen_ai.client.token.usage"}
    assert scopes == {"spanloom", "has-no-spans"}
