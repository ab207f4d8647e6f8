"""Reads the findings of stored tasks."""

from dataclasses import dataclass

from spanloom.core.errors import UserError
from spanloom.workbench.store.core import Store
from spanloom.workbench.store.detection.kinds import KINDS
from spanloom.workbench.store.measures import NONE
from spanloom.workbench.store.model import Summary
from spanloom.workbench.store.queries import findings as stored
from spanloom.workbench.store.search import Filter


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


def findings(store: Store, wanted: Filter, kind: str | None = None, limit: int = -1) -> list[TaskFinding]:
    """Newest task first; within a task, the root cause and then the gravest."""
    return [_described(found) for found in stored.latest(store, wanted, _checked(kind), limit)]


def findings_of(store: Store, task: Summary) -> list[TaskFinding]:
    return [_described(found) for found in stored.of_tasks(store, [task.id])]


def patterns(store: Store, wanted: Filter, kind: str | None = None, limit: int = 10) -> list[Pattern]:
    """Those that made most tasks fail first, and then those that cost most of the trajectory score."""
    kind = _checked(kind)
    counted = [each for each in stored.frequencies(store, wanted) if kind in (None, each.kind)]
    # Those tasks have other findings too, whose rows would open other tasks than they count.
    counted = [
        it for it in counted if wanted.finding in (None, it.kind) and wanted.subject in (None, it.subject or NONE)
    ]
    counted.sort(key=lambda each: (-each.root_cause_of, -round(each.weight, 6), each.kind, each.subject))
    return [
        Pattern(name, example.title, subject, tasks, roots, example.next_step, example)
        for name, subject, tasks, roots, _ in counted[: None if limit < 0 else limit]
        for example in map(_described, stored.latest(store, wanted, name, 1, subject))
    ]


def _checked(kind: str | None) -> str | None:
    if kind and kind not in KINDS:
        raise UserError(f"{kind!r} is not a kind of finding; choose from {', '.join(KINDS)}")
    return kind or None


def _described(found: stored.Found) -> TaskFinding:
    return TaskFinding(
        kind=found.kind,
        trace_id=found.trace_id,
        ref=f"{found.trace_id}.{found.task}",
        start_ns=found.start_ns,
        title=KINDS[found.kind].title,
        subject=found.subject,
        message=found.message,
        next_step=KINDS[found.kind].next_step,
        span_ids=found.spans.split(),
        penalty=found.penalty,
        root_cause=found.rank == 0 and found.root_cause is not None,
        trajectory_score=found.trajectory_score,
    )
