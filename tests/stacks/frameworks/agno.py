import asyncio

from agno.agent import Agent
from agno.db.in_memory import InMemoryDb
from agno.exceptions import InputCheckError
from agno.knowledge import Knowledge
from agno.knowledge.document import Document
from agno.memory import MemoryManager, UserMemory
from agno.models.openai import OpenAIChat
from agno.team import Team
from agno.tools import tool
from agno.workflow import Workflow
from scenarios import scenario
from shop import BOTH, INSTRUCTIONS, MODEL, QUESTION, look_up

from support.provider import error

RIVALS = ["openinference.instrumentation.agno:AgnoInstrumentor", "opentelemetry.instrumentation.agno:AgnoInstrumentor"]
DELEGATING = {
    "agents": ["clerk"],
    "tools": {"delegate_task_to_member": ["success"]},
    "asks": [("delegate_task_to_member", {"member_id": "clerk", "task": QUESTION})],
}


def reply(request):
    if b"zebrarefused" in request.body:
        return error(400, "zebrarefusal")


def agent(tools=(look_up,), **options):
    about = {"name": "clerk", "instructions": INSTRUCTIONS, "description": "zebrastory"}
    return Agent(model=OpenAIChat(MODEL), tools=list(tools), **about, **options)


@tool(requires_confirmation=True)
def refund(order: str):
    return "zebrarefund"


def team():
    return Team(members=[agent()], name="desk", model=OpenAIChat(MODEL))


@scenario(agents=["clerk"] * 2, tasks=["success"] * 2)
def plain_and_streamed():
    said = agent().run(QUESTION, metadata={"topic": "zebratopic"}).content
    return said, "".join(event.content or "" for event in agent().run(QUESTION, stream=True))


@scenario(agents=["clerk"] * 2, tasks=["success"] * 2)
async def concurrent_with_parallel_tools():
    clerk = agent()
    return [run.content for run in await asyncio.gather(clerk.arun(BOTH), clerk.arun(BOTH))]


@scenario(**DELEGATING)
def in_a_team():
    return team().run(QUESTION).content


@scenario(**DELEGATING, broken_by=["opentelemetry."])  # it makes `arun` return a coroutine
async def in_a_streamed_team():
    return [getattr(event, "content", None) async for event in team().arun(QUESTION, stream=True)]


class Shelf:
    """A vector store."""

    def exists(self):
        return True

    def search(self, query, **_):
        return [Document("zebradocument", id="kb-1")]


@scenario(agents=["clerk"], retrievals=[1], others=["upsert_memory", "search_memory"])
def workflow_with_knowledge_and_memory():
    memory = MemoryManager(db=InMemoryDb())

    def note(step_input):
        memory.add_user_memory(UserMemory("zebranote"))
        return QUESTION

    knowing = {"knowledge": Knowledge(vector_db=Shelf()), "add_knowledge_to_context": True}
    clerk = agent(memory_manager=memory, add_memories_to_context=True, **knowing)
    return Workflow(name="desk", steps=[note, clerk]).run(QUESTION).content


@scenario(
    agents=["clerk"] * 2,
    tasks=["pending", "success"],
    tools={"refund": ["success"]},
    others=["approval refund"] * 2,
    asks=[("refund", {"order": "zebraorder"})],
)
def confirmation():
    clerk = agent([refund], db=InMemoryDb())
    paused = clerk.run(QUESTION)
    for requirement in paused.active_requirements:
        requirement.confirm()
    return clerk.continue_run(paused, requirements=paused.requirements).content


@scenario(agents=["clerk"] * 2, tasks=["failed", "blocked"])
def refused():
    def check(run_input):
        raise InputCheckError("zebrareason")

    agent().run("zebrarefused")
    agent(pre_hooks=[check]).run(QUESTION)


@scenario(
    agents=["clerk"] * 2,
    tasks=["pending", "success"],
    others=["approval refund"] * 2,
    asks=[("refund", {"order": "zebraorder"})],
)
async def rejection_by_id():
    clerk = agent([refund], db=InMemoryDb())
    paused = await clerk.arun(QUESTION)
    paused.requirements[0].reject()
    place = {"run_id": paused.run_id, "session_id": paused.session_id}
    return (await clerk.acontinue_run(**place, requirements=paused.requirements)).content


@scenario(agents=["clerk"] * 2, tasks=["success", "cancelled"])
def left_at_and_before_the_end():
    done = next(
        event for event in agent().run(QUESTION, stream=True, stream_events=True) if event.event == "RunCompleted"
    )
    next(agent().run(QUESTION, stream=True, stream_events=True))
    return done.content
