import asyncio
from contextlib import suppress

from llama_index.core import Document, MockEmbedding, VectorStoreIndex
from llama_index.core.agent.workflow import AgentWorkflow, FunctionAgent, ReActAgent
from llama_index.core.memory import Memory, StaticMemoryBlock
from llama_index.core.tools import QueryEngineTool
from llama_index.core.workflow import Context, HumanResponseEvent, InputRequiredEvent
from llama_index.llms.openai import OpenAI
from scenarios import TURNS, scenario
from scripted import ANSWER, next_cities, say
from shop import BOTH, INSTRUCTIONS, MODEL, QUESTION, another_question, look_up
from workflows import Workflow, step
from workflows.events import StartEvent, StopEvent

import spanloom

RIVALS = [
    "openinference.instrumentation.llama_index:LlamaIndexInstrumentor",
    "opentelemetry.instrumentation.llamaindex:LlamaIndexInstrumentor",
]
documents = [Document(text=f"zebradocument {n}", metadata={"file_name": "shelf.md"}) for n in range(3)]
index = VectorStoreIndex.from_documents(documents, embed_model=MockEmbedding(embed_dim=4))


def reply(request):
    if b"zebrareact" in request.body:
        cities = next_cities(request)
        act = f'Action: look_up\nAction Input: {{"city": "{cities[0]}"}}' if cities else f"Answer: {ANSWER}"
        return say(request, f"Thought: zebrathought\n{act}")


def llm():
    return OpenAI(MODEL, max_retries=0)


def agent(name="clerk", tools=(look_up,), kind=FunctionAgent, **options):
    return kind(
        name=name, description="zebrastory", tools=list(tools), llm=llm(), system_prompt=INSTRUCTIONS, **options
    )


@scenario(agents=["clerk"], others=["search_memory"])
async def with_memory():
    memory = Memory.from_defaults(memory_blocks=[StaticMemoryBlock(name="notes", static_content="zebranote")])
    return await agent(streaming=False).run(QUESTION, memory=memory)


@scenario(agents=["clerk"] * 2, tasks=["success"] * 2)
async def concurrent_streams_with_parallel_tools():
    async def read(handler):
        return "".join([getattr(event, "delta", "") async for event in handler.stream_events()]), await handler

    clerk = agent()
    return await asyncio.gather(read(clerk.run(BOTH)), read(clerk.run(BOTH)))


@scenario(agents=["clerk"])
async def react():
    return await agent(kind=ReActAgent).run(f"{QUESTION} zebrareact")


@scenario(
    agents=["triage", "clerk"],
    handoffs=[("triage", "clerk")],
    asks=[("handoff", {"to_agent": "clerk", "reason": "zebrareason"})],
)
async def handoff():
    return await AgentWorkflow([agent("triage", ()), agent()], root_agent="triage").run(QUESTION)


@scenario(
    agents=["clerk"],
    tools={"shelf": ["success"]},
    retrievals=[2],
    scored=True,
    asks=[("shelf", {"input": "zebraquery"})],
)
async def engine_as_a_tool_in_a_workflow():
    class Desk(Workflow):
        @step
        async def serve(self, event: StartEvent) -> StopEvent:
            shelf = QueryEngineTool.from_defaults(index.as_query_engine(llm=llm()), "shelf")
            return StopEvent(await agent(tools=[shelf]).run(event.question))

    return await Desk().run(question=QUESTION)


@scenario(agents=["clerk"], tools={"refund": ["pending", "success"]}, asks=[("refund", {})])
async def waiting_for_a_person():
    async def refund(ctx: Context):
        return (await ctx.wait_for_event(HumanResponseEvent, InputRequiredEvent(prefix="zebrasure"))).response

    handler = agent(tools=[refund]).run(QUESTION)
    async for event in handler.stream_events():
        if isinstance(event, InputRequiredEvent):
            handler.ctx.send_event(HumanResponseEvent(response="zebrayes"))
    return await handler


@scenario(agents=["clerk"], tasks=["failed"])
async def out_of_iterations():
    with suppress(Exception):
        await agent().run(QUESTION, max_iterations=2)


@scenario(agents=[], retrievals=[2, 2], scored=True, tasks=["success"] * 2)
def query_engine():
    return [str(index.as_query_engine(llm=llm(), streaming=each).query(QUESTION)) for each in (False, True)]


@scenario(agents=[], retrievals=[2] * 3, scored=True, tasks=["success"] * 3)
async def streamed_engines():
    engine = index.as_chat_engine("context", llm=llm())
    said = "".join(engine.stream_chat(QUESTION).response_gen)
    said += "".join([word async for word in (await engine.astream_chat(QUESTION)).async_response_gen()])
    return said, await (await index.as_query_engine(llm=llm(), streaming=True).aquery(QUESTION)).get_response()


@scenario(agents=["clerk"], tasks=["cancelled"], tools={"wait": ["cancelled"]}, asks=[("wait", {})])
async def cancelled():
    waiting = asyncio.Event()

    async def wait():
        waiting.set()
        await asyncio.Event().wait()

    handler = agent(tools=[wait]).run(QUESTION)
    await waiting.wait()
    await handler.cancel_run()
    with suppress(Exception):
        await handler


@scenario(agents=["clerk"], tools={"declared": ["success"]}, asks=[("declared", {})])
async def with_a_declared_tool():
    @spanloom.tool
    def declared():
        return "zebraresult"

    return await agent(tools=[declared]).run(QUESTION)


@scenario(agents=[], retrievals=[2])
def condensed_chat():
    return "".join(index.as_chat_engine("condense_question", llm=llm()).stream_chat(QUESTION).response_gen)


@scenario(agents=["clerk"] * 4, **TURNS)
async def turns():
    clerk, ours, other = agent(), Memory.from_defaults(), Memory.from_defaults()
    return [str(await clerk.run(another_question(), memory=each)) for each in (ours, other, ours, ours)]
