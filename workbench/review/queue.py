"""Which tasks need a person. It is a query, so nothing has to run for a task to enter."""

from typing import Any, NamedTuple

from spanloom.workbench.store.core import EVERYTHING, Store
from spanloom.workbench.store.listing import as_row
from spanloom.workbench.store.model import Summary, has_failed
from spanloom.workbench.store.queries import reviews, risks
from spanloom.workbench.store.results import LOW_SCORE
from spanloom.workbench.store.search import Filter


class Entry(NamedTuple):
    summary: Summary
    reasons: list[str]
    review: dict[str, Any] | None
    risk: float | None  # of its conversation
    risk_reasons: list[str]

    def as_row(self) -> dict[str, Any]:
        return as_row(self.summary) | {name: getattr(self, name) for name in self._fields[1:]}


def entries(
    store: Store, wanted: Filter = EVERYTHING, reviewed: bool = False, limit: int = 50, offset: int = 0
) -> list[Entry]:
    """The tasks that wait, the riskiest and then the newest first; or else those that were reviewed."""
    return [entry(store, summary) for summary in reviews.queue(store, wanted, reviewed, limit, offset)]


def entry(store: Store, summary: Summary) -> Entry:
    low = reviews.low_scores(store, summary.id)
    is_named_below = summary.status != "failed" and any(source not in ("code", "human") for _, source in low)
    reasons = ["failed"] * (has_failed(summary) and not is_named_below) + ["security"] * bool(summary.security_events)
    if summary.trajectory_score is not None and summary.trajectory_score < LOW_SCORE:
        reasons.append("low trajectory score")
    for name, source in low:
        if source != "human":
            reasons.append(f"{name} (by a model)" if source == "model" else name)
    risk, risk_reasons = risks.of_task(store, summary.id)
    reasons += ["high risk"] * ((risk or 0) >= reviews.HIGH_RISK)
    review = reviews.standing(store, summary.id)
    shown = ("label", "failure_mode", "reviewer", "revision")
    verdict = {name: getattr(review, name) for name in shown} if review else None
    return Entry(summary, reasons, verdict, risk, risk_reasons)
