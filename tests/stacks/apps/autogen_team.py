import asyncio
import os

from autogen_agentchat.agents import AssistantAgent
from autogen_agentchat.conditions import MaxMessageTermination
from autogen_agentchat.teams import RoundRobinGroupChat
from autogen_ext.models.openai import OpenAIChatCompletionClient
from shop import INSTRUCTIONS, MODEL, QUESTION, look_up

os.environ["AUTOGEN_DISABLE_RUNTIME_TRACING"] = "false"  # the runtime's spans quote every message
client = OpenAIChatCompletionClient(model=MODEL)
clerk = AssistantAgent("clerk", client, tools=[look_up], system_message=INSTRUCTIONS)
critic = AssistantAgent("critic", client, system_message=INSTRUCTIONS)
team = RoundRobinGroupChat([clerk, critic], termination_condition=MaxMessageTermination(3))
print(asyncio.run(team.run(task=QUESTION)).messages[-1].to_text())
