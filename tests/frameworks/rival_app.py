"""An application that switches another vendor's instrumentors on in code: `rival_app.py VENDOR PROVIDER_URL`."""

import os
import sys
from importlib import import_module

import openai
from langchain.agents import create_agent
from langchain_core.documents import Document
from langchain_core.retrievers import BaseRetriever
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI
from opentelemetry import trace

import spanloom

vendor, url = sys.argv[1:]
for library in ("openai", "langchain"):
    module = import_module(f"{vendor}.{library}")
    next(each for name, each in vars(module).items() if name.lower() == f"{library}instrumentor")().instrument()


class Policies(BaseRetriever):
    def _get_relevant_documents(self, query, *, run_manager):
        return [Document("zebra document", id="d1", metadata={"source": "refunds.md", "note": "zebra-note"})]


@tool
@(spanloom.tool if "DECLARED" in os.environ else lambda function: function)
def search(query: str) -> str:
    """The zebra description."""
    return Policies().invoke(query)[0].page_content


client = openai.OpenAI(base_url=url, api_key="test", max_retries=0)
messages = [{"role": "system", "content": "zebra-system"}, {"role": "user", "content": "zebra-user"}]
with trace.get_tracer("app").start_as_current_span("POST /sdk"):
    client.chat.completions.create(model="gpt-4o-mini", messages=messages, metadata={"topic": "zebra-metadata"})
    list(client.chat.completions.create(model="gpt-4o-mini", messages=messages, stream=True))
    client.responses.create(model="gpt-4o-mini", input="zebra-input", instructions="zebra-instructions")
    client.embeddings.create(model="text-embedding-3-small", input="zebra-embedded", encoding_format="float")
    try:
        client.chat.completions.create(model="gpt-4o-mini", messages=messages)
    except openai.BadRequestError:
        print("refused")
with trace.get_tracer("app").start_as_current_span("POST /agent"):
    model = ChatOpenAI(model="gpt-4o-mini", base_url=url, api_key="test")
    agent = create_agent(model, [search], system_prompt="zebra-system", name="support")
    config = {"metadata": {"topic": "zebra-metadata", "customer_name": "zebra"}, "configurable": {"thread_id": "s-1"}}
    agent.invoke({"messages": [("user", "zebra-user")]}, config)
