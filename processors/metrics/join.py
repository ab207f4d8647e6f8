"""Joins an SDK MeterProvider: its readers get our metrics, and everything that they collect is redacted."""

from typing import Any

from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import MetricReader, MetricsData, ResourceMetrics

from spanloom.core.guard import contained
from spanloom.core.patching import replace
from spanloom.processors.engine import otel
from spanloom.processors.metrics.producer import Producer
from spanloom.processors.metrics.scrub import scrubbed
from spanloom.processors.metrics.stage import SpanMetrics


def join(provider: Any, source: SpanMetrics | None) -> None:
    """Redact all that the provider's readers collect, future ones too, and give them the metrics of `source`."""
    for reader in otel.readers_of(provider):
        tap(provider, reader, source)

    def add_metric_reader(metric_reader: MetricReader) -> None:
        known = metric_reader in otel.readers_of(provider)
        type(provider).add_metric_reader(provider, metric_reader)
        if not known and metric_reader in otel.readers_of(provider):
            tap(provider, metric_reader, source)

    if hasattr(provider, "add_metric_reader"):
        replace(provider, "add_metric_reader", add_metric_reader)


def tap(provider: MeterProvider, reader: MetricReader, source: SpanMetrics | None) -> None:
    producer = source and Producer(source, otel.temporality_of(reader))

    def with_ours(data: MetricsData | None) -> MetricsData | None:
        groups, resource = list(data.resource_metrics if data else ()), otel.resource_of(provider)
        with contained:
            if producer and (ours := producer.produce()):
                theirs = groups[0].scope_metrics if groups else ()
                groups[:1] = [ResourceMetrics(resource, [*theirs, *ours], resource.schema_url)]
        return scrubbed(MetricsData(groups), source.foreign_scopes if source else ()) if groups else data

    otel.change_collected(reader, with_ours)
