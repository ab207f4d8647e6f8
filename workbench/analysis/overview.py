"""Totals, a time series and anomalies, from one pass over the tasks."""

from collections import Counter
from dataclasses import dataclass

from spanloom.workbench.analysis.anomalies import Anomaly, anomalies_in
from spanloom.workbench.analysis.intervals import percentiles
from spanloom.workbench.analysis.timeline import Cell, merged, timeline
from spanloom.workbench.store.core import Store
from spanloom.workbench.store.queries.conversations import success
from spanloom.workbench.store.results import Success
from spanloom.workbench.store.search import Filter


@dataclass(frozen=True)
class Point:
    """The tasks that started in a stretch of time. None means that none of them says."""

    since: int
    until: int
    tasks: int
    failed: int
    flagged: int  # tasks with a security event
    unpriced: int  # tasks whose cost lacks a call
    completion_rate: float | None
    tokens: float | None
    tokens_per_task: float | None
    cost: float | None
    cost_per_task: float | None
    p50: float | None  # seconds
    p95: float | None
    p99: float | None
    score: float | None  # the mean of each task's lowest evaluation score
    trajectory_score: float | None


@dataclass(frozen=True)
class Overview:
    total: Point
    success: Success
    series: list[Point]  # of equal length, with no gaps
    anomalies: list[Anomaly]
    silent_since: int | None  # the last task's start, if traffic has stopped


def overview(store: Store, wanted: Filter, points: int = 60) -> Overview | None:
    """None if no task matches. The series has at most `points` points."""
    line = timeline(store, wanted)
    if not (cells := line.cells + line.gap):
        return None
    each = -(-len(cells) // points)
    series = [_point(cells[at : at + each]) for at in range(0, len(cells), each)]
    return Overview(_point(cells), success(store, wanted), series, anomalies_in(line), line.silent_since)


def _point(cells: list[Cell]) -> Point:
    whole = merged(cells)
    durations: Counter[int] = Counter()
    for cell in cells:
        durations.update(cell.durations)
    p50, p95, p99 = [each / 1e6 for each in percentiles(durations, (0.5, 0.95, 0.99))] if durations else [None] * 3

    def mean(metric: str) -> float | None:
        return whole[metric].mean if whole[metric].count else None

    def total(metric: str) -> float | None:
        return whole[metric].total if whole[metric].count else None

    return Point(
        since=whole.start_ns,
        until=whole.end_ns,
        tasks=whole.tasks,
        failed=int(whole["failures"].total),
        flagged=int(whole["security"].total),
        unpriced=int(whole["unpriced"].total),
        completion_rate=mean("completion"),
        tokens=total("tokens"),
        tokens_per_task=mean("tokens"),
        cost=total("cost"),
        cost_per_task=mean("cost"),
        p50=p50,
        p95=p95,
        p99=p99,
        score=mean("score"),
        trajectory_score=mean("trajectory"),
    )
