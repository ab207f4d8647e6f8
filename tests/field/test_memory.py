"""What stays in memory after work is done or abandoned. benchmarks/memory.py measures the same work at full length."""

import gc
import tracemalloc
from collections import Counter
from importlib import import_module

import pytest
from field.workloads import WORKLOADS, prompt

from spanloom.core.frozen import Frozen

pytestmark = pytest.mark.end_to_end

MODES = {"off": {}, "on": {"snapshot_rate": 1}, "on failure": {"snapshot_on_failure": True}}
PER_CALL = {"Call", "Exchange", "ModelCall", "Operation", "Task", "Tap", "Frozen", "SpanRecord", "OpenRun", "_Span"}


def alive():
    gc.collect()
    return Counter(name for each in gc.get_objects() if (name := type(each).__name__) in PER_CALL)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("name", WORKLOADS)
def test_nothing_is_kept_for_each_call(spans, configure, monkeypatch, name, mode):
    configure(**MODES[mode])
    # A few open tasks, in place of thousands.
    monkeypatch.setattr(import_module("spanloom.runtime.open_tasks"), "_MAX_OPEN_BYTES", 20_000)
    step = WORKLOADS[name]()

    def after(numbers):
        for number in numbers:
            step(prompt(number, 200))
        gc.collect()
        assert len(spans.of_type("llm_call")) == len(numbers)
        spans.clear()
        return alive()

    settled = after(range(10))
    assert (after(range(10, 60)) - settled).total() < 10


def test_held_content_takes_the_memory_that_it_is_counted_at():
    text = prompt(1, 60_000)
    tracemalloc.start()
    try:
        held = Frozen(text)
        taken, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert taken < 1.5 * len(held.data)
