"""A reviewer's verdict on a task."""

from dataclasses import dataclass, field
from typing import cast

from spanloom.core.errors import UserError
from spanloom.core.frozen import dumps, parsed
from spanloom.semconv.types import FAILURE_MODES, FailureMode
from spanloom.workbench.datasets import collection
from spanloom.workbench.datasets.cases import Case
from spanloom.workbench.evaluation import recording
from spanloom.workbench.evaluation.expectations import Expected
from spanloom.workbench.evaluation.scores import FAIL, PASS, Result
from spanloom.workbench.store.core import Store
from spanloom.workbench.store.model import Conversation, Summary
from spanloom.workbench.store.queries import cases, conversations, reviews

LABELS = (FAIL, PASS)


class Conflict(UserError):
    """Someone else has saved a review that this reviewer has not seen."""


@dataclass(frozen=True)
class Review:
    label: str = ""
    failure_mode: FailureMode | None = None
    expected: Expected = field(default_factory=Expected)
    reviewer: str = ""
    revision: int = 0  # 0 until one is saved


def current(store: Store, task_id: int) -> Review:
    return _review(saved) if (saved := reviews.standing(store, task_id)) else Review()


def history(store: Store, task_id: int) -> list[tuple[Review, int]]:
    """Each revision with its time, the newest first."""
    return [(_review(saved), time_ns) for saved, time_ns in reviews.history(store, task_id)]


def _review(saved: reviews.Revision) -> Review:
    mode, expected = cast(FailureMode | None, saved.failure_mode), Expected.parse(parsed(saved.expected) or {})
    return Review(saved.label, mode, expected, saved.reviewer, saved.revision)


def save_conversation(store: Store, conversation: Conversation, label: str, comment: str = "") -> None:
    """A person's verdict on all of it, in place of any earlier one. Call it in the transaction that found it."""
    if label not in LABELS:
        raise UserError(f"a review's label is {' or '.join(LABELS)}")
    result = Result("review", "human", float(label == PASS), label, comment.strip() or None)
    recording.record_of(store, conversation, result)
    collection.follow_verdict(store, conversation)


def save(store: Store, summary: Summary, review: Review, dataset: str | None = None) -> Case | None:
    """All or nothing. `review.revision` is that of the review which its writer saw, and means to replace."""
    if review.label not in LABELS:
        raise UserError(f"a review's label is {' or '.join(LABELS)}")
    if review.failure_mode not in (None, *FAILURE_MODES):
        raise UserError(f"{review.failure_mode!r} is not a failure mode; choose from {', '.join(FAILURE_MODES)}")
    if review.failure_mode and review.label == PASS:
        raise UserError("a task that passes has no failure mode")
    expected = dumps(review.expected.sealed().as_json()).decode()
    with store.transaction():
        if (saved := current(store, summary.id)).revision != review.revision:
            if not saved.revision:
                raise UserError("this task has no review to replace")
            verdict = ", ".join(filter(None, (saved.label, saved.failure_mode)))
            raise Conflict(f"{saved.reviewer} has reviewed this task ({verdict}), in revision {saved.revision}")
        revision = reviews.Revision(review.label, review.failure_mode, expected, store.actor, review.revision + 1)
        reviews.add(store, summary.id, revision)
        result = Result("review", "human", float(review.label == PASS), review.label, None, review.failure_mode)
        recording.record(store, recording.spans_for(store.task(summary.id), [result]), summary.owner)
        # A case follows its review, in every dataset that has it.
        names = {*cases.of_task(store, summary.id), *filter(None, [dataset])}
        made = {name: collection.add(store, name, summary) for name in sorted(names)}
        if conversation := conversations.of_task(store, summary):
            collection.follow_verdict(store, conversation)
    return made.get(dataset or "")
