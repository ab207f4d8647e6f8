from crewai import Agent, Crew, Task
from crewai.tools import tool
from shop import INSTRUCTIONS, MODEL, QUESTION, look_up

clerk = Agent(role="Senior Clerk", goal=INSTRUCTIONS, backstory="zebrastory", llm=MODEL, tools=[tool(look_up)])
critic = Agent(role="Critic of {topic}", goal=INSTRUCTIONS, backstory="zebrastory", llm=MODEL)
tasks = [
    Task(description=QUESTION, expected_output="zebrawish", agent=clerk),
    Task(description="zebratask", expected_output="zebrawish", agent=critic),
]
print(Crew(agents=[clerk, critic], tasks=tasks).kickoff({"topic": "zebratopic"}))
