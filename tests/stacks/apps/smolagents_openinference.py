from shop import INSTRUCTIONS, MODEL, QUESTION, look_up
from smolagents import OpenAIModel, ToolCallingAgent, tool

clerk = ToolCallingAgent([tool(look_up)], OpenAIModel(MODEL), name="clerk", instructions=INSTRUCTIONS)
print(clerk.run(QUESTION, additional_args={"topic": "zebratopic"}))
