"""The spans of tool calls: the ones that run in view, and the ones rebuilt from a model's traffic."""

import re
from collections.abc import Collection, Mapping, Sequence
from functools import partial
from time import time_ns
from typing import Any

from spanloom import settings
from spanloom.core import labels
from spanloom.core.detours import Detour
from spanloom.core.frozen import dumps, parsed
from spanloom.core.keys import tool_fingerprint
from spanloom.instrumentation.tasks.task import Call, Task, ToolRequest
from spanloom.runtime import runtime
from spanloom.semconv.operation import Operation

MEASURED = object()
"""The owner of a plain function's span, until a library that runs the same tool inside it takes the span over."""
_ERROR_TEXT = re.compile(r"\s*(?:Error(?!s\b)|ERROR\b|error:)")
_MISFIT = r"\(\) (got (an unexpected|multiple|some)|missing \d+ required|takes (from )?\d)"
_MESSAGE = 2000  # characters of a result in which it is looked for


def tool_operation(name: str, arguments: Any, **fields: Any) -> Operation:
    op = Operation(
        type="tool_call", name=f"execute_tool {name}", operation="execute_tool", tool_name=name, tool_type="function"
    )
    op.fingerprint = tool_fingerprint(name, arguments)
    vars(op).update(fields)
    return op


def tool_started(call: Call, arguments: Any, requested: bool = True) -> Call:
    """Tie a tool's new span to what its task knows: the model's request, earlier failures and approvals.

    `requested` is False where the caller has dealt with the request.
    """
    op, name = call.op, call.op.tool_name or ""
    op.tool_arguments = call.keep(arguments)
    if task := call.task:
        if requested:
            task.look_at_stream()
        if requested and (request := find_request(task.requests, op)) and task.take(request):
            op.tool_call_id = op.tool_call_id or request.id or None
            op.tool_version = op.tool_version or request.version
            runtime.traced_tools.put(task.key_of(request.name), True)
        op.retries = task.failures.get(name)
        if task.approvals:
            op.tool_approval = op.tool_approval or task.approvals.pop(name, None) or task.approvals.pop(None, None)
    op.tool_call_id = op.tool_call_id and labels.identifier(op.tool_call_id)
    return call


def end_tool(
    call: Call, result: Any = None, error: BaseException | None = None, *, is_error: bool = False, end_ns: int = 0
) -> None:
    """End a tool's span and add its `tool_result`. To end one that was paused or blocked, set `op.status` first."""
    if call.ended:
        return
    op, is_read = call.op, False  # whether the failure is read from the result's wording
    op.tool_result = call.keep(result)
    if error is not None:
        call.fail(error)
    elif op.status == "success" and (is_error or _reports_error(result)):
        op.status, op.error_type, is_read = "failed", op.error_type or "tool_error", not is_error
    if op.status == "failed" and not (call.capture or op.error_message or result is None):
        op.error_message = result if type(result) is str else dumps(result).decode()  # for the gate to hash and drop
    evidence = call.span
    end_ns = end_ns or time_ns()
    if op.status in ("success", "failed") and settings.current().tool_result_spans:
        outcome = Operation(type="tool_result", name=f"tool_result {op.tool_name}", status=op.status)
        outcome.inferred, outcome.error_type = op.inferred or is_read or None, op.error_type
        if result is not None:
            outcome.result_size, outcome.result_items = _measure(result)
        evidence = call.mark(outcome, end_ns)
    if (task := call.task) and task.open and op.tool_name:
        if op.status == "failed":
            task.failures[op.tool_name] = task.failures.get(op.tool_name, 0) + 1
        elif op.status == "success":
            task.failures.pop(op.tool_name, None)
            task.results.append(evidence)
    call.end(end_ns=end_ns)


def find_request(requests: Collection[ToolRequest], op: Operation) -> ToolRequest | None:
    """The model's request that a real tool call carries out."""
    named = [each for each in requests if each.name == op.tool_name or (each.id and each.id == op.tool_call_id)]
    if not named and not op.tool_call_id:  # the application knows the tool by another name than the model does
        name = op.tool_name or ""
        named = [each for each in requests if tool_fingerprint(name, each.arguments) == op.fingerprint]
        if len(requests) == 1 and op.fingerprint == tool_fingerprint(name, None):
            named = list(requests)
    if len(named) > 1:
        named.sort(key=lambda request: not is_exactly(request, op))
    return named[0] if named and named[0].call is None else None


def is_exactly(request: ToolRequest, op: Operation) -> bool:
    if op.tool_call_id and request.id:
        return request.id == op.tool_call_id
    return tool_fingerprint(request.name, request.arguments) == op.fingerprint


def inferred_call(request: ToolRequest) -> Call:
    """The span of a tool that ran out of view, from the moment when the model asked for it."""
    if request.call is None:
        assert request.parent is not None
        arguments = parsed(request.arguments)
        op = tool_operation(request.name, arguments, inferred=True)
        op.tool_call_id, op.tool_version = request.id or None, request.version
        op.shared_window = request.parallel or None
        request.call = tool_started(request.parent.child(op, request.asked_ns), arguments, requested=False)
    return request.call


def infer_tools(task: Task, results: Sequence[Mapping[str, Any]], end_ns: int, may_wait: bool = False) -> None:
    """Give a span to each tool that ran out of view, now that its result is going back to the model."""
    watched = {request: request.detours for request in task.requests if request.detours}
    answered = task.settle(results)
    for request, result in answered if watched else ():
        if _did_not_fit(watched.get(request, ()), result.get("response")):
            op = inferred_call(request).op
            op.status, op.error_type, op.failure_mode = "failed", "TypeError", "argument"
    for request, _ in answered if runtime.traced_tools else ():
        runtime.traced_tools.pop(task.key_of(request.name), None)
    if answered and may_wait:
        texts = [result["response"] for _, result in answered if type(result["response"]) is str]
        # Otherwise the application could still change a result, or a later tool take a decision.
        if len(texts) == len(answered) and not task.approvals:
            runtime.postpone(partial(_infer, answered, end_ns), sum(map(len, texts)))
            return
        runtime.catch_up()
    _infer(answered, end_ns)


def _infer(results: list[tuple[ToolRequest, Mapping[str, Any]]], end_ns: int) -> None:
    for request, result in results:
        end_tool(inferred_call(request), result.get("response"), is_error="is_error" in result, end_ns=end_ns)


def _did_not_fit(detours: Sequence[Detour], result: Any) -> bool:
    """Such a call raises before any of the function's code runs. All that shows is the interpreter's message."""
    text = result[:_MESSAGE] if type(result) is str else dumps(result)[:_MESSAGE].decode(errors="ignore")
    return any(re.search(re.escape(detour.function.__qualname__) + _MISFIT, text) for detour in detours)


def _reports_error(result: Any) -> bool:
    if isinstance(result, list) and len(result) == 1 and isinstance(result[0], dict):
        result = result[0].get("text") or result[0].get("content")
    if isinstance(result, str):
        if _ERROR_TEXT.match(result):
            return True
        result = parsed(result) if '"error"' in result else None
    return isinstance(result, dict) and bool(result.get("error"))


def _measure(result: Any) -> tuple[int, int | None]:
    if not isinstance(result, str):
        return len(dumps(result)), len(result) if isinstance(result, list | tuple) else None
    items = parsed(result) if result[:1] == "[" else None
    size = len(result) if result.isascii() else len(result.encode("utf-8", "replace"))
    return size, len(items) if isinstance(items, list) else None
