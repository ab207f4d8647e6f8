"""What an application says of a trace afterwards: a user's feedback, or a business outcome."""

import re
from typing import Any

from spanloom.core.errors import UserError
from spanloom.semconv import attributes as A
from spanloom.workbench.evaluation import recording
from spanloom.workbench.evaluation.scores import Result, Score
from spanloom.workbench.store.core import Store

_TEXTS = {"trace_id": 32, "span_id": 16, "name": 100, "label": 100, "outcome": 100, "comment": 10_000}
_IDS = {"user_id": A.USER_ID, "session_id": A.SESSION_ID}  # by which it can be erased, if its trace never comes
_TEXTS |= dict.fromkeys(_IDS, 256)


def post(store: Store, said: dict[str, Any]) -> None:
    """It may come before the trace does, and is joined to it then."""
    result = _result(said)
    trace_id, span_id = _id(said, "trace_id"), said.get("span_id") and _id(said, "span_id")
    ids = {attribute: said[key] for key, attribute in _IDS.items() if said.get(key)}
    with store.transaction():
        tasks = [store.task(summary.id) for summary in store.matching(f"{trace_id:032x}")]
        if span_id:
            tasks = [task for task in tasks if any(span.record.span_id == span_id for span in task.spans)]
        if not tasks:
            recording.record(store, [recording.as_span(result, trace_id, span_id or 0, {}, ids)], None)
            return
        task = tasks[-1]  # of several, it is about the last answer
        (span,) = recording.spans_for(task, [result])
        span.attributes.update(ids)
        # A score replaces an earlier one only under the same parent, and one that came before the trace has none.
        for earlier in task.evaluations:
            if earlier.name == span.name and earlier.text(A.EVALUATION_SOURCE) == result.source:
                span.parent_id = earlier.record.parent_id
        recording.record(store, [span], task.summary.owner)


def _result(said: dict[str, Any]) -> Result:
    for key, value in said.items():
        if key not in (*_TEXTS, "score"):
            raise UserError(f"feedback has no {key!r}; choose from score, {', '.join(_TEXTS)}")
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
