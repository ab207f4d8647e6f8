import asyncio

from google.adk.agents import Agent
from google.adk.models.lite_llm import LiteLlm
from google.adk.runners import InMemoryRunner
from shop import INSTRUCTIONS, MODEL, QUESTION, look_up

clerk = Agent(
    name="clerk",
    description="zebrastory",
    model=LiteLlm(f"openai/{MODEL}"),
    instruction=INSTRUCTIONS,
    tools=[look_up],
    on_tool_error_callback=lambda error, **_: {"error": str(error)},
)
events = asyncio.run(InMemoryRunner(clerk).run_debug(QUESTION, quiet=True))
print(events[-1].content.parts[0].text)
