"""Sums of the input tokens of model calls."""

from typing import Any

from spanloom.workbench.store.core import EVERYTHING, Store
from spanloom.workbench.store.detection.inputs import SUMS
from spanloom.workbench.store.search import Filter


def summed(store: Store, wanted: Filter) -> tuple[list[dict[str, Any]], dict[str, int]]:
    """`SUMS` for each `model` and `cause`; and the number of tasks with each cause of a broken prefix."""
    where = store.where(wanted)
    source = "inputs i" if wanted == EVERYTHING else "tasks CROSS JOIN inputs i ON i.task = tasks.id"
    sums = ", ".join(f'sum(i."{name}") AS "{name}"' for name in SUMS)
    broken = "inputs i CROSS JOIN tasks ON i.task = tasks.id" if wanted.is_only_a_period else source
    with store.connection.reading():
        rows = store.records(
            f"SELECT i.model, i.cause, {sums} FROM {source} WHERE {where.sql} GROUP BY 1, 2", **where.values
        )
        sql = f"SELECT i.cause, count(DISTINCT i.task) FROM {broken} WHERE i.cause != '' AND {where.sql} GROUP BY 1"
        return rows, dict(store.select(sql, **where.values))
