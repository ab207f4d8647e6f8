"""The measured application. It knows nothing of who traces it."""

import cProfile
import gc
import os
import time

from opentelemetry import logs, metrics, trace

from benchmarks.overhead.channel import serve
from benchmarks.overhead.workloads import WORKLOADS, Scene


def flush() -> None:
    for provider in (trace.get_tracer_provider(), logs.get_logger_provider(), metrics.get_meter_provider()):
        if hasattr(provider, "force_flush"):
            provider.force_flush()


def other_threads() -> int:
    return time.process_time_ns() - time.thread_time_ns()


class Worker:
    def warm_up(self, workload: str, steps: int) -> None:
        self._steps = WORKLOADS[workload].steps(Scene())
        self.turn(steps)
        flush()
        # A full collection of the imported SDKs would land on one round at random.
        gc.collect()
        gc.freeze()
        if hasattr(os, "sched_setaffinity"):
            os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
        self._other_threads = other_threads()

    def turn(self, steps: int) -> list[tuple[int, int]]:
        """The CPU time of this thread and the wall time of each step, in nanoseconds."""
        times = []
        for step in (next(self._steps) for _ in range(steps)):
            wall, cpu = time.perf_counter_ns(), time.thread_time_ns()
            step()
            times.append((time.thread_time_ns() - cpu, time.perf_counter_ns() - wall))
        return times

    def finish(self) -> int:
        """Flush, and return the CPU time of that and of all other threads since the warm-up."""
        started = time.thread_time_ns()
        flush()
        return time.thread_time_ns() - started + other_threads() - self._other_threads

    def profile(self, steps: int, path: str) -> None:
        profiler = cProfile.Profile()
        for _ in range(steps):
            profiler.runcall(next(self._steps))
        profiler.runcall(flush)
        profiler.dump_stats(path)


if __name__ == "__main__":
    serve(Worker())
