"""The findings of tasks."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

from spanloom.workbench.store import totals
from spanloom.workbench.store.connection import Row
from spanloom.workbench.store.core import Store, most
from spanloom.workbench.store.matching import Condition
from spanloom.workbench.store.measures import TAINTED, TAINTED_READ
from spanloom.workbench.store.queries import timeline
from spanloom.workbench.store.search import Filter

_LEAST_WEIGHT = 0.1
_TAINTED_READS = (
    f"SELECT r.task, r.store, r.span, w.trace_id FROM memories r CROSS JOIN tasks ON tasks.id = r.task {TAINTED_READ}"
)


class Found(NamedTuple):
    task: int
    rank: int
    kind: str
    subject: str
    message: str
    spans: str  # ids, with spaces between
    penalty: float
    trace_id: str
    start_ns: int
    root_cause: str | None
    trajectory_score: float | None


class Frequency(NamedTuple):
    kind: str
    subject: str
    tasks: int
    root_cause_of: int
    weight: float


def latest(store: Store, wanted: Filter, kind: str | None, limit: int, subject: str | None = None) -> list[Found]:
    """Newest task first; within a task, by rank."""
    return _read(store, store.where(wanted), kind, subject, limit)


def of_tasks(store: Store, tasks: Sequence[int]) -> list[Found]:
    return _read(store, Condition("tasks.id IN :tasks", {"tasks": list(tasks)}), None, None, -1)


def kinds_of(store: Store, tasks: Sequence[int]) -> list[Row]:
    """The task, kind and subject of their stored findings."""
    return store.select("SELECT task, kind, subject FROM findings WHERE task IN :tasks", tasks=sorted(tasks))


def gravest(store: Store, tasks: Sequence[int]) -> dict[int, tuple[str, str]]:
    """The kind and subject of each task's first finding."""
    sql = "SELECT task, kind, subject FROM findings WHERE rank = 0 AND task IN :tasks"
    return {task: (kind, subject) for task, kind, subject in store.select(sql, tasks=list(tasks))}


def frequencies(store: Store, wanted: Filter) -> list[Frequency]:
    whole, where = totals.Tally(), store.where(wanted)
    for _, tally in timeline.tallies(store, wanted, 2**62, "findings"):
        whole.add(tally)
    for each in _tainted(store, where):
        whole.add(totals.Tally(findings={(TAINTED, each.subject): [1, 0, _LEAST_WEIGHT]}))
    return [Frequency(*key, int(tasks), int(roots), weight) for key, (tasks, roots, weight) in whole.findings.items()]


def _read(store: Store, where: Condition, kind: str | None, subject: str | None, limit: int) -> list[Found]:
    given = {name: value for name, value in (("kind", kind), ("subject", subject)) if value is not None}
    sql = f"""SELECT f.task, f.rank, f.kind, f.subject, f.message, f.spans, f.penalty,
            tasks.trace_id, tasks.start_ns, tasks.root_cause, tasks.trajectory_score
        FROM {"tasks CROSS JOIN findings f" if "tasks" in where.values else "findings f CROSS JOIN tasks"}
        ON tasks.id = f.task WHERE {" AND ".join([where.sql, *(f"f.{name} = :{name}" for name in given)])}
        ORDER BY f.start_ns DESC, f.task DESC, f.rank LIMIT :most"""
    found = [Found(*row) for row in store.select(sql, **where.values, **given, most=most(limit))]
    if kind in (None, TAINTED):
        found += [each for each in _tainted(store, where) if subject in (None, each.subject)]
    return sorted(found, key=lambda each: (-each.start_ns, -each.task, each.rank))[: most(limit)]


def _tainted(store: Store, where: Condition) -> list[Found]:
    reads: defaultdict[tuple[int, str], list[Any]] = defaultdict(list)
    for task, memory, *read in store.select(f"{_TAINTED_READS} AND {where.sql}", **where.values):
        reads[task, memory].append(read)
    if not reads:
        return []
    sql = "SELECT id, trace_id, start_ns, root_cause, trajectory_score FROM tasks WHERE id IN :tasks"
    readers = {row[0]: row[1:] for row in store.select(sql, tasks=[task for task, _ in reads])}
    found = []
    for (task, memory), pairs in sorted(reads.items()):
        spans, writers = zip(*pairs, strict=True)
        message = f"a record read from {memory} was written by the flagged task {min(writers)}"
        if task in readers:  # it may have been erased since
            found.append(Found(task, 1000, TAINTED, memory, message, " ".join(sorted({*spans})), 0.0, *readers[task]))
    return found
