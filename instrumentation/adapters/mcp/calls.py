"""What the client and the server both know of a tool call."""

from typing import Any

from spanloom.core.same_call import COUNTED_MARK, same_tool
from spanloom.instrumentation import driver, tools
from spanloom.instrumentation.driver import Call


def covering(name: str) -> Call | None:
    """A span of ours that is already this call."""
    call = driver.current_call()
    return call if call is not None and not call.ended and same_tool(call.op.tool_name or "", name) else None


def counted_mark(meta: dict[str, Any]) -> str | None:
    """The member of `tracestate` by which a client says that it has counted the call in this very request."""
    fields = str(meta.get("traceparent")).split("-")
    return COUNTED_MARK + fields[2] if len(fields) > 2 else None


def on_the_wire(model: Any) -> dict[str, Any]:
    """Field names differ between the SDK's versions; those of the protocol do not."""
    if model is None or isinstance(model, dict):
        return model or {}
    wire: dict[str, Any] = model.model_dump(mode="json", by_alias=True, exclude_none=True, warnings=False)
    return wire


def end(call: Call, result: Any, error: BaseException | None) -> None:
    wire = on_the_wire(result)
    if wire.get("resultType") == "input_required":
        call.op.status = "pending"
    blocks = wire.get("content") or wire.get("structuredContent")
    if isinstance(blocks, list) and len(blocks) == 1 and isinstance(blocks[0], dict):
        blocks = blocks[0].get("text", blocks)
    tools.end_tool(call, blocks, error, is_error=bool(wire.get("isError") or "code" in wire))
