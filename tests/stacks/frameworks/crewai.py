import asyncio

from crewai import LLM, Agent, Crew, Knowledge, Memory, Process, Task
from crewai.flow import Flow, HumanFeedbackPending, human_feedback, listen, start
from crewai.knowledge.storage.knowledge_storage import KnowledgeStorage
from crewai.tools import tool
from scenarios import TURNS, scenario
from scripted import next_cities, say
from shop import BOTH, INSTRUCTIONS, MODEL, QUESTION, another_question, look_up

RIVALS = [
    "openinference.instrumentation.crewai:CrewAIInstrumentor",
    "opentelemetry.instrumentation.crewai:CrewAIInstrumentor",
]


def reply(request):
    if b"zebrareact" in request.body and b"look_up" in request.body and (cities := next_cities(request)):
        return say(request, f'Thought: zebrathought\nAction: look_up\nAction Input: {{"city": "{cities[0]}"}}')


def agent(role="Senior Clerk", tools=(look_up,), **options):
    return Agent(
        role=role, goal=INSTRUCTIONS, backstory="zebrastory", llm=LLM(MODEL), tools=[*map(tool, tools)], **options
    )


def crew(*agents, question=QUESTION, **options):
    tasks = [Task(description=question, expected_output="zebrawish", agent=each) for each in agents]
    return Crew(agents=agents, tasks=tasks, **options)


@scenario(agents=["Senior Clerk", "Critic of {topic}"] * 2, tasks=["success"] * 2)
def two_agents_and_their_copy():
    team = crew(agent(), agent("Critic of {topic}", ()))
    team.kickoff({"topic": "zebratopic"})
    return team.copy().kickoff()


@scenario(agents=["Senior Clerk"] * 2, tasks=["success"] * 2)
async def concurrent_with_parallel_tools():
    return await asyncio.gather(crew(agent(), question=BOTH).akickoff(), crew(agent(), question=BOTH).kickoff_async())


@scenario(agents=["Senior Clerk"])
def streamed():
    return "".join(chunk.content for chunk in crew(agent(), stream=True).kickoff())


@scenario(
    agents=["Crew Manager", "Senior Clerk"],
    tools={"delegate_work_to_coworker": ["success"]},
    asks=[("delegate_work_to_coworker", {"task": QUESTION, "context": "zebracontext", "coworker": "Senior Clerk"})],
)
def delegation():
    task = Task(description=QUESTION, expected_output="zebrawish")
    return Crew(agents=[agent()], tasks=[task], process=Process.hierarchical, manager_llm=MODEL).kickoff()


@scenario(agents=["Senior Clerk"] * 2, tasks=["success"] * 2)
def alone():
    async def in_a_loop():
        return await agent().kickoff(QUESTION)

    return agent().kickoff(QUESTION).raw, asyncio.run(in_a_loop()).raw


class Shelf(KnowledgeStorage):
    def search(self, query, **_):
        return [{"id": "kb-1", "content": "zebradocument", "metadata": {"source": "shelf.md"}, "score": 0.9}]


@scenario(agents=["Senior Clerk"], retrievals=[1], scored=True, others=["create_memory", "search_memory"])
def flow_with_knowledge_and_memory():
    class Desk(Flow):
        @start()
        def serve(self):
            memory = Memory(storage="memory", embedder=lambda texts: [[1.0] * 4 for _ in texts])
            memory.reset()
            memory.remember("zebranote", scope="/shop", categories=["stock"], importance=0.5)
            assert memory.recall("zebraquery", depth="shallow")
            Knowledge(collection_name="shelf", sources=[], storage=Shelf()).query(["zebraquery"])
            return crew(agent()).kickoff()

    return Desk().kickoff()


class TextOnly(type(LLM(MODEL, api_key="test"))):
    def supports_function_calling(self):
        return False


@scenario(agents=["Senior Clerk", "Critic"])
def tools_in_text_on_a_thread():
    team = crew(agent(max_execution_time=60), agent("Critic", ()), question=f"{QUESTION} zebrareact")
    team.agents[0].llm, team.tasks[0].async_execution = TextOnly(model=MODEL), True
    return team.kickoff()


class Later:
    def request_feedback(self, context, flow):
        raise HumanFeedbackPending(context=context)


@scenario(agents=["Senior Clerk"], tasks=["pending", "success"])
def flow_with_feedback():
    class Desk(Flow):
        @start()
        @human_feedback(message="zebrasure", provider=Later())
        def draft(self):
            return "zebradraft"

        @listen(draft)
        def serve(self):
            return agent().kickoff(QUESTION).raw

    return Desk.from_pending(Desk().kickoff().context.flow_id).resume("zebrayes")


@scenario(agents=["Senior Clerk"] * 4, **TURNS)
def turns():
    ours = []
    for history in (ours, [], ours, ours):
        history.append({"role": "user", "content": another_question()})
        history.append({"role": "assistant", "content": agent().kickoff(list(history)).raw})
    return ours
