import asyncio
import math
import random
import threading
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from types import SimpleNamespace

import pytest
from opentelemetry.metrics import NoOpMeterProvider
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader

from spanloom.api import metrics as module
from spanloom.api.metrics import MetricsCollector
from spanloom.core import guard
from spanloom.core.errors import UserError


@pytest.fixture
def collector():
    return MetricsCollector(meter_provider=NoOpMeterProvider())


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=0, perf_counter=lambda: clock.now)
    monkeypatch.setattr(module, "time", clock)
    return clock


def test_it_records_on_instruments(clock):
    reader = InMemoryMetricReader()
    collector = MetricsCollector(meter_provider=MeterProvider([reader], shutdown_on_exit=False))
    collector.increment("calls")
    collector.increment("calls", Decimal("1.5"))
    collector.set_gauge("balance", 4, {"queue": "a"})
    collector.set_gauge("balance", -2, {"queue": "a"})
    collector.start_timer("tool")
    clock.now = 2
    collector.stop_timer("tool")
    calls, balance, tool = reader.get_metrics_data().resource_metrics[0].scope_metrics[0].metrics
    assert calls.data.data_points[0].value == 2.5
    assert [(p.value, p.attributes) for p in balance.data.data_points] == [(-2, {"queue": "a"})]
    assert (tool.unit, tool.data.data_points[0].sum) == ("ms", 2000)


@pytest.mark.parametrize("count", [1, 2, 100, 50_000])
def test_percentiles_are_within_one_percent_in_bounded_memory(collector, count):
    rng = random.Random(count)
    seen = sorted(rng.lognormvariate(5, 2) for _ in range(count))
    for value in seen:
        collector.observe("latency", value)
    exact = {f"p{p}": seen[math.ceil(count * p / 100) - 1] for p in (50, 95, 99)}
    exact |= {"count": count, "min": seen[0], "max": seen[-1], "avg": sum(seen) / count}
    assert collector.histogram_stats("latency") == pytest.approx(exact, rel=0.01)
    assert len(collector._distributions["latency"].buckets) < 1000


def test_nothing_seen_is_not_zero_and_zero_is(collector):
    assert collector.histogram_stats("x") == {"count": 0} | dict.fromkeys(("min", "max", "avg", "p50", "p95", "p99"))
    for value in (0, 0, 5):
        collector.observe("x", value)
    assert collector.histogram_stats("x")["p50"] == 0


def test_tasks_have_their_own_timers(collector, clock):
    async def timed(start):
        clock.now = start
        collector.start_timer("tool")
        await asyncio.sleep(0)
        clock.now = 10
        return collector.stop_timer("tool")

    async def main():
        return await asyncio.gather(*map(timed, (1, 2, 3)))

    assert asyncio.run(main()) == [9000, 8000, 7000]


def test_threads_have_their_own_timers(collector, clock):
    barrier, turn = threading.Barrier(4, lambda: setattr(clock, "now", 10)), threading.Lock()

    def timed(start):
        with turn:
            clock.now = start
            collector.start_timer("tool")
        barrier.wait()
        return collector.stop_timer("tool")

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(timed, range(4))) == [10000, 9000, 8000, 7000]


def test_timers_nest_and_stop_once(collector, clock):
    for clock.now in (1, 2):
        collector.start_timer("step")
    assert [collector.stop_timer("step") for _ in range(3)] == [0, 1000, None]


@pytest.mark.parametrize("value", [None, "3", -1, math.nan, math.inf, 10**30, Decimal("NaN")])
def test_a_bad_value_is_dropped_and_counted(collector, value):
    before = guard.losses["measurement", "not a number in range"]
    collector.observe("x", value)
    assert collector.histogram_stats("x")["count"] == 0
    assert guard.losses["measurement", "not a number in range"] == before + 1


def test_a_bad_name_is_named(collector):
    with pytest.raises(UserError, match="'tool time'"):
        collector.increment("tool time")
