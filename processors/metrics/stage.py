"""The gate's stage that adds each span to the metrics."""

import os
import threading
import time
from bisect import bisect_left
from collections.abc import Hashable, Iterator
from typing import Any, NamedTuple

from spanloom.core import guard
from spanloom.core.bounded import Recent
from spanloom.processors.metrics import table
from spanloom.processors.metrics.series import Catalogue, Series, Totals
from spanloom.processors.metrics.table import METRICS, ONE, SECONDS, Metric
from spanloom.semconv import attributes as A
from spanloom.semconv.record import SpanRecord

_MAX_ROUTES = 4096
_MAX_RECENT = 20_000
_MAX_SCOPES = 200
_LARGEST = 2**53  # beyond this a value is nonsense, and sums would outgrow OTLP's integers

_BY_SUBJECT = {metric.subject: [m for m in METRICS if m.subject == metric.subject] for metric in METRICS}
_DECIDING = {
    subject: tuple(dict.fromkeys(name for metric in metrics for name in (*metric.labels, *metric.when)))
    for subject, metrics in _BY_SUBJECT.items()
}
"""The attributes that decide which series a span feeds."""


class _Feed(NamedTuple):
    source: str
    lowest: float
    series: Series


class SpanMetrics:
    """Adds up spans. Each reader takes the totals through a `Producer` of its own."""

    def __init__(self) -> None:
        self._exemplars = os.environ.get("OTEL_METRICS_EXEMPLAR_FILTER", "").strip().lower() != "always_off"
        self.inboxes: list[dict[Series, Totals]] = []
        """The totals of each reader."""
        self.foreign_scopes: set[str] = set()
        """Other instrumentations whose spans were seen here."""
        self._start()

    def _start(self) -> None:
        self.lock = threading.RLock()  # a signal handler may flush on the thread that holds it
        self.start_ns = time.time_ns()
        self._catalogue = Catalogue()
        self._routes: dict[tuple[Any, ...], list[_Feed]] = {}
        self._recent: Recent[int, bool] = Recent(_MAX_RECENT)
        self._reported: dict[tuple[Metric, Hashable], int] = {}

    def after_fork(self) -> None:
        """Start a child from zero: the parent reports what happened before the fork."""
        self._start()
        self._reported = {(metric, key): count for metric, key, count in _guard_counts()}
        for inbox in self.inboxes:
            inbox.clear()

    def __call__(self, record: SpanRecord) -> None:
        attributes = record.attributes
        kind = attributes.get(A.SPAN_TYPE)
        if kind is None or kind == "tool_result" or not self.inboxes:
            return
        if not record.native and kind != "custom" and len(self.foreign_scopes) < _MAX_SCOPES:
            self.foreign_scopes.add(record.scope.name)
        if attributes.get(A.DUPLICATE):
            return
        with self.lock:
            if kind in _DECIDING:
                self._add(kind, record)
            if kind == "llm_call" and A.COST not in attributes and A.INPUT_TOKENS in attributes:
                self._add(table.UNPRICED, record)
            if A.FINGERPRINT in attributes and self._is_repeat(kind, record):
                self._add(table.REPEAT, record)
            if A.FAILURE_MODE in attributes and self._is_new_failure(kind, record):
                self._add(table.FAILURE, record)

    def _is_repeat(self, kind: str, record: SpanRecord) -> bool:
        if record.attributes.get(A.STATUS) == "pending":  # a paused tool runs again at the resume
            return False
        return self._again(record.trace_id, kind, str(record.attributes[A.FINGERPRINT]))

    def _is_new_failure(self, kind: str, record: SpanRecord) -> bool:
        """False for the spans that an exception only passed through on its way out."""
        get = record.attributes.get
        seen = self._again(record.trace_id, str(get(A.ERROR_TYPE) or get(A.FAILURE_MODE)))
        return not (seen and kind in ("agent_step", "error"))

    def _again(self, *key: Hashable) -> bool:
        seen = (digest := hash(key)) in self._recent
        self._recent.put(digest, True)
        return seen

    def _add(self, subject: str, record: SpanRecord) -> None:
        get = record.attributes.get
        key = (subject, *map(get, _DECIDING[subject]))
        try:
            feeds = self._routes[key]
        except KeyError:
            if len(self._routes) >= _MAX_ROUTES:
                self._routes.clear()
            feeds = self._routes[key] = self._route(subject, key[1:])
        except TypeError:  # another tool's span has a list or a map where a label belongs
            feeds = self._route(subject, key[1:])
        origin = (record.end_ns, record.span_id, record.trace_id) if record.flags & self._exemplars else None
        # This loop runs for every span, so it calls no methods.
        for source, lowest, series in feeds:
            if source is ONE:
                value: Any = 1
            else:
                value = (record.end_ns - record.start_ns) / 1e9 if source is SECONDS else get(source)
                if value is None or not isinstance(value, (int, float)) or not lowest <= value < _LARGEST:
                    continue
            totals = series.fresh
            totals.sum += value
            if bounds := series.bounds:
                bucket = bisect_left(bounds, value)
                if value < totals.min:
                    totals.min = value
                if value > totals.max:
                    totals.max = value
            else:
                bucket = 0
            totals.counts[bucket] += 1
            if origin:
                totals.exemplars[bucket] = value, origin

    def _route(self, subject: str, values: tuple[Any, ...]) -> list[_Feed]:
        admit, find = self._catalogue.admit, self._catalogue.find
        pairs = zip(_DECIDING[subject], values, strict=True)
        known = {name: admit(name, value) for name, value in pairs if value is not None}
        feeds = []
        for metric in _BY_SUBJECT[subject]:
            if metric.when and any(known.get(name, False) != wanted for name, wanted in metric.when.items()):
                continue
            if isinstance(metric.value, str):
                lowest = -_LARGEST if metric.value == A.EVALUATION_SCORE else 0
                feeds.append(_Feed(metric.value, lowest, find(metric, known)))
            else:
                for token_type, source in metric.value.items():
                    feeds.append(_Feed(source, 0, find(metric, {**known, table.TOKEN_TYPE: token_type})))
        return feeds

    def distribute(self) -> None:
        """Add what is new to every reader's totals. The caller holds the lock."""
        for metric, key, count in _guard_counts():
            if (new := count - self._reported.get((metric, key), 0)) > 0:
                totals = self._catalogue.find(metric, dict(zip(metric.labels, key, strict=True))).fresh
                totals.sum += new
                totals.counts[0] += 1
            self._reported[metric, key] = count
        for series in self._catalogue.series.values():
            if any(series.fresh.counts):
                fresh, series.fresh = series.fresh, series.zero()
                for inbox in self.inboxes:
                    if series not in inbox:
                        inbox[series] = series.zero()
                    inbox[series].absorb(fresh)


def _guard_counts() -> Iterator[tuple[Metric, tuple[str, ...], int]]:
    yield from ((table.DROPPED, key, count) for key, count in dict(guard.losses).items())
    yield from ((table.FAULTS, (place,), count) for place, count in dict(guard.faults).items())
