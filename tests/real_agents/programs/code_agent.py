"""smolagents: the model writes Python, which runs on a thread with a time limit. Each step prints its duration."""

import sys
import uuid

from smolagents import CodeAgent, OpenAIServerModel, tool


@tool
def shelf(part: str) -> str:
    """Find the shelf that holds a part.

    Args:
        part: Its name.
    """
    return f"{part} on {uuid.uuid4()}"


agent = CodeAgent(tools=[shelf], model=OpenAIServerModel("gpt-4o"), stream_outputs=True)
print(agent.run(sys.argv[1]))
