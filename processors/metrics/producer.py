"""Hands the stage's totals to one of the SDK's readers."""

import time
from collections.abc import Mapping
from typing import Any

from opentelemetry.sdk import metrics as sdk
from opentelemetry.sdk.metrics import export
from opentelemetry.sdk.metrics.export import AggregationTemporality
from opentelemetry.sdk.util.instrumentation import InstrumentationScope

from spanloom.processors.metrics.series import Series, Totals
from spanloom.processors.metrics.stage import SpanMetrics
from spanloom.processors.metrics.table import Metric
from spanloom.version import __version__

SCOPE = InstrumentationScope("spanloom", __version__)


class Producer:
    """`temporality` is the reader's preference by instrument class, as the SDK's readers take it."""

    def __init__(self, source: SpanMetrics, temporality: Mapping[type, AggregationTemporality] | None = None) -> None:
        self._source = source
        self._temporality = {
            kind: (temporality or {}).get(instrument, AggregationTemporality.CUMULATIVE)
            for kind, instrument in (("counter", sdk.Counter), ("histogram", sdk.Histogram))
        }
        self._inbox: dict[Series, Totals] = {}
        self._produced_ns = 0
        with source.lock:
            source.inboxes.append(self._inbox)

    def produce(self) -> list[export.ScopeMetrics]:
        points: dict[Metric, list[Any]] = {}
        with self._source.lock:
            self._source.distribute()
            now = time.time_ns()
            for series, totals in list(self._inbox.items()):
                start = self._source.start_ns
                if self._temporality[series.metric.kind] is AggregationTemporality.DELTA:
                    start = max(start, self._produced_ns)
                    del self._inbox[series]
                points.setdefault(series.metric, []).append(_point(series, totals, start, now))
                totals.exemplars.clear()
            self._produced_ns = now
        metrics = [self._metric(metric, its_points) for metric, its_points in points.items()]
        return [export.ScopeMetrics(SCOPE, metrics, "")] if metrics else []

    def _metric(self, metric: Metric, points: list[Any]) -> export.Metric:
        temporality = self._temporality[metric.kind]
        data = export.Histogram(points, temporality) if metric.buckets else export.Sum(points, temporality, True)
        return export.Metric(metric.name, metric.meaning, metric.unit, data)


def _point(series: Series, totals: Totals, start: int, now: int) -> export.NumberDataPoint | export.HistogramDataPoint:
    exemplars = [sdk.Exemplar({}, value, *origin) for _, (value, origin) in sorted(totals.exemplars.items())]
    if not series.bounds:
        return export.NumberDataPoint(dict(series.labels), start, now, totals.sum, exemplars)
    counts = tuple(totals.counts)
    return export.HistogramDataPoint(
        dict(series.labels),
        start,
        now,
        sum(counts),
        totals.sum,
        counts,
        series.bounds,
        totals.min,
        totals.max,
        exemplars,
    )
