"""An MCP server for the tests: over stdio, or over streamable HTTP on the listening socket that it is given."""

import sys

from mcp.server import MCPServer
from mcp.types import ToolAnnotations
from opentelemetry import trace

server = MCPServer("shop", log_level="CRITICAL")


@server.tool(annotations=ToolAnnotations(read_only_hint=True))
def look_up(order: str) -> str:
    with trace.get_tracer("shop").start_as_current_span("SELECT orders"):
        return f"{order} has shipped"


@server.tool(annotations=ToolAnnotations(destructive_hint=True))
def refund(order: str) -> str:
    raise ValueError(f"{order} cannot be refunded")


if __name__ == "__main__":
    if len(sys.argv) == 1:
        server.run()
    else:
        import socket

        import uvicorn

        config = uvicorn.Config(server.streamable_http_app(), log_level="critical")
        uvicorn.Server(config).run([socket.socket(fileno=int(sys.argv[1]))])
