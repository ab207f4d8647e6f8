"""Failed calls, in groups that say the same."""

from collections.abc import Sequence
from typing import NamedTuple

from spanloom.workbench.store.connection import Row
from spanloom.workbench.store.core import Store
from spanloom.workbench.store.measures import ERROR_GROUPS
from spanloom.workbench.store.search import Filter


class ErrorKind(NamedTuple):
    """What is true of a group at all times."""

    fingerprint: str
    kind: str
    name: str
    error_type: str | None
    code: str | None
    party: str | None
    pattern: str | None
    first_ns: int


class Occurrence(NamedTuple):
    start_ns: int
    task: int
    calls: int
    span: str
    owner: str


def occurrences(store: Store, wanted: Filter) -> dict[ErrorKind, list[Occurrence]]:
    """Of each group, one for each matching task that has it, newest first."""
    where = store.where(wanted)
    with store.connection.reading():
        kinds: dict[str, ErrorKind] = {}
        leader_of = {}
        for leader, *row in store.select(f"SELECT leader, {', '.join(ErrorKind._fields)} FROM ({ERROR_GROUPS}) g"):
            kinds[row[0]], leader_of[row[0]] = ErrorKind(*row), leader
        sql = "SELECT e.fingerprint, e.start_ns, e.task, e.calls, e.span, e.owner FROM errors e"
        if wanted.is_only_a_period:
            since, until = wanted.period
            rows = store.select(f"{sql} WHERE e.start_ns >= :since AND e.start_ns < :until", since=since, until=until)
        else:
            rows = store.select(f"{sql} CROSS JOIN tasks ON tasks.id = e.task WHERE {where.sql}", **where.values)
    found: dict[str, dict[int, Occurrence]] = {}
    for fingerprint, start_ns, task, calls, *place in rows:
        of_group = found.setdefault(leader_of[fingerprint], {})
        of_group[task] = Occurrence(start_ns, task, calls + (of_group[task].calls if task in of_group else 0), *place)
    asked = leader_of.get(wanted.error.lower()) if wanted.error else None  # its tasks may have other errors too
    return {kinds[key]: sorted(seen.values(), reverse=True) for key, seen in found.items() if asked in (None, key)}


def trace_ids(store: Store, tasks: Sequence[int]) -> dict[int, str]:
    found = store.select("SELECT id, trace_id FROM tasks WHERE id IN :tasks", tasks=sorted(tasks))
    return dict(found)


def patterns_of(store: Store, traces: Sequence[str]) -> list[Row]:
    """The trace id, first span, pattern and owner of those errors in the traces whose text is known."""
    sql = """SELECT tasks.trace_id, e.span, e.pattern, e.owner FROM tasks CROSS JOIN errors e ON e.task = tasks.id
        WHERE tasks.trace_id IN :traces AND e.pattern IS NOT NULL"""
    return store.select(sql, traces=sorted(traces))
