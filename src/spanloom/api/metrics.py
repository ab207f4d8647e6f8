"""The application's own counters, gauges, histograms and timers."""

import math
import re
import threading
import time
from collections import Counter
from collections.abc import Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from decimal import Decimal
from numbers import Real
from typing import Any, SupportsFloat, TypedDict

from opentelemetry import metrics

from spanloom.core.errors import UserError
from spanloom.core.guard import lost, warn_once
from spanloom.runtime import runtime

Labels = Mapping[str, str | bool | int | float]

_NAME = re.compile(r"[A-Za-z][-_./A-Za-z0-9]{0,254}")
_MAX_NAMES = 1000
_MAX_OPEN_TIMERS = 1000
_GROWTH = math.log(1.02)  # the middle of a bucket is within 1% of all that it holds
_SMALLEST = 1e-12


class HistogramStats(TypedDict):
    count: int
    min: float | None
    max: float | None
    avg: float | None
    p50: float | None
    p95: float | None
    p99: float | None


class _Distribution:
    """Counts in buckets that grow by 2%. Memory follows the range of the values, not their number."""

    def __init__(self) -> None:
        self.buckets: Counter[int] = Counter()
        self.sum = 0.0
        self.min = math.inf
        self.max = 0.0

    def add(self, value: float) -> None:
        self.buckets[round(math.log(max(value, _SMALLEST)) / _GROWTH)] += 1
        self.sum += value
        self.min = min(self.min, value)
        self.max = max(self.max, value)

    def percentile(self, percent: int) -> float:
        rank = math.ceil(self.buckets.total() * percent / 100)
        for bucket in sorted(self.buckets):
            if (rank := rank - self.buckets[bucket]) <= 0:
                break
        middle = math.exp(bucket * _GROWTH)
        return min(max(middle if middle > 2 * _SMALLEST else 0.0, self.min), self.max)


@dataclass(eq=False)
class _Timer:
    owner: "MetricsCollector"
    name: str
    started: float
    running: bool = True


_timers: ContextVar[tuple[_Timer, ...]] = ContextVar("spanloom-timers", default=())


class MetricsCollector:
    """Records on OpenTelemetry instruments. With no SDK it exports nothing, and `histogram_stats` still works.

    A name that OpenTelemetry does not allow raises `UserError`. A value that cannot be recorded is dropped and counted,
    since it may first turn up in production.
    """

    def __init__(self, name: str = "spanloom.application", meter_provider: metrics.MeterProvider | None = None) -> None:
        self._meter = metrics.get_meter(name, meter_provider=meter_provider)
        self._instruments: dict[tuple[str, str], Any] = {}
        self._start()
        runtime.forks.in_child(self._start)

    def _start(self) -> None:
        self._lock = threading.RLock()
        self._distributions: dict[str, _Distribution] = {}

    def increment(self, name: str, value: float = 1, labels: Labels | None = None) -> None:
        if counter := self._instrument("counter", name, value):
            counter.add(_number(value), labels)

    def set_gauge(self, name: str, value: float, labels: Labels | None = None) -> None:
        if gauge := self._instrument("gauge", name, value):
            gauge.set(_number(value), labels)

    def observe(self, name: str, value: float, labels: Labels | None = None, *, unit: str = "") -> None:
        if histogram := self._instrument("histogram", name, value, unit):
            histogram.record(_number(value), labels)
            with self._lock:
                if name not in self._distributions:
                    self._distributions[name] = _Distribution()
                self._distributions[name].add(float(value))

    def start_timer(self, name: str) -> None:
        """Start a timer for this thread or asyncio task. Timers of one name nest."""
        running = [timer for timer in _timers.get() if timer.running][-_MAX_OPEN_TIMERS:]
        _timers.set((*running, _Timer(self, name, time.perf_counter())))

    def stop_timer(self, name: str, labels: Labels | None = None) -> float | None:
        """Record and return the milliseconds since this thread or task started the timer; None if it did not."""
        now = time.perf_counter()
        with self._lock:
            for timer in reversed(_timers.get()):
                if timer.running and timer.owner is self and timer.name == name:
                    timer.running = False
                    break
            else:
                warn_once("timer", "stop_timer(%r) has no start_timer in the same thread or task", name)
                return None
        elapsed = (now - timer.started) * 1000
        self.observe(name, elapsed, labels, unit="ms")
        return elapsed

    def histogram_stats(self, name: str) -> HistogramStats:
        """What this collector observed in this process, over all labels. Percentiles are within 1%."""
        with self._lock:
            if not (seen := self._distributions.get(name)):
                return HistogramStats(count=0, min=None, max=None, avg=None, p50=None, p95=None, p99=None)
            count = seen.buckets.total()
            p50, p95, p99 = map(seen.percentile, (50, 95, 99))
            return HistogramStats(
                count=count, min=seen.min, max=seen.max, avg=seen.sum / count, p50=p50, p95=p95, p99=p99
            )

    def _instrument(self, kind: str, name: str, value: object, unit: str = "") -> Any:
        """The instrument, or None if the value cannot go on it."""
        if (kind, name) not in self._instruments:
            if not isinstance(name, str) or not _NAME.fullmatch(name):
                raise UserError(f"metric name {name!r} must be a letter and then up to 254 of A-Z a-z 0-9 _ . / -")
            if len(self._instruments) >= _MAX_NAMES:
                lost("measurement", "too many metric names")
                return None
            self._instruments[kind, name] = getattr(self._meter, f"create_{kind}")(name, unit)
        lowest = -(2**63) if kind == "gauge" else 0
        if isinstance(value, Real | Decimal) and lowest <= _number(value) < 2**63:
            return self._instruments[kind, name]
        lost("measurement", "not a number in range")
        return None


def _number(value: SupportsFloat) -> float:
    """A Decimal or a NumPy number as one that exporters can encode."""
    return value + 0 if isinstance(value, int) else float(value)
