"""A tool loop on the plain Anthropic SDK, with asyncio. Replies are streamed, and tools run in parallel."""

import asyncio

from anthropic import AsyncAnthropic
from hotels import SCHEMA, TASK, hold_room

TOOLS = [{"name": "hold_room", "input_schema": SCHEMA}]


async def use(call):
    return {"type": "tool_result", "tool_use_id": call.id, "content": await asyncio.to_thread(hold_room, **call.input)}


async def main():
    messages = [{"role": "user", "content": TASK}]
    async with AsyncAnthropic() as client:
        while True:
            request = client.messages.stream(model="claude-haiku-4-5", max_tokens=1024, messages=messages, tools=TOOLS)
            async with request as stream:
                async for text in stream.text_stream:
                    print(text, end="", flush=True)
                reply = await stream.get_final_message()
            print(f"[{reply.id}]")

            calls = [block for block in reply.content if block.type == "tool_use"]
            if not calls:
                return
            results = await asyncio.gather(*map(use, calls))
            messages += [{"role": "assistant", "content": reply.content}, {"role": "user", "content": results}]


asyncio.run(main())
