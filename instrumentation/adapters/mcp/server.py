"""The server's side."""

from typing import Any

from opentelemetry.context import Context, create_key, get_current, get_value, set_value
from opentelemetry.propagate import extract

from spanloom.core import labels
from spanloom.core.patching import Function
from spanloom.instrumentation import tools
from spanloom.instrumentation.adapters.mcp import calls
from spanloom.instrumentation.driver import Call
from spanloom.instrumentation.hooks import Hook
from spanloom.instrumentation.wrapping import wrapped

_SERVED = create_key("spanloom-mcp-served")


def inside_middleware(middleware: Function) -> Function:
    """Version 2's own middleware restores the context and starts a span; the call goes within that."""

    async def wrapper(self: Any, ctx: Any, call_next: Function) -> Any:
        async def handle(request: Any) -> Any:
            return await call_next(request)

        return await middleware(self, ctx, wrapped(handle, _serve) if ctx.method == "tools/call" else call_next)

    return wrapper


def _serve(request: Any) -> Hook:
    params = request.params or {}
    if not calls.covering(str(params.get("name"))) and (call := _start(params, request.meta or {}, get_current())):
        calls.end(call, *(yield call.context))


def handle_request(_: Any, message: Any, request: Any, *__: Any, **___: Any) -> Hook:
    """Version 1 runs each request in a task of the session's, which has the context of the connection."""
    if getattr(request, "method", None) != "tools/call":
        return
    params = calls.on_the_wire(request.params)
    meta = {name: value for name, value in params.get("_meta", {}).items() if isinstance(value, str)}
    context = extract(meta, get_current())
    call = _start(params, meta, context)
    _, error = yield set_value(_SERVED, call, call.context if call else context)
    if call is not None and not call.ended:  # it was cancelled, or raised, before any reply
        call.op.status = "cancelled"
        call.end(error)


def respond(_: Any, response: Any) -> Hook:
    if isinstance(call := get_value(_SERVED), Call):
        calls.end(call, response, None)
        yield None


def _start(params: Any, meta: dict[str, Any], context: Context) -> Call | None:
    mark = calls.counted_mark(meta)
    if mark is not None and mark in str(meta.get("tracestate")):
        return None
    name = labels.tool_name(str(params.get("name")), None)
    return tools.start_tool(name, params.get("arguments") or {}, context, tool_type="extension")
