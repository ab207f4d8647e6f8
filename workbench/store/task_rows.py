"""Writes and deletes a task's row, with the rows and totals that follow it."""

import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import fields
from operator import attrgetter
from typing import Any, NamedTuple

from spanloom.workbench.store import conversation_rows, totals
from spanloom.workbench.store.connection import MAX_LABEL, Connection, Row, label, storable
from spanloom.workbench.store.model import Summary
from spanloom.workbench.store.tables import TABLES, going_with

FIELDS = [column.name for column in fields(Summary)]
_COUNTERS = ("id", "change", "changed_ns")
_FACTS = [name for name in FIELDS if name not in _COUNTERS]
_facts = attrgetter(*_FACTS)
_LONG = ("message", "spans", "durations", "pattern", "steps")  # the columns of derived rows that are no labels


class TaskRows(NamedTuple):
    summary: list[Any]
    derived: dict[str, list[dict[str, Any]]]

    @classmethod
    def of(cls, summary: Summary, derived: Mapping[str, list[dict[str, Any]]]) -> "TaskRows":
        rows = {table: [fitted(row) for row in found] for table, found in derived.items() if found}
        for row in rows.get("findings", ()):
            row["start_ns"] = summary.start_ns
        for table, found in rows.items():
            if len(found) > 1:  # two names may have become one
                key = TABLES[table].key[1:]
                rows[table] = list({tuple(map(row.get, key)): row for row in found}.values())
        return cls(_fitted(_facts(summary)), rows)


def _fitted(values: Iterable[Any]) -> list[Any]:
    return [
        (value if len(value) <= MAX_LABEL and value.isprintable() else label(value))
        if type(value) is str
        else (int(value) if type(value) is bool else value)
        for value in values
    ]


def fitted(row: Mapping[str, Any]) -> dict[str, Any]:
    """A row that both engines can hold and index."""
    found = dict(zip(row, _fitted(row.values()), strict=True))
    for name in _LONG:
        if type(row.get(name)) is str:
            found[name] = storable(row[name])
    return found


def replace(
    db: Connection,
    owner: str,
    outdated: Collection[int],
    heirs: Mapping[int, int | None],
    tasks: Mapping[int, TaskRows],
    first_change: int,
) -> None:
    """`heirs` names those of the outdated tasks that are no more, each with the task that absorbed it."""
    change = totals.Change(db, owner)
    change.take_out(outdated)
    before = conversation_rows.shares_of(db, outdated)
    _delete(db, outdated, going_with("spans"))
    for task, heir in heirs.items():
        if heir:
            _bequeath(db, task, heir)
    _delete(db, heirs, going_with("task"))
    if tasks:
        now = time.time_ns()
        rows = [(task, at, now, *found.summary) for at, (task, found) in enumerate(tasks.items(), first_change)]
        db.insert("tasks", (*_COUNTERS, *_FACTS), rows)
    derived: defaultdict[tuple[str, tuple[str, ...]], list[Row]] = defaultdict(list)
    for task, found in tasks.items():
        for table, of_table in found.derived.items():
            for row in of_table:
                derived[table, tuple(row)].append((task, owner, *row.values()))
    for (table, columns), values in derived.items():
        db.insert(table, ("task", "owner", *columns), values)
    change.put_in(tasks)
    change.save()
    conversation_rows.follow(db, owner, before, conversation_rows.shares_of(db, tasks))


def delete(db: Connection, owner: str, tasks: Collection[int]) -> None:
    replace(db, owner, tasks, dict.fromkeys(tasks), {}, 0)


def _delete(db: Connection, tasks: Collection[int], tables: Iterable[str]) -> None:
    if tasks:
        db.execute("DELETE FROM tasks WHERE id IN :tasks", tasks=list(tasks))
        for table in tables:
            db.execute(f"DELETE FROM {table} WHERE task IN :tasks", tasks=list(tasks))


def _bequeath(db: Connection, task: int, heir: int) -> None:
    """Where both have a row of the same kind, the heir's stands."""
    for name, table in going_with("task").items():
        same = " AND ".join(f"other.{column} = {name}.{column}" for column in table.key if column != "task")
        clash = f"SELECT 1 FROM {name} other WHERE other.task = :heir AND {same}"
        db.execute(f"UPDATE {name} SET task = :heir WHERE task = :task AND NOT EXISTS ({clash})", task=task, heir=heir)
