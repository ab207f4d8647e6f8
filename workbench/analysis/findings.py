"""Reads the findings of stored tasks."""

from dataclasses import dataclass

from spanloom.core.errors import UserError
from spanloom.workbench.analysis.kinds import FAILED, KINDS, LOW_SCORE
from spanloom.workbench.store.core import Store
from spanloom.workbench.store.model import Summary
from spanloom.workbench.store.search import Filter

_FLAGGED = f"({FAILED} OR tasks.security_events > 0 OR tasks.lowest_score < {LOW_SCORE})"
# Whether the writer is flagged can change after the read, so this kind is joined here and never stored.
_TAINTED = f"""
    SELECT r.task, 1000 AS rank, 'tainted_memory' AS kind, r.store AS subject,
        'a record read from ' || r.store || ' was written by the flagged task ' || min(tasks.trace_id) AS message,
        replace(group_concat(DISTINCT r.span), ',', ' ') AS spans, 0.0 AS penalty
    FROM memories r CROSS JOIN tasks reader ON reader.id = r.task CROSS JOIN tasks ON tasks.id = (
        SELECT w.task FROM memories w CROSS JOIN tasks writer ON writer.id = w.task
        WHERE w.written AND w.version = r.version AND w.time_ns <= r.time_ns
            AND w.owner = r.owner AND writer.tenant IS reader.tenant
        ORDER BY w.time_ns DESC LIMIT 1
    )
    WHERE NOT r.written AND tasks.id != r.task AND {_FLAGGED} AND {{}}
    GROUP BY r.task, r.store
"""


@dataclass(frozen=True)
class TaskFinding:
    kind: str
    trace_id: str
    ref: str
    start_ns: int
    title: str
    subject: str
    message: str
    next_step: str
    span_ids: list[str]
    penalty: float  # the trajectory score is the product of (1 - penalty) over a task's findings
    root_cause: bool
    trajectory_score: float | None


@dataclass(frozen=True)
class Pattern:
    """One kind of finding about one tool, model or source, over many tasks."""

    kind: str
    title: str
    subject: str
    tasks: int
    root_cause_of: int
    next_step: str
    example: TaskFinding  # the newest


def every_finding(of_reads: str = "1") -> str:
    """A subquery with the columns of `findings`."""
    stored = "SELECT task, rank, kind, subject, message, spans, penalty FROM findings"
    return f"({stored} UNION ALL {_TAINTED.format(of_reads)})"


def findings(store: Store, wanted: Filter, kind: str | None = None, limit: int = -1) -> list[TaskFinding]:
    """Newest task first; within a task, the root cause and then the gravest."""
    where, values = _where(wanted, kind)
    return _read(store, every_finding(), where, values, limit)


def findings_of(store: Store, task: Summary) -> list[TaskFinding]:
    return _of_task(store, task.id)


def patterns(store: Store, wanted: Filter, kind: str | None = None, limit: int = 10) -> list[Pattern]:
    """Those that made most tasks fail first, and then those that cost most of the trajectory score."""
    where, values = _where(wanted, kind)
    rows = store.query(
        f"""SELECT f.kind, f.subject, count(DISTINCT f.task), sum(f.rank = 0 AND tasks.root_cause IS NOT NULL) AS roots,
            tasks.id, max(tasks.start_ns)
        FROM {every_finding()} f CROSS JOIN tasks ON tasks.id = f.task WHERE {where}
        GROUP BY 1, 2 ORDER BY roots DESC, total(max(f.penalty, 0.1)) DESC, 1, 2 LIMIT ?""",
        [*values, limit],
    ).fetchall()
    return [
        Pattern(name, example.title, subject, tasks, roots, example.next_step, example)
        for name, subject, tasks, roots, newest, _ in rows
        for example in [each for each in _of_task(store, newest) if (each.kind, each.subject) == (name, subject)][:1]
    ]


def _of_task(store: Store, task: int) -> list[TaskFinding]:
    return _read(store, every_finding(f"r.task = {task:d}"), f"f.task = {task:d}", [])


def _where(wanted: Filter, kind: str | None) -> tuple[str, list[object]]:
    if kind and kind not in KINDS:
        raise UserError(f"{kind!r} is not a kind of finding; choose from {', '.join(KINDS)}")
    where, values = wanted.where()
    return (f"{where} AND f.kind = ?", [*values, kind]) if kind else (where, values)


def _read(store: Store, source: str, where: str, values: list[object], limit: int = -1) -> list[TaskFinding]:
    rows = store.query(
        f"""SELECT f.*, tasks.trace_id, tasks.start_ns, tasks.root_cause, tasks.trajectory_score
        FROM {source} f CROSS JOIN tasks ON tasks.id = f.task WHERE {where}
        ORDER BY tasks.start_ns DESC, f.task DESC, f.rank LIMIT ?""",
        [*values, limit],
    )
    return [
        TaskFinding(
            kind=row["kind"],
            trace_id=row["trace_id"],
            ref=f"{row['trace_id']}.{row['task']}",
            start_ns=row["start_ns"],
            title=KINDS[row["kind"]].title,
            subject=row["subject"],
            message=row["message"],
            next_step=KINDS[row["kind"]].next_step,
            span_ids=row["spans"].split(),
            penalty=row["penalty"],
            root_cause=row["rank"] == 0 and row["root_cause"] is not None,
            trajectory_score=row["trajectory_score"],
        )
        for row in rows
    ]
