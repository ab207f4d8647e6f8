from agno.agent import Agent
from agno.models.openai import OpenAIChat
from shop import INSTRUCTIONS, MODEL, QUESTION, look_up

clerk = Agent(
    name="clerk", model=OpenAIChat(MODEL), tools=[look_up], instructions=INSTRUCTIONS, description="zebrastory"
)
print(clerk.run(QUESTION, metadata={"topic": "zebratopic"}).content)
