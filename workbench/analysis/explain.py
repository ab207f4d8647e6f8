"""Says why a metric moved between two periods."""

from dataclasses import dataclass, replace

import numpy as np

from spanloom.core.errors import UserError
from spanloom.workbench.analysis.attribution import Periods, Suspect, attribute
from spanloom.workbench.analysis.causes import Cause, described
from spanloom.workbench.analysis.cohort import Cohort
from spanloom.workbench.analysis.dimensions import whatever_the_outcome
from spanloom.workbench.analysis.effects import EVERYTHING
from spanloom.workbench.analysis.intervals import Interval, Sample
from spanloom.workbench.analysis.metrics import (
    ADDS_UP,
    FEW_TASKS,
    Delta,
    TaskMetric,
    Unit,
    metric_named,
    show,
    show_change,
)
from spanloom.workbench.analysis.periods import Period, chosen_periods, sampled
from spanloom.workbench.analysis.strata import on_one_thread
from spanloom.workbench.analysis.timeline import DAY, HOUR
from spanloom.workbench.store.core import Store
from spanloom.workbench.store.queries import conversations, samples
from spanloom.workbench.store.search import Filter

_NEGLIGIBLE = 0.03  # of the earlier mean
_OF_ONLY = {
    "failed": "failures",
    "root_cause": "failures",
    "tool_failures": "tool_failures",
    "security": "security",
    "findings": "trajectory",
}


@dataclass(frozen=True)
class Factor:
    """The factors multiply to the metric: to its total for tokens and cost, and to its mean for latency."""

    name: str  # `volume`, `steps` or `size`
    label: str
    unit: Unit
    before: float
    after: float

    @property
    def change(self) -> str:
        return show_change(self.before, self.after, self.unit)


@dataclass(frozen=True)
class Explanation:
    headline: str
    before: Period
    after: Period
    mean: Delta
    factors: list[Factor]
    causes: list[Cause]  # the largest first
    notes: list[str]
    tasks: dict[str, str]  # the filter that both periods share, as a query


@on_one_thread()
def explain(store: Store, wanted: Filter, name: str | None = None, baseline: Filter | None = None) -> Explanation:
    """`wanted.since` starts the later period, and the times of `baseline` bound the earlier. Both have defaults."""
    metric = metric_named(store, name or _asked_about(wanted))
    wanted, notes = whatever_the_outcome(wanted, keep_completed=metric.unit != "rate")
    before, after = chosen_periods(store, wanted, metric, baseline)
    sums = [samples.summed(store, period.of(wanted), metric.measure) for period in (before, after)]
    old, new = (Sample(*row[:3]) for row in sums)
    if metric.measure == "success":
        results = (conversations.success(store, period.of(wanted)) for period in (before, after))
        old, new = (Sample.of_hits(each.succeeded, each.judged) for each in results)
    cohort = _cohort(store, wanted, metric, {before: old.count, after: new.count})
    earlier, later = ((cohort.time_ns >= p.since) & (cohort.time_ns < p.until) for p in (before, after))
    if reason := cohort.shortfall(metric, {"before": earlier, "after": later}):
        raise UserError(f"{metric.label} cannot be compared: {reason}")
    known = ~np.isnan(cohort.values.get(metric.measure, np.full(len(cohort), np.nan)))
    periods = Periods(cohort, metric, earlier & known & ~later, later & known)
    if not (periods.before.any() and periods.after.any()):
        lacking = after if periods.before.any() else before
        raise UserError(f"no task from {lacking} alone has a value for {metric.label}")
    mean = _mean(periods, old, new)
    # Steady traffic is compared by the day; batches of runs as they are.
    batches = min(before.length, after.length) < HOUR
    by_day = not batches and abs(after.length / before.length - 1) >= 0.02
    suspects, factors = attribute(periods, mean.verdict != "unclear"), []
    if metric.name in ADDS_UP:
        label = "tasks" if (old.count, new.count) == (before.tasks, after.tasks) else "metered tasks"
        was, now = (each.count * (DAY / p.length if by_day else 1) for each, p in ((old, before), (new, after)))
        factors.append(Factor("volume", label + " a day" * by_day, "count", was, now))
        suspects += _volume(periods, now / was - 1, old.mean)
    if metric.name in (*ADDS_UP, "latency") and (old_steps := sums[0][3]) and (new_steps := sums[1][3]):
        sizes = old.total / old_steps, new.total / new_steps
        factors.append(Factor("steps", "steps per task", "count", old_steps / old.count, new_steps / new.count))
        factors.append(Factor("size", f"{metric.name} per step", metric.unit, *sizes))
    suspects = [each for each in suspects if abs(each.effect) > _NEGLIGIBLE * abs(old.mean)]
    _rank(suspects, mean, batches)
    window = replace(wanted, since=min(before.since, after.since), until=max(before.until, after.until))
    headline = _headline(metric, mean)
    if metric.name in ADDS_UP:
        headline += _totals(metric, old.total, new.total, (before, after) if by_day else None)
    causes = described(store, window, suspects, periods)
    return Explanation(
        headline, before, after, mean, factors, causes, notes, replace(wanted, since=None, until=None).query
    )


def _asked_about(wanted: Filter) -> str:
    """Someone who was looking at failed tasks wants to know why there are more of them."""
    if wanted.status == "failed" or wanted.failure_mode or wanted.error:
        return "failures"
    otherwise = "success" if wanted.result else "trajectory" if wanted.finding else "tokens"
    return next((_OF_ONLY[only] for only in wanted.all_only if only in _OF_ONLY), otherwise)


def _cohort(store: Store, wanted: Filter, metric: TaskMetric, known: dict[Period, int]) -> Cohort:
    """All tasks are sampled, for what they lack and what they ran on. If few have a value, so are those."""
    tasks = []
    for period, count in known.items():
        tasks += samples.having(store, period.of(wanted), sampled(period.tasks))
        if sampled(count) > 2 * sampled(period.tasks) and metric.name not in ADDS_UP:
            tasks += samples.having(store, period.of(wanted), sampled(count), metric.measure)
    return Cohort(store, tasks, [metric])


def _mean(periods: Periods, old: Sample, new: Sample) -> Delta:
    """The means of all tasks, with the margin that the sample's conversations give."""
    metric, change, shift = periods.metric, new.mean - old.mean, periods.between(periods.before, periods.after)
    found = Delta(metric.name, metric.label, metric.unit, old.mean, new.mean, old.count, new.count, None, "unclear")
    if not (shift and (margin := shift.interval(0.95))):
        return found
    interval = Interval(change, change + margin.low - margin.value, change + margin.high - margin.value)
    if not (interval.excludes_zero and margin.value * change > 0):
        return replace(found, interval=interval)
    return replace(found, interval=interval, verdict="better" if (change > 0) == metric.higher_is_better else "worse")


def _rank(suspects: list[Suspect], mean: Delta, batches: bool) -> None:
    """What pulled the other way comes last. Traffic swings from day to day, so volume leads only if it dominates."""
    others = max((abs(each.effect) for each in suspects if each.how != "volume"), default=0.0)
    rose = mean.after >= mean.before

    def order(suspect: Suspect) -> tuple[int, float]:
        if suspect.how == "volume":
            dominates = abs(suspect.effect) > max(2 * others, 0.4 * mean.before)
            leads = dominates and not batches and (suspect.effect > 0 or not rose)
            return (0 if leads else 3), 0.0
        return (4 if (suspect.effect > 0) != rose else 2 if suspect.how == "everywhere" else 1), -abs(suspect.effect)

    suspects.sort(key=order)


def _headline(metric: TaskMetric, mean: Delta) -> str:
    means = f"{show(mean.before, metric.unit)} to {show(mean.after, metric.unit)}"
    label = metric.label[0].upper() + metric.label[1:]
    few = min(mean.before_count, mean.after_count) < FEW_TASKS
    if mean.before == mean.after or (mean.verdict == "unclear" and not few):
        return f"{label} did not clearly change ({means})."
    return f"{label} {'rose' if mean.after > mean.before else 'fell'} {mean.change.lstrip('+-')}, from {means}."


def _totals(metric: TaskMetric, old: float, new: float, unequal: tuple[Period, Period] | None) -> str:
    was, now = show(old, metric.unit), show(new, metric.unit)
    if unequal:
        return f" The total was {was} in {unequal[0].duration}, and then {now} in {unequal[1].duration}."
    return f" The total went from {was} to {now} ({show_change(old, new, metric.unit)})."


def _volume(periods: Periods, growth: float, usual: float) -> list[Suspect]:
    """More or fewer tasks than chance gives, and the segment that brought most of them."""
    cohort, before, after = periods.cohort, periods.before, periods.after
    chance = 3 * np.sqrt(sum(1 / cohort.conversations(period) for period in (before, after)))
    if abs(np.log1p(growth)) < max(0.1, chance):
        return []
    nothing = np.zeros_like(after)
    suspect, best = Suspect(EVERYTHING, "volume", nothing, nothing, growth * usual), 0.3
    for trait, tasks in cohort.members.items():
        if trait.dimension in ("tenant", "workflow") and trait.name:
            was = tasks[before].mean()
            beyond_its_share = (tasks[after].mean() * (1 + growth) - was) / growth - was
            if beyond_its_share > best:
                best, suspect.trait, suspect.tasks = beyond_its_share, trait, tasks & after
    return [suspect]
