"""The geometry of the overview's charts. Every position is a percentage, from the top left."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

from spanloom.workbench.analysis.anomalies import Anomaly
from spanloom.workbench.analysis.metrics import Unit, show
from spanloom.workbench.analysis.overview import Point

_IDLE_ZEROS = re.compile(r"(?:\.0+|(\.\d*?[1-9])0+)(?!\d)")


class Plot(NamedTuple):
    title: str
    unit: Unit
    series: dict[str, str]  # a field of `Point`, and its label; the second is drawn over the first
    metrics: tuple[str, ...]  # whose anomalies are shaded
    sort: str | None = None  # of the list that a column opens
    only: tuple[str | None, ...] = ()  # for bars: which tasks each series counts

    @property
    def bars(self) -> bool:
        return bool(self.only)


PLOTS = (
    Plot("Tasks", "count", {"tasks": "all", "failed": "failed"}, ("volume", "failures"), only=(None, "failed")),
    Plot("Tokens per task", "count", {"tokens_per_task": "mean"}, ("tokens",), "tokens"),
    Plot("Latency", "seconds", {"p95": "p95", "p50": "p50"}, ("latency",), "duration"),
    Plot("Cost per task", "usd", {"cost_per_task": "mean"}, ("cost",), "cost"),
    Plot(
        "Scores",
        "score",
        {"trajectory_score": "trajectory", "score": "evaluations"},
        ("trajectory", "score"),
        "score",
    ),
    Plot("Security events", "count", {"flagged": "tasks"}, ("security",), only=("security",)),
)


class Column(NamedTuple):
    point: Point
    left: float
    values: list[float | None]
    heights: list[float | None]


@dataclass(frozen=True)
class Chart:
    plot: Plot
    marks: list[str]  # the axis, from its top to 0; empty if no task has a value
    width: float  # of a column
    columns: list[Column]
    paths: list[str]
    bands: list[tuple[float, float]]  # left and width

    @property
    def sparse(self) -> bool:
        """Whether there are too few points to make a line that can be seen, so that each needs a mark."""
        return sum(any(value is not None for value in column.values) for column in self.columns) < 24


def chart(plot: Plot, points: Sequence[Point], anomalies: Sequence[Anomaly]) -> Chart:
    table = [[getattr(point, name) for name in plot.series] for point in points]
    known = [value for values in table for value in values if value is not None]
    top = _round_up(max(known, default=0), plot.unit)
    width = 100 / len(points)
    columns = [
        Column(point, round(at * width, 3), values, [_height(value, top) for value in values])
        for at, (point, values) in enumerate(zip(points, table, strict=True))
    ]
    paths = [] if plot.bars else [_path(columns, at, width) for at in range(len(plot.series))]

    def across(time_ns: int) -> float:
        # The last column may cover less time than the others, and is as wide.
        return min(100, max(0, round(width * (time_ns - points[0].since) / (points[0].until - points[0].since), 2)))

    shaded = [(across(each.since), across(each.until)) for each in anomalies if each.metric in plot.metrics]
    marks = [_IDLE_ZEROS.sub(r"\1", show(top * share, plot.unit)) for share in (1, 0.5)] + ["0"] if known else []
    return Chart(plot, marks, round(width, 3), columns, paths, [(left, right - left) for left, right in shaded])


def _height(value: float | None, top: float) -> float | None:
    return None if value is None else round(100 * max(0, value) / top, 2)


def _round_up(most: float, unit: Unit) -> float:
    """A round number whose half is round too."""
    if unit == "score" and most <= 1:
        return 1
    if most <= (2 if unit == "count" else 1e-9):
        return 2
    power = 10.0 ** math.floor(math.log10(most))
    steps = (2, 4, 6, 8, 10) if unit == "count" and most < 10 else (1, 1.2, 1.6, 2, 3, 4, 6, 8, 10)
    return next((step * power for step in steps if step * power >= most), most)


def _path(columns: list[Column], series: int, width: float) -> str:
    """A line that breaks where nothing is known. A lone point is a stroke of no length, which shows as a dot."""
    places = [
        None if (height := column.heights[series]) is None else f"{column.left + width / 2:.2f},{100 - height:.2f}"
        for column in columns
    ]
    return "".join(f"M{' '.join(filter(None, run))}h0" for known, run in groupby(places, bool) if known)
