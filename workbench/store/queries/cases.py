"""The cases of datasets, each as its line of JSON."""

import time
from typing import NamedTuple

from spanloom.workbench.store.core import Store
from spanloom.workbench.store.model import Summary


class Dataset(NamedTuple):
    name: str
    tenant: str
    cases: int
    expired: int  # cases whose content retention has deleted


def datasets(store: Store) -> list[Dataset]:
    sql = "SELECT dataset, owner, count(line), count(*) - count(line) FROM cases GROUP BY 1, 2 ORDER BY 1, 2"
    return [Dataset(*row) for row in store.select(sql)]


def lines(store: Store, dataset: Dataset) -> list[str]:
    """In the order in which they were added."""
    sql = "SELECT line FROM cases WHERE dataset = :name AND owner = :owner AND line IS NOT NULL ORDER BY added_ns, task"
    return [line for (line,) in store.select(sql, name=dataset.name, owner=dataset.tenant)]


def of_task(store: Store, task: int) -> dict[str, str]:
    """By dataset."""
    return dict(
        store.select("SELECT dataset, line FROM cases WHERE task = :id AND line IS NOT NULL ORDER BY 1", id=task)
    )


def likeliest_dataset(store: Store, task: Summary) -> tuple[str, bool] | None:
    """The dataset that a task is in, or else the one that was added to last; and whether it is in it."""
    sql = "SELECT dataset, task = :task FROM cases WHERE owner = :owner ORDER BY 2 DESC, added_ns DESC LIMIT 1"
    return next(((name, bool(is_in)) for name, is_in in store.select(sql, task=task.id, owner=task.owner)), None)


def save(store: Store, dataset: str, task: int, line: str, revision: int | None) -> None:
    """A case that is changed keeps its place."""
    row = {"task": task, "dataset": dataset, "line": line, "revision": revision, "added_ns": time.time_ns()}
    store.put("cases", owner=None, keep=("added_ns",), **row)


def remove(store: Store, dataset: str, task: Summary) -> bool:
    sql = "DELETE FROM cases WHERE task = :task AND dataset = :name AND owner = :owner"
    return bool(store.connection.execute(sql, task=task.id, name=dataset, owner=store.owner(task.owner)))
