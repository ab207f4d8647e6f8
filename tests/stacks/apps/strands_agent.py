from shop import INSTRUCTIONS, MODEL, QUESTION, look_up
from strands import Agent, tool
from strands.models.openai import OpenAIModel

print(Agent(OpenAIModel(model_id=MODEL), name="clerk", tools=[tool(look_up)], system_prompt=INSTRUCTIONS)(QUESTION))
