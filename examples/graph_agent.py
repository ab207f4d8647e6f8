"""A LangGraph support desk with no tracing code. To see its traces:

    OTEL_TRACES_EXPORTER=tree opentelemetry-instrument python examples/graph_agent.py

A triage agent hands the customer to a refunds agent, which pauses for a person's approval. The run is resumed, and
a later conversation reads what the first one remembered. The models are scripted: each plays fixed replies.
"""

import uuid
from typing import Any

from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain.tools import ToolRuntime, tool
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.store.memory import InMemoryStore
from langgraph.types import Command

CUSTOMER = "customer-7"


class ChatScripted(BaseChatModel):
    """Gives its replies in order: text, or a tool's name and arguments. A token is counted as four characters."""

    model: str = "scripted"
    replies: list[str | tuple[str, dict[str, Any]]]

    @property
    def _llm_type(self) -> str:
        return "scripted"

    def bind_tools(self, tools: Any, **options: Any) -> Any:
        return self.bind(tools=tools)

    def _generate(self, messages: list[BaseMessage], stop: Any = None, **options: Any) -> ChatResult:
        reply = self.replies.pop(0)
        if isinstance(reply, str):
            message = AIMessage(reply)
        else:
            message = AIMessage("", tool_calls=[{"name": reply[0], "args": reply[1], "id": uuid.uuid4().hex}])
        read, written = sum(len(each.text) for each in messages) // 4, len(str(reply)) // 4
        message.usage_metadata = {"input_tokens": read, "output_tokens": written, "total_tokens": read + written}
        return ChatResult(generations=[ChatGeneration(message=message)])


@tool
def recall_history(runtime: ToolRuntime) -> list[dict[str, Any]]:
    """What we have done for this customer before."""
    return [item.value for item in runtime.store.search(("customers", CUSTOMER))]


@tool
def transfer_to_refunds(runtime: ToolRuntime) -> Command:
    """Hand the customer to the refunds agent."""
    messages = [*runtime.state["messages"], ToolMessage("Transferred.", tool_call_id=runtime.tool_call_id)]
    return Command(goto="refunds", graph=Command.PARENT, update={"messages": messages})


@tool
def issue_refund(order_id: str, amount: float, runtime: ToolRuntime) -> str:
    """Refund an order to the card that paid for it."""
    runtime.store.put(("customers", CUSTOMER), order_id, {"order_id": order_id, "refunded": amount})
    return f"Refunded ${amount:.2f}."


issue_refund.metadata = {"version": "2", "side_effect": True}


def build_desk() -> Any:
    triage_model = ChatScripted(
        replies=[
            ("recall_history", {}),
            ("transfer_to_refunds", {}),
            ("recall_history", {}),
            "Yes, we refunded $39.90 for order A-1042.",
        ]
    )
    refunds_model = ChatScripted(
        replies=[("issue_refund", {"order_id": "A-1042", "amount": 39.9}), "I have refunded $39.90 for order A-1042."]
    )
    triage = create_agent(triage_model, [recall_history, transfer_to_refunds], name="triage")
    review = HumanInTheLoopMiddleware({"issue_refund": True})
    refunds = create_agent(refunds_model, [issue_refund], middleware=[review], name="refunds")
    graph = StateGraph(MessagesState).add_node(triage).add_node(refunds).add_edge(START, "triage")
    return graph.compile(InMemorySaver(), store=InMemoryStore(), name="support_desk")


def converse(desk: Any, thread: str, question: str) -> None:
    config = {"configurable": {"thread_id": thread}, "metadata": {"user_id": CUSTOMER, "workflow_id": "support"}}
    print(f"Customer: {question}")
    state = desk.invoke({"messages": [("user", question)]}, config)
    if "__interrupt__" in state:
        print("Waiting for approval... approved.")
        state = desk.invoke(Command(resume={"decisions": [{"type": "approve"}], "approver": "duty-lead"}), config)
    print(f"Agent: {state['messages'][-1].text}")


if __name__ == "__main__":
    desk = build_desk()
    converse(desk, "ticket-1", "The kettle from order A-1042 arrived damaged. Can I get a refund?")
    converse(desk, "ticket-2", "Did my refund go through?")
