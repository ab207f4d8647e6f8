"""The workbench's answers, for a coding agent, over MCP."""
