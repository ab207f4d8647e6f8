"""The frameworks that have spans of their own. Their adapters switch those on, or supply what they lack."""

from spanloom.instrumentation.library import Library

SELF_TRACING: tuple[Library, ...] = (
    Library("pydantic_ai", "pydantic-ai-slim", "pydantic_ai"),
    Library("google_adk", "google-adk", "google.adk", ("google_adk",)),
    Library("strands", "strands-agents", "strands"),
    Library("agent_framework", "agent-framework-core", "agent_framework"),
    Library("autogen", "autogen-core", "autogen_core", ("autogen_agentchat",)),
    Library("claude_agent_sdk", "claude-agent-sdk", "claude_agent_sdk", ("claude_agent_sdk",)),
)
