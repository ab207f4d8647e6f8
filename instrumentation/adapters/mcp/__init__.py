"""MCP: one `tool_call` for each call, on the side that sees it first. The SDK's own spans stay as the transport."""

import sys
from importlib import import_module
from typing import Any
from weakref import WeakKeyDictionary

from opentelemetry.context import create_key, get_value, set_value
from opentelemetry.trace import get_current_span

from spanloom.core.guard import contained
from spanloom.instrumentation import driver, tools
from spanloom.instrumentation.driver import Call
from spanloom.instrumentation.hooks import Hook, around, watch
from spanloom.instrumentation.patching import Function, patch
from spanloom.semconv import attributes as A

_CALLING = create_key("spanloom-mcp-call")
_MARK = "spanloom="  # in `tracestate`, with the id of the sending span: the client has counted this call
_listed: WeakKeyDictionary[Any, dict[str, Any]] = WeakKeyDictionary()
"""The tools that each session was offered, by name."""


def install() -> None:
    mcp = sys.modules["mcp"]
    if not hasattr(mcp, "ClientSession"):
        return  # an application's own module of that name
    watch(mcp.ClientSession, "list_tools", _list_tools)
    watch(mcp.ClientSession, "call_tool", _call_tool)
    if hasattr(mcp, "Client"):  # version 2, which has spans of its own and sends their context
        watch(mcp.Client, "list_tools", _list_tools)
        watch(mcp.Client, "call_tool", _call_tool)
        patch(import_module("mcp.shared._otel").SendSpan, "trace_context", _marking)
        patch(import_module("mcp.server._otel").OpenTelemetryMiddleware, "__call__", _serving)


def _session(client: Any) -> Any:
    return getattr(client, "_session", None) or client


def _list_tools(client: Any, *_: Any, **__: Any) -> Hook:
    listing, error = yield None
    if error is None:
        _listed.setdefault(_session(client), {}).update({tool.name: tool for tool in listing.tools})


def _call_tool(client: Any, name: Any = None, arguments: Any = None, *_: Any, **__: Any) -> Hook:
    name = str(name)
    outer = _covering(name)
    call = outer or tools.start_tool(name, arguments or {}, tool_type="extension", tool_call_id=_foreign_call_id(name))
    if (tool := _listed.get(_session(client), {}).get(name)) is not None:
        definition = tool.model_dump(mode="json", by_alias=True, exclude_none=True)
        call.op.tool_version = call.op.tool_version or tools.definition_version(definition)
        if call.op.side_effect is None:
            call.op.side_effect = _side_effect(definition.get("annotations", {}))
    result, error = yield set_value(_CALLING, True, None if outer else call.context)
    if outer is None:
        _end(call, result, error)
    elif error is None and not call.ended:
        # A framework hands an error result to the model as plain text, and may have tried more than once.
        call.op.status, call.op.error_type = ("failed", "tool_error") if _is_error(result) else ("success", None)


def _covering(name: str) -> Call | None:
    """A span of ours that is already this call. Frameworks put the server's name before the tool's."""
    call = driver.current_call()
    return call if call is not None and not call.ended and (call.op.tool_name or "").endswith(name) else None


def _foreign_call_id(name: str) -> str | None:
    around = getattr(get_current_span(), "attributes", None) or {}
    return around.get(A.TOOL_CALL_ID) if str(around.get(A.TOOL_NAME)).endswith(name) else None


def _side_effect(hints: dict[str, Any]) -> bool | None:
    if "readOnlyHint" in hints:
        return not hints["readOnlyHint"]
    return True if "destructiveHint" in hints else None


def _on_the_wire(result: Any) -> dict[str, Any]:
    if result is None or isinstance(result, dict):
        return result or {}
    wire: dict[str, Any] = result.model_dump(mode="json", by_alias=True, exclude_none=True)
    return wire


def _is_error(result: Any) -> bool:
    return bool(getattr(result, "is_error", None) or getattr(result, "isError", None))


def _end(call: Call, result: Any, error: BaseException | None) -> None:
    wire = _on_the_wire(result)
    if wire.get("resultType") == "input_required":
        call.op.status = "pending"
    blocks = wire.get("content") or wire.get("structuredContent")
    if isinstance(blocks, list) and len(blocks) == 1 and isinstance(blocks[0], dict):
        blocks = blocks[0].get("text", blocks)
    tools.end_tool(call, blocks, error, is_error=bool(wire.get("isError")))


def _marking(trace_context: Function) -> Function:
    def wrapper(span: Any) -> Any:
        entries = trace_context(span)
        with contained:
            if get_value(_CALLING) and "traceparent" in entries:
                others = [each for each in entries.get("tracestate", "").split(",") if each and _MARK not in each]
                entries["tracestate"] = ",".join([_MARK + entries["traceparent"].split("-")[2], *others[:31]])
        return entries

    return wrapper


def _serving(middleware: Function) -> Function:
    async def wrapper(self: Any, ctx: Any, call_next: Function) -> Any:
        async def handle(request: Any) -> Any:
            return await call_next(request)

        return await middleware(self, ctx, around(_serve_tool)(handle) if ctx.method == "tools/call" else call_next)

    return wrapper


def _serve_tool(request: Any) -> Hook:
    params, meta = request.params or {}, request.meta or {}
    name, sender = str(params.get("name")), str(meta.get("traceparent")).split("-")[2:3]
    if _covering(name) or (sender and _MARK + sender[0] in str(meta.get("tracestate"))):
        return
    call = tools.start_tool(name, params.get("arguments") or {}, tool_type="extension")
    _end(call, *(yield call.context))
