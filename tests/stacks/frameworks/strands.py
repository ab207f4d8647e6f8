import asyncio

from scenarios import TURNS, scenario
from shelf import informed_question
from shop import BOTH, INSTRUCTIONS, MODEL, QUESTION, another_question, look_up
from strands import Agent, tool
from strands.hooks import BeforeToolCallEvent
from strands.memory import MemoryEntry, MemoryManager
from strands.models.openai import OpenAIModel
from strands.multiagent import GraphBuilder, Swarm


def clerk(name="clerk", tools=(look_up,), **options):
    model = OpenAIModel(model_id=MODEL)
    return Agent(
        model, name=name, tools=list(map(tool, tools)), system_prompt=INSTRUCTIONS, callback_handler=None, **options
    )


@scenario(agents=["Front desk helper"])
def plain():
    return clerk("Front desk helper")(QUESTION)


@scenario(agents=["clerk", "porter"], tasks=["success"] * 2)
async def concurrent_and_streamed_with_parallel_tools():
    async def read(agent):
        return [event async for event in agent.stream_async(BOTH)][-1]["result"].message

    return await asyncio.gather(read(clerk()), read(clerk("porter")))


@scenario(
    agents=["triage", "clerk"],
    handoffs=[("triage", "clerk")],
    tools={"handoff_to_agent": ["success"]},
    asks=[("handoff_to_agent", {"agent_name": "clerk", "message": "zebranote"})],
)
def swarm():
    return Swarm([clerk("triage", ()), clerk()])(QUESTION)


@scenario(agents=["clerk", "critic"])
def graph():
    builder = GraphBuilder()
    builder.add_edge(builder.add_node(clerk(), "first"), builder.add_node(clerk("critic", ()), "second"))
    return builder.set_max_node_executions(5).build()(QUESTION)


@scenario(
    agents=["clerk"] * 2,
    tasks=["pending", "success"],
    others=["approval search"] * 2,
    asks=[("look_up", {"city": "zebracity"})],
)
def approving():
    agent = clerk()
    agent.hooks.add_callback(
        BeforeToolCallEvent, lambda event: event.interrupt("search", reason="zebrareason") and None
    )
    [asked] = agent(QUESTION).interrupts
    return agent([{"interruptResponse": {"interruptId": asked.id, "response": "yes"}}])


@scenario(
    agents=["clerk"],
    tools={"search_memory": ["success"]},
    others=["memory.search"],
    asks=[("search_memory", {"query": "zebraquestion"})],
)
def remembering():
    class Notes:
        name, description, max_search_results, writable, extraction = "notes", None, None, False, None

        async def search(self, query, options=None):
            return [MemoryEntry(content="zebramemory")]

    return clerk(tools=(), memory_manager=MemoryManager(stores=[Notes()]))(QUESTION)


@scenario(agents=["clerk"], retrievals=[1])
def after_a_search():
    return clerk()(informed_question())


@scenario(agents=["clerk"] * 4, **TURNS)
def turns():
    ours = clerk()
    return [each(another_question()) for each in (ours, clerk(), ours, ours)][-1]
