"""Joins an SDK MeterProvider. The SDK takes producers only when a reader is built, and has no hook between collection
and export, so this is the one module that uses its private names."""

import threading
from typing import Any

from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import MetricReader, MetricsData

from spanloom.processors.metrics.producer import Producer
from spanloom.processors.metrics.scrub import scrubbed
from spanloom.processors.metrics.stage import SpanMetrics


def readers_of(provider: MeterProvider) -> list[MetricReader]:
    return list(provider._measurement_consumer._reader_storages)


def join(provider: Any, source: SpanMetrics | None) -> None:
    """Redact all that the provider's readers collect, future ones too, and give them the metrics of `source`."""
    for reader in readers_of(provider):
        _tap(reader, source)
    add = provider.add_metric_reader

    def add_metric_reader(metric_reader: MetricReader) -> None:
        _tap(metric_reader, source)
        add(metric_reader)

    provider.add_metric_reader = add_metric_reader


def _tap(reader: Any, source: SpanMetrics | None) -> None:
    if any(isinstance(producer, Producer) for producer in reader._metric_producers):
        return
    receive = reader._receive_metrics

    def receive_scrubbed(data: MetricsData, *args: Any, **kwargs: Any) -> None:
        receive(scrubbed(data, source.foreign_scopes if source else ()), *args, **kwargs)

    reader._receive_metrics = receive_scrubbed
    if source:
        reader._metric_producers += (Producer(source, reader._preferred_temporality),)


def forget_parent(provider: MeterProvider) -> None:
    """In a forked child, drop the instruments' inherited totals, which the parent reports, and locks it may hold."""
    consumer = provider._measurement_consumer
    consumer._lock = threading.Lock()
    for reader in readers_of(provider):
        consumer.add_metric_reader(reader)
        if hasattr(reader, "_export_lock"):
            reader._export_lock = threading.Lock()
