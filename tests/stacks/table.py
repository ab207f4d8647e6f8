"""The stacks under test. Each is an application in apps/ that answers the same question with the same tool."""

from typing import NamedTuple


class Stack(NamedTuple):
    app: str
    metadata: dict
    """Attributes that the library's own spans must still show when content is withheld."""
    instrumentors: tuple = ()
    """The entry points that the launcher may load for it."""
    environment: str = "most"
    """Its requirements are in environments/."""


AGENT, TOOL = {"gen_ai.agent.name": "clerk"}, {"gen_ai.tool.name": "look_up"}
STACKS = [
    Stack("adk_agent", AGENT | TOOL | {"gen_ai.conversation.id": "debug_session_id"}),
    Stack("agent_framework_agent", AGENT | TOOL | {"gen_ai.request.model": "gpt-4o-mini"}),
    Stack("agno_openinference", AGENT | TOOL | {"agno.tools": ["look_up"]}, ("agno",)),
    Stack("autogen_team", AGENT | TOOL | {"messaging.message.type": "GroupChatTermination"}),
    Stack("crewai_openllmetry", {"gen_ai.agent.name": "Senior Clerk"}, ("crewai",)),
    Stack("haystack_agent", {"haystack.component.name": "clerk", "haystack.tool.name": "look_up"}),
    Stack("llamaindex_agent", {"model_dict.model_name": "gpt-4o-mini", "response.raw.usage.prompt_tokens": 12}),
    Stack("logfire_loop", {"code.function": "look_up"}),
    Stack("mlflow_loop", {"mlflow.spanType": '"TOOL"', "mlflow.spanFunctionName": '"look_up"'}),
    Stack("openlit_loop", {"openai.api.type": "chat_completions"}, environment="openlit"),
    Stack("smolagents_openinference", TOOL, ("smolagents",)),
    Stack("strands_agent", AGENT | TOOL | {"gen_ai.tool.status": "success"}),
]
