import asyncio

from aside import aside
from autogen_agentchat.agents import AssistantAgent
from autogen_agentchat.conditions import MaxMessageTermination, TextMentionTermination
from autogen_agentchat.messages import TextMessage
from autogen_agentchat.teams import RoundRobinGroupChat, Swarm
from autogen_agentchat.tools import AgentTool
from autogen_core import CancellationToken, SingleThreadedAgentRuntime
from autogen_core.memory import ListMemory, MemoryContent
from autogen_ext.models.openai import OpenAIChatCompletionClient
from scenarios import TURNS, scenario
from scripted import ANSWER
from shelf import informed_question
from shop import BOTH, INSTRUCTIONS, MODEL, QUESTION, another_question, look_up

RIVALS = ["openinference.instrumentation.autogen_agentchat:AutogenAgentChatInstrumentor"]


def clerk(name="clerk", tools=(look_up,), **options):
    client = OpenAIChatCompletionClient(model=MODEL)
    with aside():
        return AssistantAgent(
            name, client, tools=list(tools), system_message=INSTRUCTIONS, max_tool_iterations=5, **options
        )


@scenario(agents=["clerk"])
async def plain():
    return await clerk(description="zebrastory").run(task=QUESTION)


@scenario(agents=["clerk"])
async def streamed_with_parallel_tools():
    return [item async for item in clerk(model_client_stream=True).run_stream(task=BOTH)]


@scenario(agents=["clerk"], others=["search_memory"])
async def without_a_span_of_its_own_and_remembering():
    memory = ListMemory(memory_contents=[MemoryContent(content="zebramemory", mime_type="text/plain")])
    return await clerk(memory=[memory]).on_messages([TextMessage(content=QUESTION, source="user")], CancellationToken())


@scenario(agents=["clerk", "critic"] * 2, tasks=["success"] * 2)
async def concurrent_teams():
    def team():
        return RoundRobinGroupChat([clerk(), clerk("critic", ())], termination_condition=MaxMessageTermination(3))

    return await asyncio.gather(team().run(task=QUESTION), team().run(task=BOTH))


@scenario(agents=["clerk", "critic"])
async def a_team_on_the_application_s_runtime():
    runtime = SingleThreadedAgentRuntime()
    runtime.start()
    result = await RoundRobinGroupChat([clerk(), clerk("critic", ())], max_turns=2, runtime=runtime).run(task=QUESTION)
    await runtime.stop_when_idle()
    return result


@scenario(
    agents=["triage", "clerk"],
    handoffs=[("triage", "clerk")],
    tools={"transfer_to_clerk": ["success"]},
    asks=[("transfer_to_clerk", {})],
)
async def swarm():
    team = Swarm(
        [clerk("triage", (), handoffs=["clerk"]), clerk()], termination_condition=TextMentionTermination(ANSWER)
    )
    return await team.run(task=QUESTION)


@scenario(agents=["boss", "clerk"], tools={"clerk": ["success"]}, asks=[("clerk", {"task": QUESTION})])
async def as_a_tool():
    return await clerk("boss", [AgentTool(clerk())]).run(task=QUESTION)


@scenario(agents=["clerk"], retrievals=[1])
async def after_a_search():
    return await clerk().run(task=informed_question())


@scenario(agents=["clerk"] * 4, **TURNS)
async def turns():
    ours = clerk()
    return [await each.run(task=another_question()) for each in (ours, clerk(), ours, ours)]
