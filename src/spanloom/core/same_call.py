"""How an adapter and the gate both tell that two layers see one tool call."""

COUNTED_MARK = "spanloom="
"""In an MCP request's `tracestate`, before the id of the sending span: the client has counted this call."""
BORROWED = "spanloom.borrowed"
"""On a library's span that a call of ours lives on: false until that call has ended, then its inferred session or
true. The gate takes it off."""


def same_tool(outer: str, inner: str) -> bool:
    """Frameworks put an MCP server's name before its tool's."""
    return outer == inner or (outer.endswith(inner) and outer.removesuffix(inner)[-1] in "_-.:/")
