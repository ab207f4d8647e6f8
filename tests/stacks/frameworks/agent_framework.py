import asyncio
import gc

from agent_framework import Agent, Message, tool
from agent_framework.openai import OpenAIChatClient, OpenAIChatCompletionClient
from agent_framework.orchestrations import HandoffBuilder
from aside import aside
from scenarios import TURNS, scenario
from shelf import informed_question
from shop import BOTH, INSTRUCTIONS, MODEL, QUESTION, another_question
from shop import look_up as in_the_shop


@tool(name="look_up")
def look_up(city: str) -> str:
    return in_the_shop(city)


def clerk(name="clerk", tools=(look_up,), client=OpenAIChatCompletionClient, **options):
    model = client(MODEL, function_invocation_configuration={"include_detailed_errors": True})
    return Agent(model, INSTRUCTIONS, name=name, tools=list(tools), **options)


@scenario(agents=["Front desk helper"])
async def plain():
    return await clerk("Front desk helper", description="zebrastory").run(QUESTION)


@scenario(agents=["clerk", "porter"], tasks=["success"] * 2)
async def concurrent_and_streamed_with_parallel_tools():
    async def read(agent):
        return "".join([update.text async for update in agent.run(BOTH, stream=True)])

    return await asyncio.gather(read(clerk()), read(clerk("porter", (), OpenAIChatClient)))


@scenario(agents=["clerk"], tasks=["cancelled"])
async def dropped_mid_stream():
    async for update in clerk().run(QUESTION, stream=True):
        if any(content.type == "function_result" for content in update.contents):
            break
    gc.collect()


@scenario(agents=["boss", "clerk"], tools={"clerk": ["success"]}, asks=[("clerk", {"task": QUESTION})])
async def as_a_tool():
    return await clerk("boss", [clerk().as_tool()]).run(QUESTION)


@scenario(
    agents=["triage", "clerk"],
    handoffs=[("triage", "clerk")],
    others=["executor.process clerk"],
    asks=[("handoff_to_clerk", {})],
)
async def handing_off():
    team = [clerk(name, require_per_service_call_history_persistence=True) for name in ("triage", "clerk")]
    with aside():
        workflow = HandoffBuilder(name="desk", participants=team).with_start_agent(team[0]).build()
    return [str(output) for output in (await workflow.run(QUESTION)).get_outputs()]


@scenario(
    agents=["clerk"] * 2,
    tasks=["pending", "success"],
    others=["approval look_up"] * 2,
    asks=[("look_up", {"city": "zebracity"})],
)
async def approving():
    agent = clerk(tools=[tool(in_the_shop, approval_mode="always_require")])
    session = agent.create_session()
    [asked] = (await agent.run(QUESTION, session=session, stream=True).get_final_response()).user_input_requests
    return await agent.run(Message("user", [asked.to_function_approval_response(True)]), session=session)


@scenario(agents=["clerk"], retrievals=[1])
async def after_a_search():
    return await clerk().run(informed_question())


@scenario(agents=["clerk"] * 4, **TURNS)
async def turns():
    ours = []
    for history in (ours, [], ours, ours):
        history.append(Message("user", [another_question()]))
        history += (await clerk().run(history)).messages
    return ours[-1].text
