"""What an application says of a task or a conversation afterwards: a user's feedback, or a business outcome."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from spanloom.core.errors import UserError
from spanloom.semconv import attributes as A
from spanloom.semconv.record import SpanRecord
from spanloom.workbench.evaluation import recording
from spanloom.workbench.evaluation.scores import Result, Score
from spanloom.workbench.store.core import Store
from spanloom.workbench.store.model import Conversation
from spanloom.workbench.store.queries import conversations

_IDS = {"session_id": A.SESSION_ID, "user_id": A.USER_ID, "tenant_id": A.TENANT_ID}
_TEXTS = {"trace_id": 32, "span_id": 16, **dict.fromkeys(_IDS, 256)}
_TEXTS |= {"name": 100, "label": 100, "outcome": 100, "comment": 10_000}
FIELDS = ("score", *_TEXTS)


class Placed(NamedTuple):
    """Feedback that is ready to be kept."""

    result: Result
    owner: str | None
    span: SpanRecord  # with no trace id if it is about a conversation
    has_arrived: bool  # its task or conversation; if not, it is joined to that later
    conversation: Conversation | None = None


def post(store: Store, said: dict[str, Any]) -> None:
    with store.transaction():
        keep(store, [place(store, said)])


def place(store: Store, said: dict[str, Any], owner: str | None = None) -> Placed:
    """Check it, and find what it is about. `owner` narrows a store of every tenant."""
    said = {key: str(value) if key in _IDS and type(value) is int else value for key, value in said.items()}
    result = _result(said)
    ids = {attribute: said[key] for key, attribute in _IDS.items() if said.get(key)}
    if said.get("trace_id") or said.get("span_id"):
        return _on_task(store, said, result, ids, owner)
    if not said.get("session_id", ""):
        raise UserError("feedback needs a `trace_id` or a `session_id`")
    found = conversations.named(store, said["session_id"], None if store.tenant else said.get("tenant_id") or owner)
    if len(found) > 1:
        raise UserError("several tenants use that session id; say which with `tenant_id`")
    span = recording.as_span(result, 0, 0, {}, ids)
    return Placed(result, found[0].owner, span, True, found[0]) if found else Placed(result, owner, span, False)


def _on_task(store: Store, said: dict[str, Any], result: Result, ids: dict[str, Any], owner: str | None) -> Placed:
    trace_id, span_id = _id(said, "trace_id"), said.get("span_id") and _id(said, "span_id")
    found = store.matching(f"{trace_id:032x}")
    if len({summary.owner for summary in found}) > 1:
        found = store.matching(f"{trace_id:032x}", said.get("tenant_id") or owner)
    if len({summary.owner for summary in found}) > 1:
        raise UserError("several tenants have that trace id; say which with `tenant_id`")
    tasks = [store.task(summary.id) for summary in found if owner in (None, summary.owner, summary.tenant)]
    if span_id:
        tasks = [task for task in tasks if any(span.record.span_id == span_id for span in task.spans)]
    if not tasks:  # by its ids it can be erased, if its trace never comes
        return Placed(result, owner, recording.as_span(result, trace_id, span_id or 0, {}, ids), False)
    task = tasks[-1]  # of several, it is about the last answer
    (span,) = recording.spans_for(task, [result])
    span.attributes.update(ids)
    # A score replaces an earlier one only under the same parent, and one that came before the trace has none.
    for earlier in task.evaluations:
        if earlier.name == span.name and earlier.text(A.EVALUATION_SOURCE) == result.source:
            span.parent_id = earlier.record.parent_id
    return Placed(result, task.summary.owner, span, True)


def keep(store: Store, placed: Sequence[Placed]) -> None:
    """Call it in the transaction that placed them."""
    for owner in {each.owner for each in placed}:
        own = [each for each in placed if each.owner == owner]
        if spans := [each.span for each in own if each.span.trace_id]:
            recording.record(store, spans, owner)
        if remarks := [(each.conversation, each.span) for each in own if not each.span.trace_id]:
            recording.record_remarks(store, remarks, owner)


def _result(said: dict[str, Any]) -> Result:
    for key, value in said.items():
        if key not in FIELDS:
            raise UserError(f"feedback has no {key!r}; choose from {', '.join(FIELDS)}")
        if key in _TEXTS and value is not None and not (isinstance(value, str) and len(value) <= _TEXTS[key]):
            raise UserError(f"`{key}` must be text of up to {_TEXTS[key]:,} characters")
    score, label, outcome, comment = (said.get(key) for key in ("score", "label", "outcome", "comment"))
    if score is None and not (label or outcome or comment):
        raise UserError("feedback needs a score, label, outcome or comment")
    name = said.get("name") or ("outcome" if outcome else "feedback")
    if score is not None:
        scored = Result.of(name, "application", Score(score, label))
        score, label = scored.score, scored.label
    return Result(name, "application", score, label or outcome, comment or None, outcome=outcome)


def _id(said: dict[str, Any], key: str) -> int:
    text = said.get(key) or ""
    if not re.fullmatch(f"[0-9a-fA-F]{{{_TEXTS[key]}}}", text) or not int(text, 16):
        raise UserError(f"`{key}` must be {_TEXTS[key]} hex digits")
    return int(text, 16)
