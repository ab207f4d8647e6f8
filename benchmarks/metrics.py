"""CPU for a model span's metrics, against stock instruments, and for an exported log record.

Run it with `python -m benchmarks.metrics`.
"""

import logging
import time
from types import SimpleNamespace

from opentelemetry.sdk.logs import LoggerProvider
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader

from spanloom.backends.logs import OutboxProcessor
from spanloom.processors.logs import bridge, gate
from spanloom.processors.metrics import table
from spanloom.processors.metrics.producer import Producer
from spanloom.processors.metrics.stage import SpanMetrics
from spanloom.semconv import attributes as A
from spanloom.semconv.record import Scope, SpanRecord

LABELS = dict(zip(table.MODEL, ("chat", "openai", "gpt-4o-mini", "gpt-4o-mini-1", "api.openai.com", 443), strict=True))
USAGE = {A.INPUT_TOKENS: 120, A.OUTPUT_TOKENS: 30, A.COST: 0.0001, A.TOKENS_PER_SECOND: 60.0}


def report(name, action, times):
    def once():
        start = time.process_time()
        for _ in range(times):
            action()
        return (time.process_time() - start) / times

    print(f"{name}: {min(once() for _ in range(7)) * 1e6:.1f} µs")


def main():
    attributes = {A.SPAN_TYPE: "llm_call", A.STATUS: "success", **LABELS, **USAGE}
    record = SpanRecord(1, 1, 0, "chat", 0, 500_000_000, attributes, {}, Scope("spanloom"), native=True)
    Producer(stage := SpanMetrics())
    report("six points of a model span", lambda: stage(record), 20_000)

    meter = MeterProvider([InMemoryMetricReader()]).get_meter("stock")
    stock = [meter.create_histogram(f"h{n}").record for n in range(4)] + [meter.create_counter(n).add for n in "ab"]
    report("the same on stock instruments", lambda: [point(1, LABELS) for point in stock], 2000)

    provider = LoggerProvider()
    provider.add_log_record_processor(OutboxProcessor(SimpleNamespace(put=lambda body, count: None)))
    gate.join(provider)
    bridge.install(provider)
    logging.root.addHandler(logging.NullHandler())
    report("a log record, redacted and encoded", lambda: logging.warning("order %d was refunded", time.time_ns()), 1000)


if __name__ == "__main__":
    main()
