"""The client's side."""

from typing import Any
from weakref import WeakKeyDictionary

from opentelemetry.context import create_key, get_value, set_value
from opentelemetry.propagate import inject
from opentelemetry.trace import get_current_span

from spanloom.core import labels
from spanloom.core.same_call import COUNTED_MARK, same_tool
from spanloom.instrumentation import tools
from spanloom.instrumentation.adapters.mcp import calls
from spanloom.instrumentation.hooks import Hook
from spanloom.semconv import attributes as A

_CALLING = create_key("spanloom-mcp-call")
_MAX_STATE_MEMBERS = 32
_listed: WeakKeyDictionary[Any, dict[str, Any]] = WeakKeyDictionary()
"""The tools that each session was offered, by name."""


def list_tools(client: Any, *_: Any, **__: Any) -> Hook:
    listing, error = yield None
    if error is None:
        _listed.setdefault(_session(client), {}).update({tool.name: tool for tool in listing.tools})


def call_tool(client: Any, name: Any = None, arguments: Any = None, *_: Any, **__: Any) -> Hook:
    name = str(name)
    outer = calls.covering(name)
    listed = _listed.get(_session(client), {})
    label = labels.tool_name(name, name in listed if listed else None)
    call = outer or tools.start_tool(label, arguments or {}, tool_type="extension", tool_call_id=_foreign_call_id(name))
    result, error = yield set_value(_CALLING, True, None if outer else call.context)
    # Only now: a session lists the tools by itself to check its first result.
    if definition := calls.on_the_wire(_listed.get(_session(client), {}).get(name)):
        call.op.tool_version = call.op.tool_version or tools.definition_version(definition)
        if call.op.side_effect is None:
            call.op.side_effect = _side_effect(definition.get("annotations", {}))
    if outer is None:
        calls.end(call, result, error)
    elif error is None and not call.ended:
        # A framework hands an error result to the model as plain text, and may have tried more than once.
        failed = getattr(result, "is_error", None) or getattr(result, "isError", None)
        call.op.status, call.op.error_type = ("failed", "tool_error") if failed else ("success", None)


def mark_counted(meta: Any, *_: Any) -> Hook:
    if get_value(_CALLING):
        yield None
        _mark(meta)


def send_context(_: Any, request: Any = None, *__: Any, **___: Any) -> Hook:
    """Version 1 sends no trace context. What the application has put in `_meta` is kept."""
    if get_value(_CALLING) and request.root.method == "tools/call":
        params = request.root.params
        meta: dict[str, Any] = {}
        inject(meta)
        _mark(meta)
        if meta:
            params.meta = type(params).Meta(**{**meta, **(params.meta.model_dump() if params.meta else {})})
        yield None


def _mark(meta: dict[str, Any]) -> None:
    if mark := calls.counted_mark(meta):
        others = [each for each in meta.get("tracestate", "").split(",") if each and not each.startswith(COUNTED_MARK)]
        meta["tracestate"] = ",".join([mark, *others][:_MAX_STATE_MEMBERS])


def _session(client: Any) -> Any:
    return getattr(client, "_session", None) or client


def _foreign_call_id(name: str) -> str | None:
    around = getattr(get_current_span(), "attributes", None) or {}
    return around.get(A.TOOL_CALL_ID) if same_tool(str(around.get(A.TOOL_NAME)), name) else None


def _side_effect(hints: dict[str, Any]) -> bool | None:
    if "readOnlyHint" in hints:
        return not hints["readOnlyHint"]
    return True if "destructiveHint" in hints else None
