"""Tasks summed over equal stretches of time: one pass that feeds the charts, the totals and the anomalies."""

import time
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from itertools import pairwise

from spanloom.workbench.analysis.intervals import Sample
from spanloom.workbench.store.core import Store
from spanloom.workbench.store.queries.timeline import TallyPart, extent, finest_step, tallies
from spanloom.workbench.store.search import Filter
from spanloom.workbench.store.totals import SUMMED, Tally

SECOND = 10**9
HOUR, DAY = 3600 * SECOND, 86400 * SECOND
_STEPS = [seconds * SECOND for seconds in (1, 5, 15, 60, 300, 900, 3600, 10800, 21600, 86400)]
_MAX_CELLS = 200
_HISTORY = 7  # periods, or days if that is less
_LONGEST_GAP = 4  # times the period of the tasks; a chart with more of it would hide them
_SHORT_PAUSE = 900 * SECOND


@dataclass(slots=True)
class Cell:
    start_ns: int
    end_ns: int
    tasks: int = 0
    samples: dict[str, Sample] = field(default_factory=dict)
    durations: Counter[int] = field(default_factory=Counter)  # tasks by microseconds

    def __getitem__(self, metric: str) -> Sample:
        return self.samples.get(metric) or Sample()


@dataclass(frozen=True)
class Timeline:
    step_ns: int
    history: list[Cell]  # before the period that was asked for
    cells: list[Cell]
    gap: list[Cell] = field(default_factory=list)  # empty ones, from the last task to now or the period's end
    silent_since: int | None = None  # the last task's start, if traffic has stopped
    goes_on: bool = False  # there are tasks after the period


def merged(cells: list[Cell]) -> Cell:
    whole = Cell(cells[0].start_ns, cells[-1].end_ns, sum(cell.tasks for cell in cells))
    filled = [cell for cell in cells if cell.tasks]
    for name in filled[0].samples if filled else ():
        whole.samples[name] = summed(cell.samples[name] for cell in filled)
    return whole


def summed(samples: Iterable[Sample]) -> Sample:
    count, total, squares = 0, 0.0, 0.0
    for sample in samples:
        count, total, squares = count + sample.count, total + sample.total, squares + sample.squares
    return Sample(count, total, squares)


def timeline(store: Store, wanted: Filter) -> Timeline:
    if not (period := extent(store, wanted)):
        return Timeline(HOUR, [], [])
    first, end = period
    span = end - first
    finest = finest_step(store, wanted)
    step = next(
        (step for step in _STEPS if step >= finest and span <= step * _MAX_CELLS),
        DAY * (span // (DAY * _MAX_CELLS) + 1),
    )
    history = []
    if wanted.since is not None:
        reach = max(0, wanted.since - min(_HISTORY * DAY, _HISTORY * _MAX_CELLS * step))
        if earlier := extent(store, replace(wanted, since=reach, until=wanted.since)):
            history = _cells(store, wanted, earlier[0], wanted.since, step, "sums")
    cells, now = _cells(store, wanted, first, end, step, "figures"), time.time_ns()
    until = min(now, wanted.period[1])
    starts = range(cells[-1].end_ns, until, step) if until - end <= _LONGEST_GAP * span else ()
    goes_on = until < now and bool(store.find(replace(wanted, since=until, until=None), limit=1))
    has_stopped = not goes_on and now - end > _pause(history + cells)
    gap = [Cell(start, start + step) for start in starts]
    return Timeline(step, history, cells, gap, end - 1 if has_stopped else None, goes_on)


def _pause(cells: list[Cell]) -> int:
    """How long traffic may rest before it counts as stopped: twice as long as it ever has, and at most a day."""
    busy = (cell.start_ns for cell in cells if cell.tasks)
    return min(max([_SHORT_PAUSE, *(2 * (later - earlier) for earlier, later in pairwise(busy))]), DAY)


def _cells(store: Store, wanted: Filter, since: int, until: int, step: int, part: TallyPart) -> list[Cell]:
    steps: defaultdict[int, Tally] = defaultdict(Tally)
    for start, tally in tallies(store, replace(wanted, since=since, until=until), step, part):
        steps[start // step].add(tally)
    cells = []
    for start in range(since - since % step, until, step):
        tally = steps[start // step]
        sums = (tally.sums[at : at + 3] for at in range(0, len(tally.sums), 3))
        samples = {name: Sample(int(count), *rest) for name, (count, *rest) in zip(SUMMED, sums, strict=False)}
        cells.append(Cell(start, start + step, tally.tasks, samples, tally.durations))
    return cells
