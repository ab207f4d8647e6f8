"""Turns results into `evaluation` spans, in the store and, on request, in the APM; or into remarks on conversations."""

import secrets
import time
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from spanloom.semconv import attributes as A
from spanloom.semconv.operation import Operation, encode
from spanloom.semconv.record import Scope as Library
from spanloom.semconv.record import SpanRecord
from spanloom.version import __version__
from spanloom.workbench.evaluation import forwarding
from spanloom.workbench.evaluation.scores import Result
from spanloom.workbench.intake.ingest import ingest
from spanloom.workbench.intake.stages import Stages
from spanloom.workbench.store.core import Store
from spanloom.workbench.store.model import DEFAULT_TENANT, Conversation, Task
from spanloom.workbench.store.queries import conversations
from spanloom.workbench.store.queries.conversations import Remark

_IDS = (*A.CORRELATION.values(), A.CONVERSATION_ID)
_LIBRARY = Library("spanloom", __version__)


def spans_for(task: Task, results: Iterable[Result], seconds: float = 0) -> list[SpanRecord]:
    """Children of the task's root, with its service and ids."""
    judged = task.root or next((span for span in task.spans if span.counts and span.type != "custom"), task.spans[0])
    ids = {name: judged.attributes[name] for name in _IDS if name in judged.attributes}
    record = judged.record
    return [as_span(result, record.trace_id, record.span_id, record.resource, ids, seconds) for result in results]


def as_span(
    result: Result,
    trace_id: int,
    parent_id: int,
    resource: Mapping[str, Any],
    ids: dict[str, Any],
    seconds: float = 0,
) -> SpanRecord:
    op = Operation(type="evaluation", name=f"evaluation {result.name}", extra=ids)
    op.evaluation_name, op.evaluation_source = result.name, result.source
    op.evaluation_score, op.evaluation_label = result.score, result.label
    op.evaluation_explanation, op.failure_mode, op.task_outcome = (
        result.explanation,
        result.failure_mode,
        result.outcome,
    )
    metadata, content = encode(op)
    now, span_id = time.time_ns(), secrets.randbits(64) or 1
    start = now - int(seconds * 1e9)
    return SpanRecord(trace_id, span_id, parent_id, op.name, start, now, metadata | content, resource, _LIBRARY)


def record(store: Store, spans: Sequence[SpanRecord], owner: str | None) -> None:
    """Redact and store them. Call it in a transaction that has seen their task, which may be erased at any time."""
    ingest(store, spans, owner)
    forwarding.send(spans, store.tenant or owner)


def record_of(store: Store, conversation: Conversation, result: Result) -> None:
    record_remarks(store, [(conversation, as_span(result, 0, 0, {}, {}))], conversation.owner)


def record_remarks(store: Store, said: Sequence[tuple[Conversation | None, SpanRecord]], owner: str | None) -> None:
    """Redact them as spans are, and store them. Where the conversation has not arrived, the span's ids name it."""
    owner, remarks = store.owner(owner), []
    redacted = {span.span_id: span.attributes for span in Stages().run(owner, [span for _, span in said])}
    for conversation, span in said:
        get = redacted[span.span_id].get
        tenant = get(A.TENANT_ID, "") if owner == DEFAULT_TENANT else owner
        remark = Remark(
            name=get(A.EVALUATION_NAME, ""),
            source=(source := get(A.EVALUATION_SOURCE, "")),
            score=get(A.EVALUATION_SCORE),
            label=get(A.EVALUATION_LABEL),
            outcome=get(A.TASK_OUTCOME),
            comment=get(A.EVALUATION_EXPLANATION),
            user=get(A.USER_ID),
            reviewer=store.actor if source == "human" else None,
        )
        remarks.append((conversation.key if conversation else (get(A.SESSION_ID, ""), owner, tenant), remark))
    conversations.add_remarks(store, remarks)
