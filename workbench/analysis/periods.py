"""Chooses the two periods to compare. They follow the data, not the clock."""

import math
from bisect import bisect_left
from collections import defaultdict
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise

from spanloom.core.errors import UserError
from spanloom.workbench.analysis.intervals import Sample
from spanloom.workbench.analysis.metrics import FEW_TASKS, TaskMetric
from spanloom.workbench.analysis.timeline import DAY, HOUR
from spanloom.workbench.store.connection import Row
from spanloom.workbench.store.core import Store
from spanloom.workbench.store.queries import samples
from spanloom.workbench.store.queries.timeline import extent
from spanloom.workbench.store.search import Filter
from spanloom.workbench.store.times import counted, format_time

MAX_SAMPLE = 6000
_LOOK_BACK = 28 * DAY
_SIGMAS = 5.0  # high, since the best of many splits is tested
_CANDIDATES = 2000
_ROUGHLY = 60  # conversations


@dataclass(frozen=True)
class Period:
    since: int
    until: int
    tasks: int

    @property
    def length(self) -> int:
        return self.until - self.since

    @property
    def duration(self) -> str:
        return f"{self.length / DAY:.1f} days" if self.length >= 2 * DAY - HOUR else f"{self.length / HOUR:.1f} hours"

    def of(self, wanted: Filter) -> Filter:
        return replace(wanted, since=self.since, until=self.until)

    def __str__(self) -> str:
        return f"{format_time(self.since)} to {format_time(self.until)} ({counted(self.tasks, 'task')})"


def sampled(tasks: int) -> float:
    """The share of so many that makes a sample of about `MAX_SAMPLE`."""
    return MAX_SAMPLE / max(tasks, MAX_SAMPLE)


def period_of(store: Store, wanted: Filter, since: int, until: int) -> Period:
    since, until = since - since % 1000, until + -until % 1000  # whole microseconds, which a link can name
    return Period(since, until, store.count(replace(wanted, since=since, until=until)))


def chosen_periods(store: Store, wanted: Filter, metric: TaskMetric, baseline: Filter | None) -> tuple[Period, Period]:
    """`wanted.since` starts the later period, and the times of `baseline` bound the earlier."""
    given = baseline if baseline and (baseline.since is not None or baseline.until is not None) else None
    since = wanted.since if wanted.since is not None or not given else given.until
    if since is None and not given:
        if periods := latest_periods(store, wanted, metric):
            return periods
        raise UserError("there are not two periods to compare: fewer than two tasks match")
    if since is None:
        raise UserError("say where the earlier period ends, or where the later one starts")
    if (wanted.until is not None and wanted.until <= since) or not (
        held := extent(store, replace(wanted, since=since))
    ):
        raise UserError("no task matches in the later period")
    after = period_of(store, wanted, since, held[1])
    if not given:
        before = period_before(store, wanted, after)
    elif (until := since if given.until is None else given.until) > (given.since or 0):
        held = extent(store, replace(wanted, since=given.since, until=until))
        before = period_of(store, wanted, *held) if held else None
    else:
        raise UserError("the baseline must start before it ends")
    if not before:
        raise UserError("no task matches in the earlier period; let the later period start later, or give it no start")
    return before, after


def period_before(store: Store, wanted: Filter, after: Period, floor: int = 0) -> Period | None:
    """As long as `after` and just before it; or, if that holds next to nothing, as many tasks as `after` has."""
    if not (earlier := extent(store, replace(wanted, since=floor, until=after.since))):
        return None
    first, end = earlier
    before = period_of(store, wanted, max(first, after.since - after.length), after.since)
    if before.tasks >= after.tasks / 2 and after.length >= HOUR:
        return before
    found = store.find(replace(wanted, since=first, until=end), limit=1, offset=max(after.tasks, FEW_TASKS) - 1)
    return period_of(store, wanted, found[0].start_ns if found else first, end)


def latest_periods(store: Store, wanted: Filter, metric: TaskMetric | None = None) -> tuple[Period, Period] | None:
    """Since the metric's last clear shift against before it. Without one: the last week, day or batch of runs."""
    if not (whole := extent(store, wanted)):
        return None
    first, end = whole
    recent = period_of(store, wanted, max(first, end - _LOOK_BACK), end)
    if recent.since > first:  # a batch from long ago may be all that there is to compare with
        earlier = store.find(replace(wanted, until=recent.since), limit=1, offset=min(recent.tasks, MAX_SAMPLE))
        recent = period_of(store, wanted, earlier[0].start_ns if earlier else first, end)
    rows = samples.in_time(store, recent.of(wanted), sampled(recent.tasks // 2), metric.measure if metric else None)
    if len({row[0] for row in rows}) < 2:
        return None
    conversations, arrivals = _by_conversation(rows), _arrivals(rows)
    shifts = [_at_a_release(shift, arrivals, conversations) for shift in _shifts(conversations)]
    split = shifts[-1] if shifts else _boundary([row[0] for row in rows], arrivals, end)
    after = period_of(store, wanted, split, end)
    before = period_before(store, wanted, after, shifts[-2] if len(shifts) > 1 else wanted.since or 0)
    return (before, after) if before else None


def _by_conversation(tasks: list[Row]) -> list[tuple[int, float]]:
    """When each began, and its mean. One that changes version or goes on another day counts again."""
    turns: defaultdict[object, list[tuple[int, float]]] = defaultdict(list)
    for time, value, version, conversation in tasks:
        if value is not None:
            turns[conversation, version, time // DAY].append((time, value))
    return [(own[0][0], sum(value for _, value in own) / len(own)) for own in turns.values()]


def _arrivals(tasks: list[Row]) -> list[int]:
    """When each prompt version was first used."""
    return sorted({version: time for time, _, version, _ in reversed(tasks)}.values())


def _at_a_release(shift: int, arrivals: list[int], conversations: list[tuple[int, float]]) -> int:
    """The values place a shift only roughly. If a version arrived about then, that is when."""
    at = bisect_left(conversations, (shift,))
    reach = min(_ROUGHLY, at // 8, (len(conversations) - at) // 8)
    near = [time for time in arrivals if conversations[at - reach][0] <= time <= conversations[at + reach][0]]
    return min(near, key=lambda time: abs(time - shift), default=shift)


def _boundary(times: list[int], arrivals: list[int], end: int) -> int:
    gaps = sorted((later - earlier, later) for earlier, later in pairwise(times))
    span = end - times[0]
    if gaps[-1][0] > span / 2:
        return gaps[-1][1]
    if span >= 2 * DAY - HOUR:
        return end - (7 * DAY if span >= 13 * DAY else DAY)
    if 1 < len(arrivals) <= max(2, len(times) // 2) and arrivals[-1] > times[min(9, len(times) // 4)]:
        return arrivals[-1]
    return gaps[-1][1] if len(gaps) < 2 or gaps[-1][0] > 3 * gaps[-2][0] else times[0] + (span + 1) // 2


def _shifts(tasks: list[tuple[int, float]]) -> list[int]:
    """The times at which the level changed: the clearest, then the clearest after that, and so on."""
    times = [time for time, _ in tasks]
    values = [math.copysign(abs(value) ** 0.5, value) for _, value in tasks]  # so that a few huge tasks do not decide
    totals, squares = [0.0, *accumulate(values)], [0.0, *accumulate(value * value for value in values)]
    # Within a day, the time of day alone moves a metric.
    seasonal = bool(times) and times[-1] - times[0] >= DAY

    def part(start: int, end: int) -> Sample:
        return Sample(end - start, totals[end] - totals[start], squares[end] - squares[start])

    def clarity(start: int, at: int) -> float:
        old, new = part(start, at), part(at, len(values))
        brief = seasonal and min(times[at] - times[start], times[-1] - times[at]) < DAY
        gap = abs(new.mean - old.mean)
        if times[at] == times[at - 1] or gap <= max(abs(old.mean), abs(new.mean)) * (0.15 if brief else 0.03):
            return 0.0
        within = (old.variance * (old.count - 1) + new.variance * (new.count - 1)) / (old.count + new.count - 2)
        error = math.sqrt(sum(max(within, side.variance) / side.count for side in (old, new)))
        return gap / error if error else math.inf

    shifts: list[int] = []
    start = 0
    while (count := len(values) - start) >= 4:
        edge = max(2, min(count // 10, 50))
        splits = range(start + edge, len(values) - edge + 1, count // _CANDIDATES + 1)
        best, at = max((clarity(start, at), at) for at in splits)
        if best < _SIGMAS * (2 if count < 20 or shifts else 1):
            break
        shifts.append(times[start := at])
    return shifts
