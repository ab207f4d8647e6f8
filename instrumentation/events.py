"""Moments in a task: approvals, checkpoints, handoffs and security events. Each is a span of no length."""

from typing import Any

from opentelemetry.context import Context

from spanloom.instrumentation import driver
from spanloom.instrumentation.driver import Call
from spanloom.runtime import runtime
from spanloom.semconv.operation import Operation
from spanloom.semconv.types import Status


def approval(
    name: str,
    approval_id: str,
    decision: str | None = None,
    context: Context | None = None,
    *,
    approver: str | None = None,
    tool: str | None = None,
    detail: Any = None,
    paused_ns: int = 0,
) -> Call:
    """A pause for a person or, given a `decision`, its resume. `detail` is the question or the reply: content.

    The resume links to a pause of this process. `paused_ns` gives the wait where another process paused.
    """
    status: Status = "pending" if decision is None else "blocked" if decision == "rejected" else "success"
    op = Operation(type="approval", name=f"approval {name}", status=status, approval_id=approval_id)
    op.approval_decision, op.approver = decision, approver
    call = driver.start(op, context)
    if decision is None:
        op.input = call.keep(detail)
        runtime.pauses.put(approval_id, (call.span.get_span_context(), call.start_ns))
    else:
        op.output = call.keep(detail)
        if pause := runtime.pauses.pop(approval_id, None):
            call.link(pause[0], "pause")
            paused_ns = pause[1]
        if paused_ns:
            op.approval_wait = max(call.start_ns - paused_ns, 0) / 1e9
        if call.task is not None:
            with runtime.tasks.lock:
                runtime.catch_up()  # a tool that has already run must not take this decision
                call.task.approvals[tool] = decision
    call.end(end_ns=call.start_ns)
    return call


def checkpoint(name: str, checkpoint_id: str | None, context: Context | None = None) -> Call:
    return driver.emit(Operation(type="checkpoint", name=f"checkpoint {name}", checkpoint_id=checkpoint_id), context)


def handoff(source: str, target: str, context: Context | None = None) -> Call:
    op = Operation(type="stage_transition", name=f"handoff {source} -> {target}", stage_from=source, stage_to=target)
    return driver.emit(op, context)


def security_event(kind: str, context: Context | None = None, *, blocked: bool = False, **fields: Any) -> Call:
    """`fields` are further `Operation` fields, such as `security_rule`."""
    op = Operation(type="security_event", name=f"security {kind}", security_kind=kind, **fields)
    op.status = "blocked" if blocked else "success"
    return driver.emit(op, context)
