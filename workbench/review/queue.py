"""Which tasks need a person. It is a query, so nothing has to run for a task to enter."""

from typing import Any, NamedTuple

from spanloom.workbench.analysis.kinds import FAILED, LOW_SCORE, has_failed
from spanloom.workbench.evaluation.scores import FAIL
from spanloom.workbench.store.core import Store
from spanloom.workbench.store.listing import as_row
from spanloom.workbench.store.model import Summary
from spanloom.workbench.store.search import Filter

# An evaluator that names its verdict is believed; a bare number is held to the pass mark.
_LOW = f"(s.label = '{FAIL}' COLLATE NOCASE OR s.score < {LOW_SCORE} AND (s.label IS NULL OR s.source <> 'code'))"
_FLAGGED = (
    f"({FAILED} OR tasks.security_events > 0 OR tasks.trajectory_score < {LOW_SCORE}"
    f" OR EXISTS (SELECT 1 FROM scores s WHERE s.task = tasks.id AND {_LOW}))"
)
_REVIEWED = "tasks.id IN (SELECT task FROM reviews)"
_WAITING = f"{_FLAGGED} AND NOT {_REVIEWED}"
_EVERYTHING = Filter()


class Entry(NamedTuple):
    summary: Summary
    reasons: list[str]
    review: dict[str, Any] | None

    def as_row(self) -> dict[str, Any]:
        return as_row(self.summary) | {"reasons": self.reasons, "review": self.review}


def count(store: Store, wanted: Filter = _EVERYTHING, reviewed: bool = False) -> int:
    where, values = wanted.where()
    sql = f"SELECT count(*) FROM tasks WHERE {where} AND {_REVIEWED if reviewed else _WAITING}"
    return int(store.query(sql, values).fetchall()[0][0])


def entries(
    store: Store, wanted: Filter = _EVERYTHING, reviewed: bool = False, limit: int = 50, offset: int = 0
) -> list[Entry]:
    """The tasks that wait, or else those that were reviewed; newest first."""
    where, values = wanted.where()
    clauses = (
        f"WHERE {where} AND {_REVIEWED if reviewed else _WAITING} ORDER BY start_ns DESC, id DESC LIMIT ? OFFSET ?"
    )
    return [entry(store, summary) for summary in store.summaries(clauses, [*values, limit, offset])]


def entry(store: Store, summary: Summary) -> Entry:
    reasons = ["failed"] * has_failed(summary) + ["security"] * bool(summary.security_events)
    if summary.trajectory_score is not None and summary.trajectory_score < LOW_SCORE:
        reasons.append("low trajectory score")
    for name, source in store.query(f"SELECT name, source FROM scores s WHERE task = ? AND {_LOW}", (summary.id,)):
        if source != "human":
            reasons.append(f"{name} (by a model)" if source == "model" else name)
    sql = "SELECT label, failure_mode, reviewer, revision FROM reviews WHERE task = ?"
    return Entry(summary, reasons, next(map(dict, store.query(sql, (summary.id,)).fetchall()), None))


def after(store: Store, summary: Summary) -> Summary | None:
    """The task that waits below this one in the list; after the last, the first."""
    for place, values in (("(start_ns, id) < (?, ?)", (summary.start_ns, summary.id)), ("id <> ?", (summary.id,))):
        if found := store.summaries(f"WHERE {place} AND {_WAITING} ORDER BY start_ns DESC, id DESC LIMIT 1", values):
            return found[0]
    return None
