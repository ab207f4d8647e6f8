"""As rival_app.py, for Anthropic, the Agents SDK, MCP and the stores: `rival_others_app.py URL MODULE...`."""

import asyncio
import runpy
import sys
from importlib import import_module
from pathlib import Path

import agents
import anthropic
import chromadb
import mcp
import openai
from opentelemetry import trace
from qdrant_client import QdrantClient, models

import spanloom

url, *modules = sys.argv[1:]
agents.set_trace_processors([])  # the default one would send its traces to OpenAI
for module in map(import_module, modules):
    names = [name for name in dir(module) if name.endswith("Instrumentor") and name != "BaseInstrumentor"]
    getattr(module, names[0])().instrument()

claude = anthropic.Anthropic(base_url=url, api_key="test")
request = {"model": "claude-sonnet-4-5", "max_tokens": 9, "messages": [{"role": "user", "content": "zebra-user"}]}
claude.messages.create(**request, system="zebra-system")
with claude.messages.stream(**request) as stream:
    stream.until_done()

collection = chromadb.EphemeralClient(chromadb.Settings(anonymized_telemetry=False)).create_collection("policies")
collection.add(ids=["r"], embeddings=[[1.0, 0.0]], documents=["zebra text"], metadatas=[{"by": "zebra"}])
collection.query(query_embeddings=[[1.0, 0.0]], n_results=1, where={"by": "zebra"})
qdrant = QdrantClient(":memory:")
qdrant.create_collection("policies", models.VectorParams(size=2, distance=models.Distance.COSINE))
qdrant.query_points("policies", [1.0, 0.0])


@agents.function_tool
@spanloom.tool
def search(query: str) -> str:
    """The zebra description."""
    trace.get_tracer("app").start_span("in the tool").end()
    return "zebra-result"


async def main():
    client = openai.AsyncOpenAI(base_url=url + "/v1", api_key="test")
    model = agents.OpenAIResponsesModel("gpt-4o-mini", client)
    refunds = agents.Agent("refunds", handoff_description="zebra-handoff", model=model, tools=[search])
    await agents.Runner.run(
        agents.Agent("triage", instructions="zebra-system", model=model, handoffs=[refunds]), "zebra"
    )
    async with mcp.Client(runpy.run_path(str(Path(__file__).with_name("mcp_server.py")))["server"]) as shop:
        await shop.call_tool("look_up", {"order": "zebra-order"})


asyncio.run(main())
