"""Tools, with the errors that LangChain handles for them."""

from collections.abc import Callable
from typing import Any

from spanloom.core.bounded import Recent
from spanloom.core.patching import patch
from spanloom.instrumentation import driver, rivals, tools
from spanloom.instrumentation.adapters.langchain.messages import result_content
from spanloom.instrumentation.graphs import runs
from spanloom.instrumentation.graphs.state import is_message, plain_value
from spanloom.instrumentation.hooks import Watch, watch
from spanloom.instrumentation.messages import tool_definition

_known: Recent[tuple[Any, ...], tuple[Any, Any]] = Recent(1024)


def patch_tools(module: Any) -> None:
    for name in ("run", "arun"):
        watch(module.BaseTool, name, _ToolRun)
    for name in ("_handle_tool_error", "_handle_validation_error"):
        watch(module, name, _handled)
    for manager in (module.CallbackManager, module.AsyncCallbackManager):
        patch(manager, "on_tool_start", rivals.keeping_context)


class _ToolRun(Watch):
    def __init__(self, tool: Any, /, tool_input: Any, *_: Any, **kwargs: Any) -> None:
        declared = tool.metadata or {}
        version = declared.get("version")
        arguments = _own_arguments(tool, tool_input)
        self.call = call = tools.start_tool(
            tool.name,
            arguments,
            runs.context_of(kwargs.get("callbacks")),
            ids=runs.ids_of(kwargs.get("metadata"), kwargs.get("config")),
            tool_call_id=kwargs.get("tool_call_id"),
            tool_version=None if version is None else str(version),
            side_effect=_side_effect(declared),
        )
        if call.task is not None and call.task.approvals:
            call.op.tool_approval = call.task.approvals.get(
                runs.approval_key(tool.name, arguments), call.op.tool_approval
            )
        self.tool, self.context = tool, call.context

    def finish(self, result: Any, error: BaseException | None) -> None:
        call = self.call
        update = getattr(result, "update", None) if type(result).__name__ == "Command" else None
        if isinstance(update, dict):  # what the model is told is the last message of the update
            messages = update.get("messages")
            result = messages[-1] if isinstance(messages, list) and messages else update
        is_error = False
        if is_message(result):
            result, is_error = result_content(result.content), vars(result).get("status") == "error"
        elif isinstance(update, dict):
            result = result.get("content", plain_value(result)) if isinstance(result, dict) else result
        elif type(result).__name__ == "Command":
            result = None
        call.op.tool_version = call.op.tool_version or _once(self.tool, "version", _version)
        tools.end_tool(call, result, runs.real_error(call, error), is_error=is_error)


def definition_of(tool: Any) -> dict[str, Any]:
    definition: dict[str, Any] = _once(tool, "definition", _definition)
    return definition


def _handled(error: BaseException, **_: Any) -> None:
    if (call := driver.current_call()) is not None and call.op.type == "tool_call":
        call.fail(error)


def _side_effect(declared: dict[str, Any]) -> bool | None:
    if isinstance(effect := declared.get("side_effect"), bool):
        return effect
    read_only = declared.get("readOnlyHint")  # where LangChain's MCP adapter puts a tool's annotations
    return not read_only if isinstance(read_only, bool) else None


def _own_arguments(tool: Any, given: Any) -> Any:
    """The arguments without those that the framework injects, such as the whole graph state."""
    if not isinstance(given, dict):
        return given
    own = _once(tool, tuple(given), lambda tool: _own_names(tool, given))
    return given if len(own) == len(given) else {name: given[name] for name in own}


def _own_names(tool: Any, given: dict[str, Any]) -> tuple[str, ...]:
    if hasattr(tool, "_filter_injected_args"):
        return tuple(tool._filter_injected_args(given))
    shown = definition_of(tool).get("parameters", {}).get("properties", given)
    return tuple([name for name in given if name in shown or name not in getattr(tool.args_schema, "model_fields", ())])


def _definition(tool: Any) -> dict[str, Any]:
    from langchain_core.utils.function_calling import convert_to_openai_tool

    try:
        return tool_definition(convert_to_openai_tool(tool))
    except (ValueError, TypeError, RuntimeError):  # arguments that JSON Schema cannot describe
        return {"type": "function", "name": tool.name, "description": tool.description}


def _version(tool: Any) -> str:
    return tools.definition_version(definition_of(tool))


def _once(tool: Any, question: object, work_out: Callable[[Any], Any]) -> Any:
    """Remember a fact about a tool's schema, which LangChain takes up to a millisecond to work out."""
    schema = tool.args_schema or type(tool)
    key = (id(schema), tool.name, tool.description, question)
    return (_known.get(key) or _known.put(key, (schema, work_out(tool))))[1]  # holding the schema keeps its id unique
