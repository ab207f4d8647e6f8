"""Tools and guardrails."""

from collections.abc import Callable
from typing import Any

from spanloom.instrumentation import driver, events, tools
from spanloom.instrumentation.adapters.openai_agents.runs import current_run
from spanloom.instrumentation.driver import Call
from spanloom.instrumentation.hooks import Hook
from spanloom.semconv.operation import Operation


def function_tool(_: Any, *, func_tool: Any, tool_call: Any, **__: Any) -> Hook:
    call = tools.start_tool(func_tool.name, tool_call.arguments, tool_call_id=tool_call.call_id)
    if call.op.tool_version is None:  # a resumed run has not seen the request that offered the tool
        offered = {
            "name": func_tool.name,
            "description": func_tool.description,
            "parameters": func_tool.params_json_schema,
        }
        call.op.tool_version = tools.definition_version({"type": "function", **offered})
    result, error = yield call.context
    tools.end_tool(call, result, None if call.op.status == "blocked" else error)


def local_tool(*, tool_name: str, **_: Any) -> Hook:
    """The shell, computer, patch and custom tools."""
    call = tools.start_tool(tool_name, None, fingerprint=None)
    item, error = yield call.context
    if getattr(item, "type", None) == "tool_approval_item":
        call.op.status = "pending"
    tools.end_tool(call, getattr(item, "output", None), error)


def handled_error(*, error: BaseException, **_: Any) -> Hook:
    """The SDK turns a tool's exception into a message for the model."""
    message, _error = yield None
    if message is not None and (call := _running_tool()) is not None:
        call.fail(error)
        if type(error).__name__ == "ModelBehaviorError":  # here: arguments that do not fit the tool's schema
            call.op.failure_mode = "argument"


def timed_out(error: BaseException, *_: Any, **__: Any) -> Hook:
    yield None
    if (call := _running_tool()) is not None:
        call.op.status, call.op.error_type = "failed", type(error).__name__


def guardrail(source: str) -> Callable[..., Hook]:
    def check(rule: Any, *_: Any, **__: Any) -> Hook:
        name, tool = str(rule.get_name()), _running_tool()
        call = driver.start(Operation(type="custom", name=f"guardrail {name}"))
        result, error = yield call.context
        if error is None and _tripped(result):
            call.op.status = "blocked"
            events.security_event("guardrail", call.context, blocked=True, security_rule=name, security_source=source)
            if hasattr(result, "behavior"):
                if tool is not None:
                    tool.op.status = "blocked"
            elif (running := current_run()) is not None:
                running.blocked = True
        call.end(error)

    return check


def _tripped(result: Any) -> bool:
    if hasattr(result, "behavior"):  # of a tool's guardrail
        return bool(result.behavior["type"] != "allow")
    return bool(result.output.tripwire_triggered)


def _running_tool() -> Call | None:
    call = driver.current_call()
    return call if call is not None and call.op.type == "tool_call" and not call.ended else None
