"""CrewAI: two clerks count at once, each on a thread, and a third sums up."""

import secrets
import sys

from crewai import Agent, Crew, Task
from crewai.tools import tool


@tool("count")
def count(part: str) -> str:
    """Count one part in the stock room."""
    return f"{secrets.randbelow(1000)} {part}"


def task(role, at_once):
    agent = Agent(role=role, goal="Count the stock", backstory="Careful.", tools=[count], llm="gpt-4o", verbose=True)
    return Task(description=sys.argv[1], expected_output="A count", agent=agent, async_execution=at_once)


tasks = [task("Day clerk", True), task("Night clerk", True), task("Manager", False)]
print(Crew(agents=[one.agent for one in tasks], tasks=tasks, verbose=True).kickoff())
