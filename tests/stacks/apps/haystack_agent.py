"""Haystack takes the application's own tracer, so the scope does not tell whose its spans are."""

from haystack import Document, Pipeline, tracing
from haystack.components.agents import Agent
from haystack.components.builders import ChatPromptBuilder
from haystack.components.generators.chat import OpenAIChatGenerator
from haystack.components.retrievers.in_memory import InMemoryBM25Retriever
from haystack.dataclasses import ChatMessage
from haystack.document_stores.in_memory import InMemoryDocumentStore
from haystack.tools import create_tool_from_function
from haystack_integrations.tracing.opentelemetry import OpenTelemetryTracer
from opentelemetry import trace
from shop import INSTRUCTIONS, MODEL, QUESTION, look_up

tracing.enable_tracing(OpenTelemetryTracer(trace.get_tracer("shop")))
tracing.tracer.is_content_tracing_enabled = True
store = InMemoryDocumentStore()
store.write_documents([Document(content="Find the zebradocument")])
template = [ChatMessage.from_user("{{ documents[0].content }} {{ question }}")]
tools = [create_tool_from_function(look_up)]
pipeline = Pipeline()
pipeline.add_component("search", InMemoryBM25Retriever(store))
pipeline.add_component("prompt", ChatPromptBuilder(template, required_variables="*"))
pipeline.add_component(
    "clerk", Agent(chat_generator=OpenAIChatGenerator(model=MODEL), tools=tools, system_prompt=INSTRUCTIONS)
)
pipeline.connect("search", "prompt.documents")
pipeline.connect("prompt.prompt", "clerk.messages")
print(pipeline.run({"query": QUESTION, "question": QUESTION})["clerk"]["last_message"].text)
