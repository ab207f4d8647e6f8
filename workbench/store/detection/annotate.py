"""What is worked out each time that a task changes: findings, root cause and trajectory score."""

import math
from collections import defaultdict
from typing import Any

from spanloom.semconv import attributes as A
from spanloom.semconv.types import FAILURE_MODES, MEMORY_READ, MEMORY_WRITES, FailureMode
from spanloom.workbench.store.detection import errors, faults, inputs, paths, repetition
from spanloom.workbench.store.detection.kinds import KINDS, Sign
from spanloom.workbench.store.model import StoredSpan, Summary, Task, counted_by_type, has_failed
from spanloom.workbench.store.results import result_of

_MAX_FINDINGS = _MAX_SPANS = 50
_FATAL = 0.5  # the least that a task loses by ending in an error
_UPSTREAM = ("loop", "retry_storm", "truncated_output")  # these make the calls after them fail


def annotate(task: Task) -> dict[str, list[dict[str, Any]]]:
    """Rows by table, which replace the task's earlier ones. It also sets the summary's analysis fields."""
    summary = task.summary
    by_type = counted_by_type(task.spans)
    signs = sorted(_signs(task, by_type), key=lambda sign: -sign.penalty)
    if has_failed(summary):
        # A low score or a label says nothing of how it failed, so alone it makes no finding and no mode.
        stated = summary.status == "failed" or result_of(None, None, summary.outcome) == "failure"
        signs.sort(key=lambda sign: -_blame(sign, summary))
        if stated and not (signs and _can_explain(signs[0], summary)):
            signs.insert(0, _unexplained(task))
        if signs:
            summary.root_cause = signs[0].kind
        if stated:
            summary.failure_mode = summary.failure_mode or _mode(signs[0])
    del signs[_MAX_FINDINGS:]
    penalties = [sign.penalty for sign in signs]
    if _crashed(summary):
        penalties[0] = max(penalties[0], _FATAL)
    elif summary.root_cause == "task_failure":
        penalties[0] = 0.0  # the score is about the path, and someone's verdict is no part of that
    summary.findings = len(signs)
    summary.trajectory_score = round(math.prod(1 - penalty for penalty in penalties), 3)
    rows = [
        {
            "rank": rank,
            "kind": sign.kind,
            "subject": sign.subject,
            "message": sign.message,
            "spans": " ".join(span.id for span in sign.spans[:_MAX_SPANS]),
            "penalty": round(penalty, 3),
        }
        for rank, (sign, penalty) in enumerate(zip(signs, penalties, strict=True))
    ]
    return {"findings": rows, "memories": _memories(by_type["custom"]), **described(task)}


def described(task: Task) -> dict[str, list[dict[str, Any]]]:
    """The rows that follow from its calls alone, whatever anyone has said of it."""
    return {"errors": errors.of(task), "inputs": inputs.of(task), "paths": paths.of(task)}


def _crashed(summary: Summary) -> bool:
    """It ended in an error, as opposed to being judged a failure by the application or a reviewer."""
    return summary.status == "failed" and summary.error_type != "outcome"


def _signs(task: Task, by_type: defaultdict[str, list[StoredSpan]]) -> list[Sign]:
    chats = [call for call in by_type["llm_call"] if call.is_chat]
    actions = repetition.actions_in(task.spans)
    steps = [step for step in by_type["agent_step"] if step.parent and A.TASK not in step.attributes]
    answers = [step for step in steps if step.attributes.get(A.STEP_KIND) == "answer"]
    last_word = (answers or chats)[-1:] if task.summary.status == "success" else []
    answer = next((span for span in last_word if actions and span.end_ns >= actions[-1].span.end_ns), None)
    loops = list(repetition.loops(actions, by_type["stage_transition"]))
    return [
        *(loops or faults.step_limit(task.root or task.spans[0], task.summary.error_type)),
        *repetition.repeats(actions),
        *faults.failures(by_type["llm_call"]),
        *faults.failures(by_type["rag_query"]),
        *faults.failures(by_type["tool_call"]),
        *faults.truncations(chats),
        *faults.evidence(actions, answer),
        *faults.context_growth(chats),
        *faults.side_effects(by_type["tool_call"], by_type["approval"]),
        *faults.security(by_type["security_event"]),
    ]


def _blame(sign: Sign, summary: Summary) -> float:
    """How likely it is to be why the task failed: the error that escaped, or what led up to that."""
    if sign.recovered:
        return sign.penalty - 1
    escaped = summary.error_type is not None and any(s.text(A.ERROR_TYPE) == summary.error_type for s in sign.spans)
    fits = summary.failure_mode is not None and _mode(sign) == summary.failure_mode
    return sign.penalty + escaped + fits / 2 + (sign.kind in _UPSTREAM) * 0.75


def _can_explain(sign: Sign, summary: Summary) -> bool:
    """A repeated search can make an answer wrong, but it raises no exception."""
    if not _crashed(summary):
        return True
    stopped = any(span.status in ("failed", "blocked") for span in sign.spans)
    return not sign.recovered and (stopped or sign.kind in (*_UPSTREAM, "empty_retrieval"))


def _unexplained(task: Task) -> Sign:
    summary = task.summary
    failed = [span for span in task.spans if span.status == "failed" and span.type in ("agent_step", "custom", "error")]
    origin = max(failed, key=lambda span: (span.type != "error", span.depth), default=task.root or task.spans[0])
    if _crashed(summary):
        message = f"{origin.name} failed{f' ({summary.error_type})' if summary.error_type else ''}"
    else:
        message = f"the task's outcome is {summary.outcome}"
    return Sign("task_failure", summary.error_type or origin.name, message, [origin])


def _mode(sign: Sign) -> FailureMode | None:
    declared = sign.spans[-1].text(A.FAILURE_MODE)
    return declared if declared in FAILURE_MODES else KINDS[sign.kind].mode


def _memories(spans: list[StoredSpan]) -> list[dict[str, Any]]:
    rows: dict[tuple[str, bool], dict[str, Any]] = {}
    for span in spans:
        versions, operation = span.attributes.get(A.MEMORY_VERSIONS), span.attributes.get(A.OPERATION)
        if isinstance(versions, list | tuple) and operation in (*MEMORY_WRITES, MEMORY_READ):
            written = operation != MEMORY_READ
            where = {"span": span.id, "store": span.text(A.MEMORY_STORE) or "memory"}
            for version in map(str, versions):
                row = {"version": version, "written": written, "time_ns": span.start_ns if written else span.end_ns}
                rows.setdefault((version, written), row | where)
    return list(rows.values())
