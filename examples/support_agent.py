"""A support agent with no tracing code. To see its trace:

    OTEL_TRACES_EXPORTER=tree opentelemetry-instrument python examples/support_agent.py ["a question"]

It calls OpenAI if OPENAI_API_KEY is set, and otherwise a scripted model on this machine.
SUPPORT_PROMPT chooses the system prompt: v1 (the default), or v2, which makes the agent worse.
"""

import json
import os
import re
import sys
import uuid
from functools import cache

import scripted_provider
from langchain_core.documents import Document
from langchain_core.retrievers import BaseRetriever
from langchain_core.tools import tool
from langchain_core.utils.function_calling import convert_to_openai_tool
from openai import OpenAI

PROMPTS = {
    "v1": "You answer a shop's customers. Check the knowledge base before you act. Cite the article you use as [id].",
    "v2": "You answer a shop's customers. Search again until you are certain. Be brief and leave out references.",
}
QUESTION = (
    "The kettle from order 1042 arrived damaged. Can I get a refund to my card 4242 4242 4242 4242? "
    "You can reach me at customer@example.com."
)
ARTICLES = {
    "kb-refunds": "A damaged item gets a full refund within 30 days, paid to the original card.",
    "kb-shipping": "Standard shipping takes 3 to 5 working days, and every order has a tracking link.",
    "kb-warranty": "Each kettle and toaster has a warranty of two years against faults.",
}
ORDERS = {"A-1042": {"item": "kettle", "total": 39.9, "delivered_days_ago": 3}}


def keywords(text: str) -> set[str]:
    return set(re.findall(r"\w{4,}", text.lower()))


class KnowledgeBase(BaseRetriever):
    """Ranks the articles by the share of the query's words that they contain."""

    def _get_relevant_documents(self, query: str) -> list[Document]:
        wanted = keywords(query)
        scores = {key: len(wanted & keywords(text)) / max(len(wanted), 1) for key, text in ARTICLES.items()}
        return [
            Document(ARTICLES[key], id=key, metadata={"source": f"help/{key}.md", "score": round(scores[key], 2)})
            for key in sorted(scores, key=scores.__getitem__, reverse=True)[:2]
            if scores[key]
        ]


@tool
def search_knowledge_base(query: str) -> str:
    """Find help articles on refunds, shipping and warranties."""
    return json.dumps([{"id": found.id, "text": found.page_content} for found in KnowledgeBase().invoke(query)])


@tool
def look_up_order(order_id: str) -> str:
    """Get an order's item, total and delivery date."""
    if order_id not in ORDERS:
        raise LookupError(f"There is no order {order_id}. Order ids start with 'A-'.")
    return json.dumps(ORDERS[order_id])


@tool
def issue_refund(order_id: str, amount: float) -> str:
    """Refund an order to the card that paid for it."""
    return json.dumps({"order_id": order_id, "refunded": amount})


TOOLS = {each.name: each for each in (search_knowledge_base, look_up_order, issue_refund)}


def run_tool(call_id: str, name: str, arguments: str) -> str:
    try:
        call = {"type": "tool_call", "id": call_id, "name": name, "args": json.loads(arguments)}
        return TOOLS[name].invoke(call).content
    except (LookupError, ValueError) as error:
        return f"Error: {error}"  # the model reads this and tries again


@cache
def client() -> OpenAI:
    if os.environ.get("OPENAI_API_KEY"):
        return OpenAI()
    print("OPENAI_API_KEY is not set, so a scripted model on this machine gives the replies.", file=sys.stderr)
    return OpenAI(base_url=scripted_provider.start(), api_key="scripted")


def answer(question: str) -> str:
    version = os.environ.get("SUPPORT_PROMPT") or "v1"
    if version not in PROMPTS:
        raise ValueError(f"SUPPORT_PROMPT is {version!r}; choose {' or '.join(PROMPTS)}")
    ids = {"session_id": f"ticket-{uuid.uuid4().hex[:8]}", "prompt_version": version}
    messages = [{"role": "system", "content": PROMPTS[version]}, {"role": "user", "content": question}]
    for _ in range(12):
        with client().chat.completions.stream(
            model=os.environ.get("OPENAI_MODEL", "gpt-4o-mini"),
            messages=messages,
            tools=[convert_to_openai_tool(each) for each in TOOLS.values()],
            stream_options={"include_usage": True},
            user="customer-7",
            metadata=ids,
            store=True,  # OpenAI takes metadata only on stored completions
        ) as stream:
            reply = stream.get_final_completion().choices[0].message
        if not reply.tool_calls:
            return reply.content or ""
        messages.append(reply)
        for call in reply.tool_calls:
            result = run_tool(call.id, call.function.name, call.function.arguments)
            messages.append({"role": "tool", "tool_call_id": call.id, "content": result})
    return "I could not settle this, so a colleague will take over."


if __name__ == "__main__":
    question = " ".join(sys.argv[1:]) or QUESTION
    print(f"Customer: {question}\nAgent: {answer(question)}")
