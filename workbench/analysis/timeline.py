"""Tasks summed over equal stretches of time: one pass that feeds the charts, the totals and the anomalies."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

import orjson

from spanloom.workbench.analysis.intervals import Sample
from spanloom.workbench.analysis.metrics import METRICS
from spanloom.workbench.store.core import Store
from spanloom.workbench.store.search import Filter

SECOND = 10**9
HOUR, DAY = 3600 * SECOND, 86400 * SECOND
_STEPS = [seconds * SECOND for seconds in (1, 5, 15, 60, 300, 900, 3600, 10800, 21600, 86400)]
_MAX_CELLS = 200
_HISTORY = 7  # periods, or days if that is less
_MEANS = ("tokens", "cost", "score", "trajectory")
_RATES = ("success", "failures", "tool_failures", "security", "checks")
# Rare events are counted under a filter, which costs nothing on the other rows.
_COLUMNS = ", ".join(
    [
        "count(*), count(*) FILTER (WHERE tasks.status != 'pending'), count(tasks.failed_checks)",
        "count(*) FILTER (WHERE tasks.unpriced_calls)",
        *(METRICS[name].sums for name in _MEANS),
        *(f"count(*) FILTER (WHERE {METRICS[name].sql})" for name in _RATES),
        "group_concat((tasks.end_ns - tasks.start_ns) / 1000)",
    ]
)


@dataclass(slots=True)
class Cell:
    start_ns: int
    end_ns: int
    tasks: int = 0
    unpriced: int = 0  # tasks whose cost lacks a call
    samples: dict[str, Sample] = field(default_factory=dict)
    microseconds: list[int] = field(default_factory=list)  # each task's duration

    def __getitem__(self, metric: str) -> Sample:
        return self.samples.get(metric) or Sample()


@dataclass(frozen=True)
class Timeline:
    step_ns: int
    history: list[Cell]  # before the period that was asked for
    cells: list[Cell]


def merged(cells: list[Cell]) -> Cell:
    whole = Cell(cells[0].start_ns, cells[-1].end_ns, sum(cell.tasks for cell in cells))
    whole.unpriced = sum(cell.unpriced for cell in cells)
    filled = [cell for cell in cells if cell.tasks]
    for name in filled[0].samples if filled else ():
        whole.samples[name] = summed(cell.samples[name] for cell in filled)
    return whole


def summed(samples: Iterable[Sample]) -> Sample:
    count, total, squares = 0, 0.0, 0.0
    for sample in samples:
        count, total, squares = count + sample.count, total + sample.total, squares + sample.squares
    return Sample(count, total, squares)


def extent(store: Store, wanted: Filter) -> tuple[int, int] | None:
    """From the first task's start to just after the last one's."""
    where, values = wanted.where()
    edge = f"SELECT tasks.start_ns FROM tasks WHERE {where} ORDER BY tasks.start_ns {{}} LIMIT 1"
    first, last = store.query(f"SELECT ({edge.format('')}), ({edge.format('DESC')})", values * 2).fetchone()
    return None if first is None else (first, last + 1)


def timeline(store: Store, wanted: Filter) -> Timeline:
    if not (period := extent(store, wanted)):
        return Timeline(HOUR, [], [])
    first, end = period
    span = end - first
    step = next((step for step in _STEPS if span <= step * _MAX_CELLS), DAY * (span // (DAY * _MAX_CELLS) + 1))
    history = []
    if wanted.since is not None:
        reach = max(0, wanted.since - min(_HISTORY * DAY, _HISTORY * _MAX_CELLS * step))
        if earlier := extent(store, replace(wanted, since=reach, until=wanted.since)):
            history = _cells(store, wanted, earlier[0], wanted.since, step)
    return Timeline(step, history, _cells(store, wanted, first, end, step))


def _cells(store: Store, wanted: Filter, since: int, until: int, step: int) -> list[Cell]:
    # A range of the index for each cell is about twice as quick as one GROUP BY, which sorts every row.
    where, values = replace(wanted, since=None, until=None).where()
    sql = f"SELECT {_COLUMNS} FROM tasks WHERE {where} AND tasks.start_ns >= ? AND tasks.start_ns < ?"
    cells = []
    for start in range(since - since % step, until, step):
        row = store.query(sql, [*values, max(start, since), min(start + step, until)]).fetchone()
        tasks, ended, checked, unpriced, *sums, durations = row
        cells.append(cell := Cell(start, start + step, tasks, unpriced))
        if tasks:
            cell.samples = {name: Sample(*sums[at * 3 : at * 3 + 3]) for at, name in enumerate(_MEANS)}
            known = {"success": ended, "failures": ended, "checks": checked}
            for name, hits in zip(_RATES, sums[len(_MEANS) * 3 :], strict=True):
                cell.samples[name] = Sample.of_hits(hits, known.get(name, tasks))
            cell.microseconds = sorted(orjson.loads(f"[{durations}]"))
            spread = Sample.of(cell.microseconds)
            cell.samples["latency"] = Sample(tasks, spread.total / 1e6, spread.squares / 1e12)
    return cells
