"""Reviews, and the queue of tasks that need one."""

import time
from typing import NamedTuple

from spanloom.workbench.store.core import Store, most
from spanloom.workbench.store.measures import FAILED, LOW
from spanloom.workbench.store.model import Summary
from spanloom.workbench.store.results import LOW_SCORE
from spanloom.workbench.store.search import Filter

_FLAGGED = (
    f"({FAILED} OR tasks.security_events > 0 OR tasks.trajectory_score < {LOW_SCORE}"
    f" OR EXISTS (SELECT 1 FROM scores s WHERE s.task = tasks.id AND {LOW}))"
)
_REVIEWED = "EXISTS (SELECT 1 FROM reviews r WHERE r.task = tasks.id)"
_WAITING = f"{_FLAGGED} AND NOT {_REVIEWED}"
_NEWEST = "ORDER BY tasks.start_ns DESC, tasks.id DESC"


class Revision(NamedTuple):
    label: str
    failure_mode: str | None
    expected: str | None  # JSON; None once content has expired
    reviewer: str
    revision: int


def standing(store: Store, task: int) -> Revision | None:
    sql = f"SELECT {', '.join(Revision._fields)} FROM reviews WHERE task = :task ORDER BY revision DESC LIMIT 1"
    return next((Revision(*row) for row in store.select(sql, task=task)), None)


def add(store: Store, task: int, revision: Revision) -> None:
    store.put("reviews", task=task, time_ns=time.time_ns(), **revision._asdict())


def count(store: Store, wanted: Filter, reviewed: bool) -> int:
    where = store.where(wanted)
    sql = f"SELECT count(*) FROM tasks WHERE {where.sql} AND {_REVIEWED if reviewed else _WAITING}"
    return int(store.select(sql, **where.values)[0][0])


def queue(store: Store, wanted: Filter, reviewed: bool, limit: int, offset: int) -> list[Summary]:
    """The tasks that wait, or else those that were reviewed; newest first."""
    where = store.where(wanted)
    clauses = f"WHERE {where.sql} AND {_REVIEWED if reviewed else _WAITING} {_NEWEST} LIMIT :most OFFSET :skip"
    return store.summaries(clauses, **where.values, most=most(limit), skip=offset)


def next_waiting(store: Store, task: Summary) -> Summary | None:
    """The task that waits below this one in the queue; after the last, the first."""
    for place in ("(start_ns, id) < (:start, :id)", "id <> :id"):
        if found := store.summaries(f"WHERE {place} AND {_WAITING} {_NEWEST} LIMIT 1", start=task.start_ns, id=task.id):
            return found[0]
    return None


def low_scores(store: Store, task: int) -> list[tuple[str, str]]:
    """Their names and sources."""
    return store.select(f"SELECT name, source FROM scores s WHERE task = :task AND {LOW} ORDER BY 1, 2", task=task)
