"""As little of some tasks as tells a list what each is about."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

from spanloom.semconv.record import SpanRecord
from spanloom.workbench.store import rows
from spanloom.workbench.store.core import Store
from spanloom.workbench.store.model import Summary, Task, tree

_FIRST_SPANS = 6


def tools(store: Store, tasks: Sequence[int]) -> dict[int, list[str]]:
    """The tools and sources that each called, the most used first."""
    sql = """SELECT task, name FROM calls WHERE task IN :tasks AND kind IN ('tool', 'retrieval')
        GROUP BY task, kind, name ORDER BY kind DESC, sum(calls) DESC, name"""
    found = defaultdict(list)
    for task, name in store.select(sql, tasks=list(tasks)):
        found[task].append(name)
    return found


def summaries(store: Store, tasks: Sequence[int]) -> list[Summary]:
    return store.summaries("WHERE id IN :tasks", tasks=list(tasks))


def with_content(store: Store, tasks: Sequence[Summary], suffices: Callable[[SpanRecord], bool]) -> list[Task]:
    """Each with its root, or where that is not enough, with its first few spans that have content."""
    ids = {task.id for task in tasks if task.has_content}
    roots = [task for task in tasks if task.id in ids and task.span_id]
    pairs = " OR ".join(f"trace_id = :trace_{at} AND span_id = :span_{at}" for at in range(len(roots)))
    values = {f"trace_{at}": it.trace_id for at, it in enumerate(roots)}
    values |= {f"span_{at}": str(it.span_id) for at, it in enumerate(roots)}
    found = _read(store, f"({pairs}) AND +task IN :tasks", **values, tasks=list(ids)) if roots else {}
    if lacking := [task for task in ids if not any(map(suffices, found.get(task, ())))]:
        ranked = """SELECT id, row_number() OVER (PARTITION BY task ORDER BY start_ns, id) AS place FROM spans
            WHERE task IN :tasks AND length(content) > 0"""
        first = f"id IN (SELECT id FROM ({ranked}) ranked WHERE place <= {_FIRST_SPANS})"
        for task, spans in _read(store, first, tasks=lacking).items():
            found[task] = found.get(task, []) + spans
    return [Task(task, tree(found[task.id])) for task in tasks if task.id in found]


def _read(store: Store, where: str, /, **values: Any) -> dict[int, list[SpanRecord]]:
    found = defaultdict(list)
    store.settle()
    with store.connection.reading():
        stored = list(
            map(rows.SpanRow._make, store.select(f"SELECT {rows.COLUMNS} FROM spans WHERE {where}", **values))
        )
        for row, record in zip(stored, rows.decode(store.connection, stored, True), strict=True):
            found[row.task or 0].append(record)
    return found
