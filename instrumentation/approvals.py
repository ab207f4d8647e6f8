"""A tool call that waits for a person, and what their answer means."""

from typing import Any

from spanloom.core.frozen import dumps, parsed
from spanloom.core.keys import keyed_hash
from spanloom.instrumentation import driver, events
from spanloom.instrumentation.driver import Call

_WORDS = {
    **dict.fromkeys(("approve", "approved", "accept", "accepted", "allow", "confirm", "continue"), "approved"),
    **dict.fromkeys(("yes", "y", "ok", "true", "同意", "批准"), "approved"),
    **dict.fromkeys(("reject", "rejected", "deny", "denied", "decline", "ignore", "cancel"), "rejected"),
    **dict.fromkeys(("no", "n", "false", "拒绝"), "rejected"),
    **dict.fromkeys(("edit", "edited", "update"), "edited"),
}
_VERDICT_KEYS = ("type", "decision", "action", "approved", "approve", "status")


def decision_in(answer: Any) -> str:
    """`approved`, `rejected` or `edited` where the answer plainly says so. Its own words are content."""
    verdicts = [answer.get(key) for key in _VERDICT_KEYS] if isinstance(answer, dict) else [answer]
    words = [str(each).strip().lower() for each in verdicts if isinstance(each, str | bool)]
    return next((_WORDS[word] for word in words if word in _WORDS), "answered")


def ask(run: Call, tool: str, call_id: Any, arguments: Any) -> None:
    """The run stops here until somebody decides."""
    run.op.status = "pending"
    events.approval(tool, _approval_id(tool, call_id, arguments), None, run.context, detail=parsed(arguments))


def decide(tool: str, call_id: Any, arguments: Any, approved: bool, within: Call | None = None) -> None:
    within = within or driver.current_call()
    decision = "approved" if approved else "rejected"
    context = None if within is None else within.context
    events.approval(tool, _approval_id(tool, call_id, arguments), decision, context, tool=tool)
    if within is None or (task := within.task) is None:
        return
    if within.op.type == "tool_call":
        within.op.tool_approval = decision
    if not approved or within.op.type == "tool_call":  # no later call is the one that was decided on
        task.approvals.pop(tool, None)
        for request in task.requests:
            if request.id == call_id:
                task.take(request)


def _approval_id(tool: str, call_id: Any, arguments: Any) -> str:
    # Some providers number tool calls from zero in every reply.
    return keyed_hash(dumps((call_id, tool, parsed(arguments)), sort_keys=True))
