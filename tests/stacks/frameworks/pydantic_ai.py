import asyncio
from contextlib import suppress
from functools import wraps

import shop
from opentelemetry import trace
from pydantic import BaseModel
from pydantic_ai import Agent, DeferredToolRequests, DeferredToolResults, ModelRetry, Tool
from pydantic_ai.capabilities import Instrumentation
from scenarios import scenario
from scripted import ANSWER
from shelf import informed_question
from shop import BOTH, INSTRUCTIONS, MODEL, QUESTION

ENVIRONMENT = "pydantic"


@wraps(shop.look_up)
def look_up(city):
    try:
        return shop.look_up(city)
    except ValueError as error:
        raise ModelRetry(str(error)) from error


def clerk(name="clerk", api="openai-chat", tools=(look_up,), **options):
    return Agent(f"{api}:{MODEL}", name=name, instructions=INSTRUCTIONS, tools=tools, **options)


@scenario(agents=["Front desk helper"])
def plain():
    return clerk("Front desk helper", description="zebrastory").run_sync(QUESTION).output


@scenario(agents=["clerk"])
async def streamed_with_parallel_tools():
    async with clerk().run_stream(BOTH) as result:
        return await result.get_output()


@scenario(agents=["clerk", "porter"], tasks=["success"] * 2)
async def concurrent_and_instrumented_by_the_application():
    return await asyncio.gather(clerk().run(QUESTION), clerk("porter", capabilities=[Instrumentation()]).run(BOTH))


@scenario(agents=["boss", "clerk"], tools={"ask": ["success"]}, asks=[("ask", {})])
async def delegating():
    async def ask() -> str:
        return (await clerk().run(QUESTION)).output

    return (await clerk("boss", "openai-responses", [ask]).run(QUESTION)).output


@scenario(agents=["clerk"], asks=[("final_result", {"text": ANSWER})])
def structured():
    class Answer(BaseModel):
        text: str

    return clerk(output_type=Answer).run_sync(QUESTION).output


@scenario(agents=["clerk"], tasks=["failed"])
def raising():
    with suppress(ValueError):
        clerk(tools=[shop.look_up]).run_sync(QUESTION)


@scenario(agents=["clerk"] * 2, tasks=["pending", "success"], others=["approval look_up"] * 4)
def approving():
    agent = clerk(tools=[Tool(look_up, requires_approval=True)], output_type=[str, DeferredToolRequests])
    paused = agent.run_sync(BOTH)
    decisions = {call.tool_call_id: "zebracity" in call.args for call in paused.output.approvals}
    results = DeferredToolResults(approvals=decisions)
    return agent.run_sync(message_history=paused.all_messages(), deferred_tool_results=results).output


@scenario(agents=["clerk"], retrievals=[1])
def after_a_search():
    return clerk().run_sync(informed_question()).output


@scenario(agents=["clerk"], retrievals=[1])
def after_a_search_in_a_request():
    with trace.get_tracer("shop").start_as_current_span("POST /ask"):
        return after_a_search()
