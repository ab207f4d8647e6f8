"""Tool calls that a library runs in view."""

from typing import Any

from opentelemetry.context import Context, get_current

from spanloom.core.frozen import dumps, parsed
from spanloom.core.keys import version_hash
from spanloom.core.recorder import Ids
from spanloom.core.same_call import same_tool
from spanloom.instrumentation import driver
from spanloom.instrumentation.driver import Call
from spanloom.instrumentation.hooks import Hook
from spanloom.instrumentation.tasks import tool_calls
from spanloom.instrumentation.tasks.tool_calls import end_tool, tool_started

__all__ = ["definition_version", "end_tool", "is_running", "not_a_tool", "run_tool", "start_tool"]


def definition_version(definition: Any) -> str:
    return version_hash(dumps(definition, sort_keys=True))


def start_tool(
    name: str,
    arguments: Any,
    context: Context | None = None,
    *,
    ids: Ids | None = None,
    start_ns: int = 0,
    **fields: Any,
) -> Call:
    """Start an `execute_tool` span. `fields` are further `Operation` fields, such as `tool_call_id`."""
    arguments = parsed(arguments)
    op = tool_calls.tool_operation(name, arguments, **fields)
    outer = driver.call_in(get_current() if context is None else context)
    if outer is not None and outer.owner is tool_calls.MEASURED and same_tool(outer.op.tool_name or "", name):
        vars(outer.op).update({field: value for field, value in fields.items() if value is not None})
        outer.owner = None
        return outer
    return tool_started(driver.start(op, context, ids=ids, start_ns=start_ns, arguments=arguments), arguments)


def run_tool(name: str, arguments: Any, wrapper: type[BaseException] | tuple[()] = ()) -> Hook:
    """The hook for a function that runs a tool. `wrapper` is what the library raises from the tool's own exception."""
    if is_running(name):
        return
    call = start_tool(name, arguments)
    result, error = yield call.context
    end_tool(call, result, error.__cause__ or error if isinstance(error, wrapper) else error)


def is_running(name: str) -> bool:
    """True where one entry point of a library's tool calls another."""
    call = driver.current_call()
    return call is not None and not call.ended and call.op.tool_name == name and call.owner is not tool_calls.MEASURED


def not_a_tool(name: str) -> None:
    """To the model a handoff or a final answer is a tool call, for which a span would otherwise be inferred."""
    if (call := driver.current_call()) is not None and (task := call.task) is not None:
        task.look_at_stream()
        for request in task.requests:
            if request.name == name:
                task.take(request)
