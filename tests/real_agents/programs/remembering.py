"""Agno: the history is in SQLite, so a second run would send more than the first did."""

import secrets
import sys

from agno.agent import Agent
from agno.db.sqlite import SqliteDb
from agno.models.openai import OpenAIChat


def count(part: str) -> str:
    """Count one part in the stock room."""
    return f"{secrets.randbelow(1000)} {part}"


history = {"db": SqliteDb(db_file="history.db"), "session_id": "stock", "add_history_to_context": True}
agent = Agent(model=OpenAIChat("gpt-4o"), tools=[count], telemetry=False, **history)
for question in (sys.argv[1], "Say that again."):
    print(agent.run(question).content)
