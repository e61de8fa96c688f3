"""An agent on Pydantic AI, run once whole and once streamed."""

import asyncio

from hotels import TASK, hold_room
from pydantic_ai import Agent

agent = Agent("openai:gpt-6.1-terra", instructions="You book hotels.", tools=[hold_room])


def report(messages):
    for message in messages:
        print(message.kind, message.run_id, message.timestamp, getattr(message, "provider_response_id", ""))


async def main():
    result = await agent.run(TASK)
    print(result.output)
    report(result.all_messages())

    async with agent.run_stream(TASK) as stream:
        # Pydantic AI groups the chunks by the time at which they come.
        async for text in stream.stream_text(delta=True, debounce_by=0.01):
            print(text, end="|", flush=True)
    print()
    report(stream.all_messages())


asyncio.run(main())
