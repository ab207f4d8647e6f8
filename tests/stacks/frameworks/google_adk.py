from contextlib import suppress

from google.adk.agents import Agent, ParallelAgent, RunConfig
from google.adk.agents.run_config import StreamingMode
from google.adk.models.lite_llm import LiteLlm
from google.adk.runners import InMemoryRunner
from google.adk.tools import AgentTool, FunctionTool, load_memory
from google.genai import types
from scenarios import scenario
from shelf import informed_question
from shop import BOTH, INSTRUCTIONS, MODEL, QUESTION, look_up

RIVALS = ["openinference.instrumentation.google_adk:GoogleADKInstrumentor"]


def clerk(name="clerk", tools=(look_up,), **options):
    options.setdefault("on_tool_error_callback", lambda error, **_: {"sorry": str(error)})
    return Agent(name=name, model=LiteLlm(f"openai/{MODEL}"), instruction=INSTRUCTIONS, tools=list(tools), **options)


def runner(agent):
    made = InMemoryRunner(agent)
    made.auto_create_session = True
    return made


async def ask(runner, part=QUESTION, **options):
    message = types.Content(role="user", parts=[types.Part(text=part) if isinstance(part, str) else part])
    return [event async for event in runner.run_async(user_id="u-1", session_id="s-1", new_message=message, **options)]


@scenario(agents=["clerk"])
def plain():
    message = types.Content(role="user", parts=[types.Part(text=QUESTION)])
    return list(runner(clerk(description="zebrastory")).run(user_id="u-1", session_id="s-1", new_message=message))


@scenario(agents=["clerk"])
async def streamed_with_parallel_tools():
    return await ask(runner(clerk()), BOTH, run_config=RunConfig(streaming_mode=StreamingMode.SSE))


@scenario(
    agents=["triage", "clerk"],
    handoffs=[("triage", "clerk")],
    tools={"transfer_to_agent": ["success"]},
    asks=[("transfer_to_agent", {"agent_name": "clerk"})],
)
async def handing_off():
    return await ask(runner(clerk("triage", (), sub_agents=[clerk()])))


@scenario(
    agents=["both", "boss", "clerk", "porter"], tools={"clerk": ["success"]}, asks=[("clerk", {"request": QUESTION})]
)
async def side_by_side_and_as_a_tool():
    team = [clerk("boss", [AgentTool(clerk())]), clerk("porter")]
    return await ask(runner(ParallelAgent(name="both", sub_agents=team)))


@scenario(agents=["clerk"], tasks=["failed"])
async def raising():
    with suppress(ValueError):
        await ask(runner(clerk(on_tool_error_callback=None)))


@scenario(
    agents=["clerk"] * 2,
    tasks=["pending", "success"],
    tools={"look_up": ["pending", "success"]},
    others=["approval look_up"] * 2,
    asks=[("look_up", {"city": "zebracity"})],
)
async def approving():
    running = runner(clerk(tools=[FunctionTool(look_up, require_confirmation=True)]))
    *_, asked = [call for event in await ask(running) for call in event.get_function_calls()]
    answer = types.FunctionResponse(id=asked.id, name=asked.name, response={"confirmed": True})
    return await ask(running, types.Part(function_response=answer))


@scenario(
    agents=["clerk"],
    tools={"load_memory": ["success"]},
    others=["search_memory", "upsert_memory"],
    asks=[("load_memory", {"query": "zebraquestion"})],
)
async def remembering():
    async def remember(callback_context):
        await callback_context.add_session_to_memory()

    return await ask(runner(clerk(tools=[load_memory], before_agent_callback=remember)))


@scenario(agents=["clerk"], retrievals=[1])
async def after_a_search():
    return await ask(runner(clerk()), informed_question())
