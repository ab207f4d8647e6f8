"""MCP: one `tool_call` for each call, made by the client or, if the client does not count it, by the server."""

import sys
from importlib import import_module

from spanloom.core.patching import patch
from spanloom.instrumentation.adapters.mcp import client, server
from spanloom.instrumentation.hooks import watch


def install() -> None:
    mcp = sys.modules["mcp"]
    if not hasattr(mcp, "ClientSession"):
        return  # an application's own module of that name
    watch(mcp.ClientSession, "list_tools", client.list_tools)
    watch(mcp.ClientSession, "call_tool", client.call_tool)
    if hasattr(mcp, "Client"):  # version 2 has spans of its own, and sends their context
        watch(mcp.Client, "list_tools", client.list_tools)
        watch(mcp.Client, "call_tool", client.call_tool)
        watch(import_module("mcp.shared._otel"), "inject", client.mark_counted)
        patch(import_module("mcp.server._otel").OpenTelemetryMiddleware, "__call__", server.inside_middleware)
    else:
        watch(mcp.ClientSession, "send_request", client.send_context)
        watch(import_module("mcp.server.lowlevel").Server, "_handle_request", server.handle_request)
        watch(import_module("mcp.shared.session").RequestResponder, "respond", server.respond)
