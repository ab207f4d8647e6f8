"""Reviews, and the queue of tasks that need one."""

import time
from typing import NamedTuple

from spanloom.workbench.store.core import Store, most
from spanloom.workbench.store.measures import FAILED, LOW, MEMBER, RISK
from spanloom.workbench.store.model import Summary
from spanloom.workbench.store.results import LOW_SCORE
from spanloom.workbench.store.search import Filter

HIGH_RISK = 0.5
# A conversation enters by its last task.
_RISKY = f"""SELECT task FROM risks WHERE risk >= {HIGH_RISK} UNION ALL
    SELECT (SELECT tasks.id FROM tasks WHERE {MEMBER} ORDER BY +tasks.start_ns DESC LIMIT 1)
    FROM conversations c WHERE c.risk >= {HIGH_RISK}"""
_FLAGGED = (
    f"({FAILED} OR tasks.security_events > 0 OR tasks.trajectory_score < {LOW_SCORE} OR tasks.id IN ({_RISKY})"
    f" OR EXISTS (SELECT 1 FROM scores s WHERE s.task = tasks.id AND {LOW}))"
)
_REVIEWED = "EXISTS (SELECT 1 FROM reviews r WHERE r.task = tasks.id)"
_WAITING = f"{_FLAGGED} AND NOT {_REVIEWED}"
_RANK = f"coalesce({RISK}, -1)"
_NEWEST = "tasks.start_ns DESC, tasks.id DESC"


class Revision(NamedTuple):
    label: str
    failure_mode: str | None
    expected: str | None  # JSON; None once content has expired
    reviewer: str
    revision: int


def standing(store: Store, task: int) -> Revision | None:
    sql = f"SELECT {', '.join(Revision._fields)} FROM reviews WHERE task = :task ORDER BY revision DESC LIMIT 1"
    return next((Revision(*row) for row in store.select(sql, task=task)), None)


def history(store: Store, task: int) -> list[tuple[Revision, int]]:
    """Each revision with its time, the newest first."""
    sql = f"SELECT time_ns, {', '.join(Revision._fields)} FROM reviews WHERE task = :task ORDER BY revision DESC"
    return [(Revision(*row), time_ns) for time_ns, *row in store.select(sql, task=task)]


def add(store: Store, task: int, revision: Revision) -> None:
    store.put("reviews", task=task, time_ns=time.time_ns(), **revision._asdict())


def draft(store: Store, task: int) -> str | None:
    """What the actor has typed and not saved."""
    sql = "SELECT form FROM drafts WHERE task = :task AND reviewer = :reviewer"
    return next((form for (form,) in store.select(sql, task=task, reviewer=store.actor)), None)


def keep_draft(store: Store, task: int, form: str | None) -> None:
    store.put("drafts", task=task, reviewer=store.actor, form=form, time_ns=time.time_ns())


def beside_judge(store: Store, wanted: Filter) -> list[tuple[str, str, str, int]]:
    """For each of the judge's scores: its label, the standing review's, and the number of such tasks."""
    where = store.where(wanted)
    sql = f"""SELECT s.name, s.label, r.label, count(*) FROM reviews r
        JOIN scores s ON s.task = r.task AND s.source = 'model' AND s.label IN ('pass', 'fail')
        WHERE r.revision = (SELECT max(l.revision) FROM reviews l WHERE l.task = r.task)
        AND r.task IN (SELECT tasks.id FROM tasks WHERE {where.sql}) GROUP BY 1, 2, 3"""
    return store.select(sql, **where.values)


def count(store: Store, wanted: Filter, reviewed: bool) -> int:
    where = store.where(wanted)
    sql = f"SELECT count(*) FROM tasks WHERE {where.sql} AND {_REVIEWED if reviewed else _WAITING}"
    return int(store.select(sql, **where.values)[0][0])


def queue(store: Store, wanted: Filter, reviewed: bool, limit: int, offset: int) -> list[Summary]:
    """The tasks that wait, the riskiest and then the newest first; or else those that were reviewed, the newest."""
    where = store.where(wanted)
    which = f"{_REVIEWED} ORDER BY" if reviewed else f"{_WAITING} ORDER BY {_RANK} DESC,"
    clauses = f"WHERE {where.sql} AND {which} {_NEWEST} LIMIT :most OFFSET :skip"
    return store.summaries(clauses, **where.values, most=most(limit), skip=offset)


def next_waiting(store: Store, task: Summary) -> Summary | None:
    """The task that waits below this one in the queue; after the last, the first."""
    below = f"({_RANK}, start_ns, id) < ((SELECT {_RANK} FROM tasks WHERE id = :id), :start, :id)"
    for place in (below, "id <> :id"):
        clauses = f"WHERE {_WAITING} AND {place} ORDER BY {_RANK} DESC, {_NEWEST} LIMIT 1"
        if found := store.summaries(clauses, start=task.start_ns, id=task.id):
            return found[0]
    return None


def low_scores(store: Store, task: int) -> list[tuple[str, str]]:
    """Their names and sources."""
    return store.select(f"SELECT name, source FROM scores s WHERE task = :task AND {LOW} ORDER BY 1, 2", task=task)
