"""Redacts collected metrics, whoever recorded them, and takes content out of AI libraries' labels."""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import replace
from typing import Any

from opentelemetry.sdk.metrics import export

from spanloom.core.frozen import dumps
from spanloom.core.guard import contained, lost
from spanloom.processors import redaction
from spanloom.processors.classify import authors, labels
from spanloom.processors.classify.kinds import names_agent_work
from spanloom.processors.classify.labels import Writer
from spanloom.processors.logs.bridge import plain
from spanloom.processors.logs.origin import clean_resource, clean_scope
from spanloom.processors.metrics.table import METRICS
from spanloom.semconv import attributes as A

_OURS = frozenset(metric.name for metric in METRICS)


def scrubbed(data: export.MetricsData, counted_scopes: Collection[str]) -> export.MetricsData:
    """A redacted copy. What cannot be redacted is left out.

    `counted_scopes` are instrumentations whose spans feed our metrics; their own copies of those would count twice.
    """
    resources = []
    for resource in data.resource_metrics:
        with contained:
            scopes = [
                replace(scope, scope=clean_scope(scope.scope), metrics=metrics)
                for scope in resource.scope_metrics
                if (metrics := list(_metrics(scope, scope.scope.name in counted_scopes)))
            ]
            resources.append(replace(resource, resource=clean_resource(resource.resource), scope_metrics=scopes))
    return export.MetricsData(resources)


def _metrics(scope: export.ScopeMetrics, is_counted: bool) -> Iterator[export.Metric]:
    for metric in scope.metrics:
        if not (is_counted and metric.name in _OURS):
            clean = None
            with contained:
                clean = _metric(metric, _writer(scope.scope.name, metric, is_counted))
            if clean:
                yield clean
            else:
                lost("metric", "redaction failed")


def _writer(scope: str, metric: export.Metric, is_counted: bool) -> Writer | None:
    if scope == "spanloom":  # made from spans that have passed the gate
        return None
    author = authors.of_module(scope)
    if authors.is_ai_library(author, scope) or (is_counted and author == "library"):
        return Writer.LIBRARY
    names = {name for point in metric.data.data_points for name in point.attributes or ()}
    return Writer.UNKNOWN if names_agent_work((metric.name, *names)) or A.AGENT_NAME in names else None


def _metric(metric: export.Metric, writer: Writer | None) -> export.Metric:
    # Series that differed only in a private value are now one series, and a backend would keep just one of the points.
    merge = _MERGERS[type(metric.data)]
    points: dict[bytes, Any] = {}
    for point in metric.data.data_points:
        exemplars = [replace(e, filtered_attributes=_labels(e.filtered_attributes, writer)) for e in point.exemplars]
        point = replace(point, attributes=_labels(point.attributes, writer), exemplars=exemplars)
        key = dumps(point.attributes, sort_keys=True)
        points[key] = merge(points[key], point) if key in points else point
    label = redaction.current().label
    kind: Any = metric.data
    data = replace(kind, data_points=list(points.values()))
    return export.Metric(label(metric.name), label(metric.description or ""), metric.unit, data)


def _labels(given: Mapping[str, Any] | None, writer: Writer | None) -> dict[str, Any]:
    kept = plain({name: value for name, value in (given or {}).items() if name not in A.CONTENT})
    if writer is not None:
        private = [name for name, value in kept.items() if labels.is_content(name, value, writer)]
        kept = {name: value for name, value in kept.items() if name not in private}
        kept |= dict.fromkeys(filter(labels.is_key, private), labels.WITHHELD)
    return redaction.current().attributes(kept)


def _joined(one: Any, other: Any, **fields: Any) -> Any:
    start = min(one.start_time_unix_nano, other.start_time_unix_nano)
    return replace(one, start_time_unix_nano=start, exemplars=[*one.exemplars, *other.exemplars], **fields)


def _sums(one: Any, other: Any) -> Any:
    return _joined(one, other, value=one.value + other.value)


def _distributions(one: Any, other: Any, **fields: Any) -> Any:
    for name, pick in (("min", min), ("max", max)):
        values = getattr(one, name), getattr(other, name)
        fields[name] = None if None in values else pick(values)
    return _joined(one, other, count=one.count + other.count, sum=one.sum + other.sum, **fields)


def _histograms(one: Any, other: Any) -> Any:
    return _distributions(
        one, other, bucket_counts=tuple(map(sum, zip(one.bucket_counts, other.bucket_counts, strict=True)))
    )


def _exponential_histograms(one: Any, other: Any) -> Any:
    scale = min(one.scale, other.scale)
    while True:
        sides = {side: _rescaled((one, other), side, scale) for side in ("positive", "negative")}
        if all(not counts or max(counts) - min(counts) < 160 for counts in sides.values()):  # the SDK's own size
            break
        scale -= 1
    buckets = {}
    for side, counts in sides.items():
        first, last = min(counts, default=0), max(counts, default=0)
        buckets[side] = export.Buckets(first, [counts.get(index, 0) for index in range(first, last + 1)])
    return _distributions(one, other, scale=scale, zero_count=one.zero_count + other.zero_count, **buckets)


def _rescaled(points: tuple[Any, ...], side: str, scale: int) -> dict[int, int]:
    counts: dict[int, int] = {}
    for point in points:
        buckets = getattr(point, side)
        for index, count in enumerate(buckets.bucket_counts, buckets.offset):
            if count:
                coarse = index >> (point.scale - scale)
                counts[coarse] = counts.get(coarse, 0) + count
    return counts


_MERGERS: dict[type, Callable[[Any, Any], Any]] = {
    export.Sum: _sums,
    export.Gauge: lambda one, other: other,
    export.Histogram: _histograms,
    export.ExponentialHistogram: _exponential_histograms,
}
