"""Metrics over OTLP, through a backend's outbox."""

import os
import time
from typing import Any

from opentelemetry.exporter.otlp.proto.common.metrics_encoder import encode_metrics
from opentelemetry.sdk.metrics import Counter, Histogram, ObservableCounter
from opentelemetry.sdk.metrics.export import AggregationTemporality, MetricExporter, MetricExportResult, MetricsData
from opentelemetry.sdk.metrics.view import Aggregation, ExponentialBucketHistogramAggregation

from spanloom.backends.outbox import Outbox
from spanloom.core.guard import contained, warn_once

_PREFERENCE = "OTEL_EXPORTER_OTLP_METRICS_TEMPORALITY_PREFERENCE"
_AGGREGATION = "OTEL_EXPORTER_OTLP_METRICS_DEFAULT_HISTOGRAM_AGGREGATION"
_DELTA_INSTRUMENTS: dict[str, tuple[type, ...]] = {
    "cumulative": (),
    "lowmemory": (Counter, Histogram),
    "delta": (Counter, Histogram, ObservableCounter),
}


class OutboxExporter(MetricExporter):
    def __init__(self, outbox: Outbox) -> None:
        preference = "delta" if outbox.destination.delta else os.environ.get(_PREFERENCE, "").strip().lower()
        if preference and preference not in _DELTA_INSTRUMENTS:
            warn_once(
                _PREFERENCE, "%s=%r is not cumulative, delta or lowmemory; using cumulative", _PREFERENCE, preference
            )
        aggregation: dict[type, Aggregation] = {}
        if os.environ.get(_AGGREGATION, "").strip().lower() == "base2_exponential_bucket_histogram":
            aggregation[Histogram] = ExponentialBucketHistogramAggregation()
        super().__init__(
            dict.fromkeys(_DELTA_INSTRUMENTS.get(preference, ()), AggregationTemporality.DELTA), aggregation
        )
        self._outbox = outbox

    def export(self, metrics_data: MetricsData, timeout_millis: float = 10_000, **kwargs: Any) -> MetricExportResult:
        with contained:
            if count := sum(
                len(scope.metrics) for group in metrics_data.resource_metrics for scope in group.scope_metrics
            ):
                self._outbox.put(encode_metrics(metrics_data).SerializeToString(), count)
            return MetricExportResult.SUCCESS
        return MetricExportResult.FAILURE

    def force_flush(self, timeout_millis: float = 10_000) -> bool:
        return self._outbox.flush(time.monotonic() + timeout_millis / 1000)

    def shutdown(self, timeout_millis: float = 30_000, **kwargs: Any) -> None:
        """The outbox stays open: it is closed at exit, after the last spans were counted."""
