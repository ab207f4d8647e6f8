"""The cases of datasets, each as its line of JSON."""

import time
from collections.abc import Mapping
from typing import NamedTuple

from spanloom.workbench.store.core import Store
from spanloom.workbench.store.model import Summary
from spanloom.workbench.store.queries.deletion import note_deletion


class Dataset(NamedTuple):
    name: str
    tenant: str
    cases: int
    expired: int  # cases whose content retention has deleted


class Row(NamedTuple):
    line: str
    task: int | None  # None for a case that was imported
    revision: int | None = None  # of the review that it was last brought in line with


_ALL = """SELECT dataset, owner, line, task, revision, added_ns, '' AS name FROM cases UNION ALL
    SELECT dataset, owner, line, NULL, NULL, added_ns, name FROM imported_cases"""


def datasets(store: Store) -> list[Dataset]:
    sql = f"SELECT dataset, owner, count(line), count(*) - count(line) FROM ({_ALL}) c GROUP BY 1, 2 ORDER BY 1, 2"
    return [Dataset(*row) for row in store.select(sql)]


def rows(store: Store, dataset: Dataset) -> list[Row]:
    """In the order in which they were added."""
    sql = f"""SELECT line, task, revision FROM ({_ALL}) c
        WHERE dataset = :name AND owner = :owner AND line IS NOT NULL ORDER BY added_ns, task, name"""
    return [Row(*row) for row in store.select(sql, name=dataset.name, owner=dataset.tenant)]


def of_task(store: Store, task: int) -> dict[str, Row]:
    """By dataset."""
    sql = "SELECT dataset, line, task, revision FROM cases WHERE task = :id AND line IS NOT NULL ORDER BY 1"
    return {name: Row(*row) for name, *row in store.select(sql, id=task)}


def likeliest_dataset(store: Store, task: Summary) -> tuple[str, bool] | None:
    """The dataset that a task is in, or else the one that was added to last; and whether it is in it."""
    sql = "SELECT dataset, task = :task FROM cases WHERE owner = :owner ORDER BY 2 DESC, added_ns DESC LIMIT 1"
    return next(((name, bool(is_in)) for name, is_in in store.select(sql, task=task.id, owner=task.owner)), None)


def save(store: Store, dataset: str, task: int, line: str, revision: int | None) -> None:
    """A case that is changed keeps its place."""
    row = {"task": task, "dataset": dataset, "line": line, "revision": revision, "added_ns": time.time_ns()}
    store.put("cases", owner=None, keep=("added_ns",), **row)


def save_imported(store: Store, dataset: str, owner: str | None, lines: Mapping[str, str]) -> None:
    """By each case's id."""
    with store.transaction():
        for added_ns, (name, line) in enumerate(lines.items(), time.time_ns()):
            row = {"dataset": dataset, "name": name, "line": line, "added_ns": added_ns}
            store.put("imported_cases", owner=owner, keep=("added_ns",), **row)


def remove(store: Store, dataset: str, owner: str, task: int | None, name: str = "") -> bool:
    """A task's case, or else the imported one of that name."""
    which = "imported_cases WHERE name = :key" if task is None else "cases WHERE task = :key"
    sql = f"DELETE FROM {which} AND dataset = :dataset AND owner = :owner"
    with store.transaction():
        note_deletion(store)
        key = name if task is None else task
        return bool(store.connection.execute(sql, key=key, dataset=dataset, owner=store.owner(owner)))
