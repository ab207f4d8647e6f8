import asyncio

from llama_index.core import Document, MockEmbedding, VectorStoreIndex
from llama_index.core.agent.workflow import FunctionAgent
from llama_index.llms.openai import OpenAI
from llama_index.observability.otel import LlamaIndexOpenTelemetry
from opentelemetry import trace
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from shop import INSTRUCTIONS, MODEL, QUESTION, look_up

provider = trace.get_tracer_provider()
LlamaIndexOpenTelemetry(tracer_provider=provider, span_exporter=InMemorySpanExporter()).start_registering()
index = VectorStoreIndex.from_documents([Document(text="zebradocument")], embed_model=MockEmbedding(embed_dim=4))
index.as_query_engine(llm=OpenAI(MODEL)).query(QUESTION)


async def main():
    clerk = FunctionAgent(name="clerk", tools=[look_up], llm=OpenAI(MODEL), system_prompt=INSTRUCTIONS)
    print(await clerk.run(QUESTION))


asyncio.run(main())
