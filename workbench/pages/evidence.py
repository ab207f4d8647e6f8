"""What a task's answer rests on, and the tasks that it is tied to."""

from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple

from spanloom.semconv import attributes as A
from spanloom.workbench.store.core import Store
from spanloom.workbench.store.model import StoredSpan, Summary, Task

_MAX_TIES = 20
LINKS = {
    "previous_task": "Follows the task",
    "pause": "Resumes the pause in",
    "write": "Reads memory written by",
    "evidence": "Rests on",
}


class ShownDocument(NamedTuple):
    rank: Any
    id: Any
    source: Any
    score: float | None
    in_prompt: Any  # None where it is not known
    cited: Any
    text: Any


@dataclass(frozen=True)
class Answer:
    span: StoredSpan
    evidence: list[StoredSpan]


class Tie(NamedTuple):
    label: str
    trace_id: str
    span_id: str
    task: Summary | None  # None if it is not in the store


def documents(retrieval: StoredSpan) -> list[ShownDocument]:
    texts = retrieval.objects(A.DOCUMENT_TEXTS)
    rows = retrieval.objects(A.DOCUMENTS) or texts
    # Chunks of one file may share an id, so the position says more where both lists are whole.
    if len(texts) != len(rows):
        by_id = {str(each.get("id")): each for each in texts}
        texts = [by_id.get(str(row.get("id")), {}) for row in rows]
    return [
        ShownDocument(
            row.get("rank", rank),
            row.get("id"),
            row.get("source"),
            score if isinstance(score := row.get("score"), int | float) else None,
            row.get("in_prompt"),
            row.get("cited"),
            text.get("content"),
        )
        for rank, (row, text) in enumerate(zip(rows, texts, strict=True), 1)
    ]


def answer(task: Task) -> Answer | None:
    answers = [span for span in task.of("agent_step") if span.text(A.STEP_KIND) == "answer"]
    if not answers:
        return None
    linked = {link.span_id for link in answers[-1].record.links if link.attributes.get(A.LINK_KIND) == "evidence"}
    return Answer(answers[-1], [span for span in task.spans if span.record.span_id in linked])


def ties(store: Store, task: Task) -> list[Tie]:
    """The links that lead out of the task."""
    own = {span.record.span_id for span in task.spans}
    links = {
        (LINKS.get(str(link.attributes.get(A.LINK_KIND)), "Is linked to"), link.trace_id): link.span_id
        for span in task.spans
        for link in span.record.links
        if link.span_id not in own
    }
    found = []
    for (label, trace), span in islice(links.items(), _MAX_TIES):
        trace_id, span_id = f"{trace:032x}", f"{span:016x}"
        holders = [each for each in store.holding(trace_id, span_id) if each.owner == task.summary.owner]
        found.append(Tie(label, trace_id, span_id, holders[0] if holders else None))
    return found
