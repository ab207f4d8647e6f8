import asyncio

from agent_framework import Agent
from agent_framework.observability import enable_instrumentation
from agent_framework.openai import OpenAIChatCompletionClient
from shop import INSTRUCTIONS, MODEL, QUESTION, look_up

enable_instrumentation(enable_sensitive_data=True)
clerk = Agent(OpenAIChatCompletionClient(MODEL), INSTRUCTIONS, name="clerk", description="zebrastory", tools=[look_up])


async def main():
    print(await clerk.run(QUESTION))


asyncio.run(main())
