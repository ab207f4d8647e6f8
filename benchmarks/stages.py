"""Where the SDK's CPU goes: `python -m benchmarks.stages [WORKLOAD...]`.

One process alternates between traced and untraced turns, and then runs the gate's stages itself, timing each. Nothing
is sent. The caches are warmer than in `benchmarks.overhead`, so the sums are lower.
"""

import gc
import statistics
import sys
import threading
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from time import thread_time_ns
from typing import Any

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))  # for the scripted replies

from opentelemetry import metrics
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader

from benchmarks.overhead.workloads import WORKLOADS, Scene, Steps
from spanloom import settings, startup
from spanloom.backends.encoding import encode_request
from spanloom.core.recorder import Sweep
from spanloom.processors import pipeline
from spanloom.runtime import runtime

ROUNDS = 30
PARTS = ("Calling thread", "Late reading", "Scan and redact", "Metrics", "Other stages", "Encoding")
PART_OF_STAGE = dict.fromkeys(("SecurityEvents", "Render", "Redact"), PARTS[2]) | {"SpanMetrics": PARTS[3]}


def timed(work: Callable[[], Any]) -> tuple[int, Any]:
    start = thread_time_ns()
    result = work()
    return thread_time_ns() - start, result


def turn(steps: Steps, count: int) -> int:
    return sum(timed(next(steps))[0] for _ in range(count))


def one_round(traced: Steps, untraced: Steps, count: int, recorder: Any) -> Counter[str]:
    worker, spent = recorder.worker, Counter[str]()
    runtime.recorder = None
    spent[PARTS[0]] -= turn(untraced, count)
    runtime.recorder = recorder
    spent[PARTS[0]] += turn(traced, count)
    spent[PARTS[1]] += timed(partial(runtime.sweep, Sweep.FLUSH))[0]
    spent[PARTS[4]], records = timed(lambda: [worker._to_record(span) for span in worker._queue])
    worker._queue.clear()
    worker._bytes = 0
    for stage in worker.stages:
        time, records = timed(partial(pipeline.run, [stage], records))
        spent[PART_OF_STAGE.get(type(stage).__name__, PARTS[4])] += time
    spent[PARTS[5]] += timed(partial(encode_request, records))[0]
    return spent


def main() -> None:
    metrics.set_meter_provider(MeterProvider([InMemoryMetricReader()]))
    settings.use(settings.Settings(exporters=()))
    startup.start()
    recorder: Any = runtime.recorder
    recorder.worker._asleep = threading.Lock()  # so that no thread starts: this one does its work
    print(f"| µs | Content | {' | '.join(PARTS)} |\n|---|---|{'--:|' * len(PARTS)}")
    for key in sys.argv[1:] or ("chat", "chat-60k", "openai-stream", "langgraph", "tool-loop"):
        workload = WORKLOADS[key]
        count = max(workload.turn * 4, workload.steps_per_operation)
        for rate in (0.0, 1.0):
            settings.use(replace(settings.current(), snapshot_rate=rate))
            measure = partial(one_round, workload.steps(Scene()), workload.steps(Scene()), count, recorder)
            measure()
            gc.freeze()
            rounds = [measure() for _ in range(ROUNDS)]
            scale = workload.steps_per_operation / count / 1000
            cells = " | ".join(f"{statistics.median(each[part] for each in rounds) * scale:,.0f}" for part in PARTS)
            print(f"| {workload.title} | {'on' if rate else 'off'} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
