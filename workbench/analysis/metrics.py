"""The numbers that every task has, and how a change in one is tested and worded."""

from dataclasses import dataclass, replace
from typing import Literal

from spanloom.core.errors import UserError
from spanloom.workbench.analysis.intervals import Interval, Sample, mean_difference, rate_difference
from spanloom.workbench.store.core import Store
from spanloom.workbench.store.measures import SCORE
from spanloom.workbench.store.queries.samples import score_names

Unit = Literal["count", "usd", "seconds", "rate", "score"]
Verdict = Literal["better", "worse", "unclear"]
ADDS_UP = ("tokens", "cost")  # the metrics whose total means something
SIZES = ("count", "usd", "seconds")
"""The units of metrics that a change multiplies."""
FEW_TASKS = 30
FALSE_ALARMS = 0.025
"""In any cell of a table of verdicts, so each gets a share. It is half of the 5% promised, since no model is exact."""
_NEGLIGIBLE = 0.02  # of a size


@dataclass(frozen=True)
class TaskMetric:
    name: str
    label: str
    unit: Unit
    higher_is_better: bool = False
    is_evaluation: bool = False

    @property
    def measure(self) -> str:
        """What the store calls it."""
        return SCORE * self.is_evaluation + self.name

    def difference(self, before: Sample, after: Sample, confidence: float = 0.95) -> Interval | None:
        return (rate_difference if self.unit == "rate" else mean_difference)(before, after, confidence)

    def verdict(self, before: float, change: Interval | None) -> Verdict:
        if not (change and change.excludes_zero and abs(change.value) > _NEGLIGIBLE * before * (self.unit in SIZES)):
            return "unclear"
        return "better" if (change.value > 0) == self.higher_is_better else "worse"


METRICS = {
    metric.name: metric
    for metric in (
        TaskMetric("tokens", "tokens per task", "count"),
        TaskMetric("cost", "cost per task", "usd"),
        TaskMetric("latency", "latency", "seconds"),
        TaskMetric("steps", "steps per task", "count"),
        TaskMetric("success", "success", "rate", higher_is_better=True),
        TaskMetric("completion", "completion", "rate", higher_is_better=True),
        TaskMetric("failures", "failed tasks", "rate"),
        TaskMetric("tool_failures", "tasks with a failing tool", "rate"),
        TaskMetric("security", "tasks with a security event", "rate"),
        TaskMetric("score", "lowest evaluation score", "score", higher_is_better=True),
        TaskMetric("checks", "tasks that fail a check", "rate"),
        TaskMetric("trajectory", "trajectory score", "score", higher_is_better=True),
    )
}


def score_metric(name: str) -> TaskMetric:
    return replace(METRICS["score"], name=name, label=f"{name} score", is_evaluation=True)


def metric_named(store: Store, name: str) -> TaskMetric:
    """One of `METRICS`, or an evaluation by its name."""
    if name in METRICS:
        return METRICS[name]
    if name not in (names := score_names(store)):
        raise UserError(f"{name!r} is not a metric; choose from {', '.join([*METRICS, *names[:20]])}")
    return score_metric(name)


@dataclass(frozen=True)
class Delta:
    """A metric's mean on two sets of tasks."""

    metric: str
    label: str
    unit: Unit
    before: float
    after: float
    before_count: int
    after_count: int
    interval: Interval | None  # of after minus before; None if there are too few tasks
    verdict: Verdict

    @property
    def change(self) -> str:
        return show_change(self.before, self.after, self.unit)

    @property
    def margin(self) -> str | None:
        """The interval, in the terms of `change`."""
        if self.interval is None:
            return None
        low, high = (self.before + end for end in (self.interval.low, self.interval.high))
        if self.unit != "score":  # to what is possible
            low, high = max(low, 0), min(high, 1) if self.unit == "rate" else high
        return f"{show_change(self.before, low, self.unit)} to {show_change(self.before, high, self.unit)}"


def delta(metric: TaskMetric, before: Sample, after: Sample, confidence: float) -> Delta:
    interval = metric.difference(before, after, confidence)
    means, counts = (before.mean, after.mean), (before.count, after.count)
    return Delta(
        metric.name, metric.label, metric.unit, *means, *counts, interval, metric.verdict(before.mean, interval)
    )


def show(value: float | None, unit: Unit) -> str:
    if value is None:
        return "-"
    if unit == "usd":
        return f"${value:,.2f}" if abs(value) >= 1 or not value else f"${value:.{4 if abs(value) >= 0.01 else 6}f}"
    if unit == "seconds":
        return f"{value:,.2f} s" if abs(value) >= 1 else f"{value * 1000:.3g} ms" if value < 0.999 else "1.00 s"
    if unit == "count":
        return f"{value:,.0f}" if abs(value) >= 100 or value == int(value) else f"{value:.1f}"
    return f"{value:.1%}" if unit == "rate" else f"{value:.2f}"


def show_change(before: float, after: float, unit: Unit) -> str:
    """In points for a rate, as a difference for a score, and otherwise in percent."""
    if unit == "rate":
        return f"{(after - before) * 100:+z.1f} pt"
    if unit == "score":
        return f"{after - before:+z.2f}"
    return f"{after / before - 1:+z.0%}" if before else f"{'-+'[after >= 0]}{show(abs(after), unit)}"
