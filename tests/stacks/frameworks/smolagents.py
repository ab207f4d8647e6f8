from concurrent.futures import ThreadPoolExecutor

from scenarios import TURNS, scenario
from scripted import ANSWER, next_cities, say
from shop import BOTH, INSTRUCTIONS, MODEL, QUESTION, another_question, look_up
from smolagents import CodeAgent, OpenAIModel, ToolCallingAgent, tool

from support.provider import ToolCall

RIVALS = ["openinference.instrumentation.smolagents:SmolagentsInstrumentor"]


def reply(request):
    if b"zebramistake" in request.body and b"zebra of a tool" not in request.body:
        return say(request, tool_calls=[ToolCall("zebra of a tool")])
    if b"zebracode" in request.body:
        cities = next_cities(request)
        return say(
            request,
            f"<code>print(look_up({cities[0]!r}))</code>" if cities else f"<code>final_answer({ANSWER!r})</code>",
        )


def agent(name="clerk", tools=(look_up,), kind=ToolCallingAgent, **options):
    about = {"name": name, "description": "zebrastory", "instructions": INSTRUCTIONS, "verbosity_level": -1}
    return kind([*map(tool, tools)], OpenAIModel(MODEL), **about, **options)


@scenario(agents=["clerk"])
def planning():
    return agent(planning_interval=5).run(QUESTION, additional_args={"topic": "zebratopic"})


@scenario(agents=["clerk"])
def streamed():
    return list(agent(stream_outputs=True).run(QUESTION, stream=True))[-1].output


@scenario(agents=["clerk"] * 2, tasks=["success"] * 2)
def concurrent_with_parallel_tools():
    with ThreadPoolExecutor() as pool:
        return list(pool.map(lambda clerk: clerk.run(BOTH), [agent(), agent()]))


@scenario(agents=["clerk"])
def code():
    return agent(kind=CodeAgent).run(f"{QUESTION} zebracode")


@scenario(agents=["manager", "clerk"], tools={"clerk": ["success"]}, asks=[("clerk", {"task": QUESTION})])
def managed():
    return agent("manager", (), managed_agents=[agent()]).run(QUESTION)


@scenario(agents=["clerk"], tasks=["failed"])
def out_of_steps():
    return agent().run(QUESTION, max_steps=1)


@scenario(agents=["clerk"], tools={"unknown": ["failed"]})
def unknown_tool():
    return agent().run(f"{QUESTION} zebramistake")


@scenario(agents=["clerk"], tasks=["cancelled"])
def left_unread():
    steps = agent().run(QUESTION, stream=True)
    next(steps)
    del steps


@scenario(agents=["clerk"] * 4, **TURNS)
def turns():
    ours = agent()
    return [each.run(another_question(), reset=False) for each in (ours, agent(), ours, ours)]
