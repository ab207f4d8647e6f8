"""Tool calls that a library runs in view."""

from typing import Any

from opentelemetry.context import Context, get_current

from spanloom.core.frozen import dumps, parsed
from spanloom.core.keys import version_hash
from spanloom.core.recorder import Ids
from spanloom.core.same_call import same_tool
from spanloom.instrumentation import driver
from spanloom.instrumentation.driver import Call
from spanloom.instrumentation.tasks import tool_calls
from spanloom.instrumentation.tasks.tool_calls import end_tool, tool_started

__all__ = ["definition_version", "end_tool", "start_tool"]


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
