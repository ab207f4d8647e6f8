"""One-call helpers for what no library shows: decisions, handoffs, scores, memory and outcomes."""

import functools
import uuid
from collections.abc import Callable, Mapping
from typing import Any, Literal, ParamSpec

from opentelemetry.context import get_current

from spanloom.api.span import one_of
from spanloom.core import labels
from spanloom.core.guard import contained
from spanloom.instrumentation import driver, events, memory
from spanloom.instrumentation.tasks.parenting import task_context
from spanloom.semconv.operation import Operation
from spanloom.semconv.types import FAILURE_MODES, MEMORY_READ, FailureMode

P = ParamSpec("P")


def _when_active(helper: Callable[P, None]) -> Callable[P, None]:
    @functools.wraps(helper)
    def guarded(*args: P.args, **kwargs: P.kwargs) -> None:
        if driver.is_active():
            with contained:
                helper(*args, **kwargs)

    return guarded


def approval(
    name: str,
    decision: Literal["approved", "rejected", "edited", "answered"] | bool | None = None,
    *,
    approval_id: str | None = None,
    approver: str | None = None,
    tool: str | None = None,
    detail: Any = None,
) -> str:
    """Record a pause for a person, and get its id. Call it again with that id and the `decision` at the resume."""
    approval_id = approval_id or uuid.uuid4().hex
    word = {True: "approved", False: "rejected"}[decision] if isinstance(decision, bool) else decision
    if driver.is_active():
        with contained:
            events.approval(name, approval_id, word, approver=approver, tool=tool, detail=detail)
    return approval_id


@_when_active
def checkpoint(name: str, checkpoint_id: str | None = None) -> None:
    """Record that the run is saved here and waits."""
    events.checkpoint(name, checkpoint_id)


@_when_active
def stage_transition(source: str, target: str) -> None:
    """Record a handoff between agents or stages."""
    events.handoff(labels.phrase(source), labels.phrase(target))


@_when_active
def security_event(kind: str, *, rule: str | None = None, score: float | None = None, blocked: bool = False) -> None:
    """Record that a guardrail or a check of your own tripped. It carries no content."""
    events.security_event(kind, blocked=blocked, security_rule=rule, security_score=score and float(score))


@_when_active
def evaluation(
    name: str,
    score: float | None = None,
    *,
    label: str | None = None,
    explanation: str | None = None,
    source: Literal["code", "model", "human", "application"] = "application",
) -> None:
    """Record a score or label for the current task. The explanation is content."""
    op = Operation(type="evaluation", name=f"evaluation {name}", evaluation_name=name, evaluation_source=source)
    op.evaluation_label, op.evaluation_score = label and labels.phrase(label), None if score is None else float(score)
    call = driver.start(op, task_context())
    op.evaluation_explanation = call.keep(explanation)
    call.end(end_ns=call.start_ns)


@_when_active
def error(exception: BaseException) -> None:
    """Record an exception that the application handled."""
    op = Operation(type="error", name=f"error {type(exception).__name__}")
    call = driver.start(op, task_context())
    call.end(exception, call.start_ns)


@_when_active
def memory_write(store: str, key: str, value: Any, *, source: str | None = None, reason: str | None = None) -> None:
    """Record that a value was remembered, where it came from and why."""
    fields = {"memory_source": source and labels.phrase(source), "memory_reason": reason and labels.phrase(reason)}
    call = memory.start_memory("upsert_memory", store, task_context(), memory_record_id=key, **fields)
    memory.end_memory(call, [(store, key, value)])


@_when_active
def memory_read(store: str, records: Mapping[str, Any], *, query: str | None = None) -> None:
    """Record the values that were recalled, by key. Each is linked to the write that stored it."""
    only = next(iter(records)) if len(records) == 1 else None
    call = memory.start_memory(MEMORY_READ, store, query=query, memory_record_id=only)
    memory.end_memory(call, [(store, key, value) for key, value in records.items()])


def task_outcome(outcome: str, *, success: bool = True, failure_mode: FailureMode | None = None) -> None:
    """Say how the current task ended, in a word of your own such as `resolved`. A failure marks the task as failed."""
    if failure_mode is not None:
        one_of("failure_mode", failure_mode, FAILURE_MODES)
    if (task := _task()) is not None:
        task.task_outcome = labels.phrase(outcome)
        if failure_mode or not success:
            task.status, task.error_type, task.failure_mode = "failed", "outcome", failure_mode


def intent(label: str) -> None:
    """Label what the user wants in the current task, such as `refund_status`. It is metadata: not the user's words."""
    if (task := _task()) is not None:
        task.intent = labels.phrase(label)


def _task() -> Operation | None:
    if driver.is_active():
        with contained:
            call = driver.call_in(task_context() or get_current())
            return call.task.root.op if call and call.task and call.task.root else None
    return None
