import asyncio
from contextlib import suppress

from haystack import Document, Pipeline
from haystack.components.agents import Agent
from haystack.components.builders import ChatPromptBuilder
from haystack.components.generators.chat import OpenAIChatGenerator
from haystack.components.retrievers.in_memory import InMemoryBM25Retriever
from haystack.dataclasses import ChatMessage
from haystack.dataclasses.breakpoints import Breakpoint
from haystack.document_stores.in_memory import InMemoryDocumentStore
from haystack.tools import ComponentTool, create_tool_from_function
from scenarios import TURNS, scenario
from shop import BOTH, INSTRUCTIONS, MODEL, QUESTION, another_question, look_up

RIVALS = ["openinference.instrumentation.haystack:HaystackInstrumentor"]  # OpenLLMetry's fails to start on Haystack 3
store = InMemoryDocumentStore()
store.write_documents([Document(content=f"Find the zebradocument {n}") for n in range(2)])


def agent(*tools, **options):
    tools = list(tools) or [create_tool_from_function(look_up)]
    return Agent(chat_generator=OpenAIChatGenerator(model=MODEL), tools=tools, system_prompt=INSTRUCTIONS, **options)


def pipeline():
    template = [ChatMessage.from_user("{{ documents[0].content }} {{ question }}")]
    made = Pipeline()
    made.add_component("search", InMemoryBM25Retriever(store))
    made.add_component("prompt", ChatPromptBuilder(template, required_variables="*"))
    made.add_component("clerk", agent())
    made.connect("search", "prompt.documents")
    made.connect("prompt.prompt", "clerk.messages")
    return made


@scenario(agents=["clerk"], retrievals=[2])
def in_a_pipeline():
    return (
        Pipeline.loads(pipeline().dumps(), allowed_modules=["shop"])
        .run({"query": QUESTION, "question": QUESTION})["clerk"]["last_message"]
        .text
    )


@scenario(agents=["clerk"] * 2, retrievals=[2, 2], tasks=["success"] * 2)
async def concurrent_with_parallel_tools():
    made = pipeline()
    results = await asyncio.gather(*[made.run_async({"query": BOTH, "question": BOTH}) for _ in range(2)])
    return [result["clerk"]["last_message"].text for result in results]


@scenario(agents=["Agent"])
def streamed():
    chunks = []
    agent().run([ChatMessage.from_user(BOTH)], streaming_callback=chunks.append)
    return "".join(chunk.content for chunk in chunks)


@scenario(agents=["Agent"], tools={"shelf": ["success"]}, retrievals=[2], asks=[("shelf", {"query": QUESTION})])
def retriever_as_a_tool():
    shelf = ComponentTool(InMemoryBM25Retriever(store), name="shelf")
    return agent(shelf).run([ChatMessage.from_user(QUESTION)])["last_message"].text


@scenario(agents=["Agent"], tasks=["failed"])
def ended_by_its_tool():
    with suppress(Exception):
        agent(raise_on_tool_invocation_failure=True).run([ChatMessage.from_user(QUESTION)])


@scenario(agents=["clerk"], retrievals=[2])
async def streamed_pipeline():
    return "".join([chunk.content async for chunk in pipeline().stream({"query": QUESTION, "question": QUESTION})])


@scenario(agents=[], retrievals=[2], tasks=["pending"])
def at_a_breakpoint():
    with suppress(Exception):
        pipeline().run({"query": QUESTION, "question": QUESTION}, break_point=Breakpoint("prompt"))


@scenario(agents=["Agent"] * 4, **TURNS)
def turns():
    ours = []
    for history in (ours, [], ours, ours):
        history.append(ChatMessage.from_user(another_question()))
        history.append(agent().run(history)["last_message"])
    return ours[-1].text
