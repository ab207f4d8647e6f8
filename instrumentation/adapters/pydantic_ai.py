"""pydantic-ai. Its own instrumentation is switched on, and its spans of runs and tools are borrowed."""

import sys
from functools import partial
from typing import Any

from spanloom.core.guard import contained
from spanloom.core.patching import Function, patch, when_imported
from spanloom.instrumentation import agents, approvals, driver, tools
from spanloom.instrumentation.borrowed import is_borrowed
from spanloom.instrumentation.hooks import Hook, watch
from spanloom.instrumentation.wrapping import wrapped
from spanloom.semconv import attributes as A

_SCOPE = "pydantic-ai"


def install() -> None:
    for module, then in _PARTS.items():
        when_imported(f"pydantic_ai.{module}", then, key=__name__)


def _patch_capability(module: Any) -> None:
    patch(module.Instrumentation, "wrap_run", partial(_inside, _run), key=_run)
    patch(module.Instrumentation, "wrap_tool_execute", partial(_inside, _tool), key=_tool)


def _switched_on(resolve: Function) -> Function:
    def wrapper(agent: Any) -> Any:
        settings = resolve(agent)
        with contained:
            if settings is None and agent.instrument is None and driver.is_active():
                # No content until it is known that the spans pass a gate, and that the gate may need it.
                settings = sys.modules["pydantic_ai"].InstrumentationSettings(
                    include_content=False, include_binary_content=False, include_model_request_parameters=False
                )
                settings.spanloom_made, settings.include_message_history = True, False
        return settings

    return wrapper


def _inside(hook: Any, method: Function) -> Function:
    """The capability starts its span, and then calls the handler."""

    async def wrapper(capability: Any, ctx: Any, *, handler: Function, **given: Any) -> Any:
        async def handle(*args: Any) -> Any:
            return await handler(*args)

        watched = wrapped(handle, lambda *_: hook(capability, ctx, **given))
        return await method(capability, ctx, handler=watched, **given)

    return wrapper


def _run(capability: Any, ctx: Any) -> Hook:
    op = agents.agent(capability._agent_name)
    op.lender = _SCOPE
    ids = {A.SESSION_ID: ctx.conversation_id} if ctx.conversation_id else {}
    run = agents.Run(op, ctx.agent, ctx.prompt, ids=ids | dict(driver.correlation_ids(ctx.metadata)))
    settings = capability.settings
    if run.call.capture and is_borrowed(run.call) and hasattr(settings, "spanloom_made"):
        settings.include_content = settings.include_message_history = True  # for a model that is not on the wire
    result, error = yield run.context
    output = None if error else result.output
    if type(output).__name__ == "DeferredToolRequests":
        op.status = "pending"
        for call in result.output.approvals:
            approvals.ask(run.call, call.tool_name, call.tool_call_id, call.args)
        output = None
    run.end(output, error)


def _tool(_: Any, ctx: Any, call: Any, **__: Any) -> Hook:
    tool = tools.start_tool(call.tool_name, call.args or {}, tool_call_id=call.tool_call_id, lender=_SCOPE)
    if ctx.tool_call_approved:
        approvals.decide(call.tool_name, call.tool_call_id, call.args, True, tool)
    result, error = yield tool.context
    match type(error).__name__:
        case "ApprovalRequired" | "CallDeferred":
            tool.op.status, error = "pending", None
        case "SkipToolExecution":
            result, error = getattr(error, "result", None), None
    tools.end_tool(tool, result.return_value if type(result).__name__ == "ToolReturn" else result, error)


def _denied(_: Any, call: Any) -> None:
    approvals.decide(call.tool_name, call.tool_call_id, call.args, False)


_PARTS: dict[str, Function] = {
    "agent": lambda module: patch(module.Agent, "_resolve_instrumentation_settings", _switched_on),
    "capabilities.instrumentation": _patch_capability,
    **dict.fromkeys(
        ("tool_manager", "_tool_execution"),
        lambda module: watch(module, "record_denied_tool_call", _denied, optional=True),
    ),
}
