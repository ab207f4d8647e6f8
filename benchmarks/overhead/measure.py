"""Runs the workers in turn, and turns their times into figures."""

import math
import random
import resource
import statistics
import subprocess
import time
from collections.abc import Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from typing import Any

from benchmarks.overhead.channel import Child
from benchmarks.overhead.contenders import BUILD, SPANLOOM, STOCK, Contender, environment
from benchmarks.overhead.workloads import WORKLOADS, Workload

Figures = dict[str, Any]
BASELINE, CONTROL = "untraced", "control"
QUEUE_SIZE = "65536"


@dataclass
class Record:
    rounds: list[float] = field(default_factory=list)
    """The calling thread's CPU for each operation, in µs, round by round."""
    latencies: list[float] = field(default_factory=list)
    background: float = 0.0


class Bench(ExitStack):
    """The receiver and the workers of one run."""

    def __init__(self, protocol: str, stack: str) -> None:
        super().__init__()
        self._stock = STOCK.on(stack)
        self._receiver = self.enter_context(closing(Child("receiver", self._stock.python, "receiver", environment())))
        self._env = environment() | {
            "OTEL_EXPORTER_OTLP_PROTOCOL": protocol,
            "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{self._receiver.call('listen', protocol)}",
            "OTEL_BSP_MAX_QUEUE_SIZE": QUEUE_SIZE,
            "OTEL_BLRP_MAX_QUEUE_SIZE": QUEUE_SIZE,
        }
        self._workers: dict[str, Child] = {}
        self._traced: dict[str, tuple[Contender, str]] = {}

    def add_untraced(self) -> None:
        for name in (BASELINE, CONTROL):
            self._add(name, self._stock.python, {})

    def add(self, contender: Contender, content: str, **settings: str) -> Child:
        name = f"{contender.name}.{content}"
        self._traced[name] = contender, content
        return self._add(name, contender.launched, {**contender.content[content], **settings})

    def _add(self, name: str, python: list[str], settings: Mapping[str, str]) -> Child:
        env = {**self._env, **settings, "OTEL_EXPORTER_OTLP_HEADERS": f"worker={name}"}
        self._workers[name] = self.enter_context(closing(Child(name, python, "worker", env)))
        return self._workers[name]

    def measure(self, key: str, rounds: int) -> Figures:
        workload = WORKLOADS[key]
        rounds, steps = plan(workload, rounds)
        per_round = steps // workload.steps_per_operation
        records = {name: Record() for name in self._workers}
        for name, worker in self._workers.items():
            worker.call("warm_up", key, warm_up_steps(workload))
            self._receiver.call("tally", name)
        for _ in range(rounds):
            for name, times in self._round(workload.turn, steps).items():
                records[name].rounds.append(sum(cpu for cpu, _ in times) / 1000 / per_round)
                records[name].latencies += [wall / 1000 for _, wall in times]
        operations = rounds * per_round
        for name, worker in self._workers.items():
            records[name].background = worker.call("finish") / 1000 / operations
        baseline = records.pop(BASELINE)
        added = {name: compare(record, baseline) for name, record in records.items()}
        for name, (contender, content) in self._traced.items():
            arrived = {what: count / operations for what, count in self._receiver.call("tally", name).items()}
            added[name] |= arrived | {"problems": problems(workload, contender, content, arrived)}
        return {"operations": operations, "untraced_us": trimmed_mean(baseline.rounds), "added": added}

    def _round(self, turn: int, steps: int) -> dict[str, list[tuple[int, int]]]:
        times: dict[str, list[tuple[int, int]]] = {name: [] for name in self._workers}
        for _ in range(steps // turn):
            for name in random.sample(list(times), len(times)):
                times[name] += self._workers[name].call("turn", turn)
        return times

    def start_up(self, contenders: list[Contender], runs: int) -> Figures:
        """The median time of an empty script under the launcher, from its start to its exit."""
        script = BUILD / "empty.py"
        script.touch()
        times: dict[str, list[tuple[float, float]]] = {each.name: [] for each in (STOCK, *contenders)}
        for _ in range(runs + 1):  # the first run writes bytecode
            for each in (STOCK, *contenders):
                wall, cpu = time.perf_counter(), children_cpu()
                subprocess.run([*each.launched, script], env=self._env, cwd=BUILD, check=True)
                times[each.name].append((time.perf_counter() - wall, children_cpu() - cpu))
        return {
            name: {
                "wall_ms": 1000 * statistics.median(wall for wall, _ in pairs[1:]),
                "cpu_ms": 1000 * statistics.median(cpu for _, cpu in pairs[1:]),
            }
            for name, pairs in times.items()
        }


def plan(workload: Workload, rounds: int) -> tuple[int, int]:
    """The rounds of this workload, and the steps in each: whole turns and whole operations."""
    return max(3, round(rounds * workload.share)), math.lcm(workload.turn, workload.steps_per_operation)


def warm_up_steps(workload: Workload) -> int:
    return workload.steps_per_operation if workload.steps_per_operation > 1 else 4 * workload.turn


def children_cpu() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def trimmed_mean(values: list[float]) -> float:
    cut = len(values) // 10
    return statistics.fmean(sorted(values)[cut : len(values) - cut])


def p99(values: list[float]) -> float:
    return statistics.quantiles(values, n=100, method="inclusive")[-1]


def compare(record: Record, baseline: Record) -> Figures:
    differences = [ours - theirs for ours, theirs in zip(record.rounds, baseline.rounds, strict=True)]
    background = record.background - baseline.background
    resampled = [trimmed_mean(random.choices(differences, k=len(differences))) for _ in range(1000)]
    low, *_, high = statistics.quantiles(resampled, n=40)
    return {
        "cpu_us": trimmed_mean(differences) + background,
        "interval_us": [low + background, high + background],
        "untrimmed_cpu_us": statistics.fmean(differences) + background,
        "background_us": background,
        "p99_us": p99(record.latencies) - p99(baseline.latencies),
    }


def problems(workload: Workload, contender: Contender, content: str, arrived: Mapping[str, float]) -> list[str]:
    """What is wrong with the export of an average operation. A peer may count a call twice; Spanloom may not."""
    found = []
    spans, marks = arrived["model_spans"], arrived["marks"]
    if spans < workload.model_calls or (contender.name == SPANLOOM.name and spans > workload.model_calls):
        found.append(f"{spans:g} model spans arrived for {workload.model_calls} calls")
    if content == "on" and marks < workload.marks:
        found.append(f"{marks:g} of {workload.marks} prompts and replies arrived")
    if content == "off" and marks:
        found.append(f"{marks:g} prompts and replies arrived with content off")
    return found
