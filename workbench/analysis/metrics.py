"""The numbers that every task has, and how a change in one is tested and worded."""

from dataclasses import dataclass, replace
from typing import Literal

from spanloom.core.errors import UserError
from spanloom.workbench.analysis.intervals import Interval, Sample, mean_difference, rate_difference
from spanloom.workbench.analysis.kinds import FAILED
from spanloom.workbench.store.core import Store

Unit = Literal["count", "usd", "seconds", "rate", "score"]
Verdict = Literal["better", "worse", "unclear"]
ADDS_UP = ("tokens", "cost")  # the metrics whose total means something
FEW_TASKS = 30


@dataclass(frozen=True)
class Metric:
    name: str
    label: str
    unit: Unit
    sql: str  # its value for a row of `tasks`; NULL where unknown
    higher_is_better: bool = False

    @property
    def sums(self) -> str:
        """The three columns of a `Sample`."""
        return f"count({self.sql}), total({self.sql}), total(1.0 * ({self.sql}) * ({self.sql}))"

    def difference(self, before: Sample, after: Sample, confidence: float = 0.95) -> Interval | None:
        return (rate_difference if self.unit == "rate" else mean_difference)(before, after, confidence)


def _once_ended(sql: str) -> str:
    return f"CASE WHEN tasks.status != 'pending' THEN {sql} END"


SUCCEEDED = f"(tasks.status = 'success' AND NOT {FAILED})"
METRICS = {
    metric.name: metric
    for metric in (
        Metric("tokens", "tokens per task", "count", "tasks.tokens"),
        Metric("cost", "cost per task", "usd", "tasks.cost"),
        Metric("latency", "latency", "seconds", "tasks.seconds"),
        Metric("steps", "steps per task", "count", "tasks.steps"),
        Metric("success", "task success", "rate", _once_ended(SUCCEEDED), higher_is_better=True),
        Metric("failures", "failed tasks", "rate", _once_ended(FAILED)),
        Metric("tool_failures", "tasks with a failing tool", "rate", "tasks.tool_failures > 0"),
        Metric("security", "tasks with a security event", "rate", "tasks.security_events > 0"),
        Metric("score", "lowest evaluation score", "score", "tasks.lowest_score", higher_is_better=True),
        Metric("checks", "tasks that fail a check", "rate", "tasks.failed_checks > 0"),
        Metric("trajectory", "trajectory score", "score", "tasks.trajectory_score", higher_is_better=True),
    )
}


def score_metric(name: str) -> Metric:
    literal = f"CAST(x'{name.encode(errors='replace').hex()}' AS TEXT)"  # any name stays text
    sql = f"(SELECT avg(s.score) FROM scores s WHERE s.task = tasks.id AND s.name = {literal})"
    return replace(METRICS["score"], name=name, label=f"{name} score", sql=sql)


def score_names(store: Store) -> list[str]:
    return [name for (name,) in store.query("SELECT DISTINCT name FROM scores WHERE score IS NOT NULL ORDER BY 1")]


def metric_named(store: Store, name: str) -> Metric:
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
    interval: Interval | None  # 95%, of after minus before; None if there are too few tasks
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
        if self.unit in ("count", "usd", "seconds") and self.before:
            return f"{low / self.before - 1:+.0%} to {high / self.before - 1:+.0%}"
        return f"{show_change(self.before, low, self.unit)} to {show_change(self.before, high, self.unit)}"


def delta(metric: Metric, before: Sample, after: Sample) -> Delta | None:
    if not (before.count and after.count):
        return None
    interval = metric.difference(before, after)
    verdict: Verdict = "unclear"
    if interval and interval.excludes_zero:
        verdict = "better" if (interval.value > 0) == metric.higher_is_better else "worse"
    means, counts = (before.mean, after.mean), (before.count, after.count)
    return Delta(metric.name, metric.label, metric.unit, *means, *counts, interval, verdict)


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
        return f"{(after - before) * 100:+.1f} pt"
    if unit == "score":
        return f"{after - before:+.2f}"
    return f"{after / before - 1:+.0%}" if before else f"{'-+'[after >= 0]}{show(abs(after), unit)}"
