import asyncio
import pickle

import cloudpickle
import dspy
import numpy
from scenarios import TURNS, scenario
from scripted import ANSWER, next_cities, say
from shop import BOTH, MODEL, QUESTION, another_question, look_up

from support.provider import ToolCall

RIVALS = ["openinference.instrumentation.dspy:DSPyInstrumentor"]
dspy.configure(lm=dspy.LM(f"openai/{MODEL}", cache=False), adapter=dspy.ChatAdapter(use_native_function_calling=True))


def reply(request):
    if not request.json.get("tools"):
        return say(request, f"[[ ## plan ## ]]\nzebrathought\n[[ ## answer ## ]]\n{ANSWER}\n[[ ## completed ## ]]")
    if not next_cities(request):
        return say(request, tool_calls=[ToolCall("submit", {"answer": ANSWER})])


def agent():
    return dspy.ReAct("question -> answer", tools=[look_up])


class Desk(dspy.Module):
    def __init__(self):
        self.search = dspy.Embeddings(
            [f"zebradocument {n}" for n in range(3)], lambda texts: numpy.ones((len(texts), 4)), k=2
        )
        self.respond = dspy.ChainOfThought("context, question -> answer")

    def forward(self, question):
        return self.respond(context=self.search(question).passages, question=question)


@scenario(agents=["ReAct"])
def react():
    return pickle.loads(cloudpickle.dumps(agent()))(question=QUESTION).answer


@scenario(agents=["ReAct"] * 2, tasks=["success"] * 2)
async def concurrent_with_parallel_tools():
    clerk = agent()
    return [each.answer for each in await asyncio.gather(clerk.acall(question=BOTH), clerk.acall(question=BOTH))]


@scenario(agents=[], retrievals=[2, 2], tasks=["success"] * 2)
def program_in_threads():
    return Desk().batch([dspy.Example(question=QUESTION).with_inputs("question")] * 2, disable_progress_bar=True)


@scenario(agents=[], retrievals=[2])
async def streamed():
    return [each async for each in dspy.streamify(Desk())(question=QUESTION)][-1].answer


@scenario(agents=[], **TURNS)
def turns():
    chat, ours = dspy.Predict("question, history: dspy.History -> answer"), []
    for history in (ours, [], ours, ours):
        answer = chat(question=(asked := another_question()), history=dspy.History(messages=history)).answer
        history.append({"question": asked, "answer": answer})
    return ours
