"""No framework: a loop whose agent is declared through the manual API."""

import openai
from loop import answer
from scenarios import scenario
from shop import QUESTION, look_up

import spanloom


@scenario(agents=["clerk"])
@spanloom.agent(name="clerk")
def plain():
    return answer(openai.OpenAI(), QUESTION, look_up)
