"""A tool loop on LiteLLM: the first reply whole from one provider, and the second streamed from another."""

import asyncio
import json

import litellm
from hotels import SCHEMA, TASK, hold_room

TOOLS = [{"type": "function", "function": {"name": "hold_room", "parameters": SCHEMA}}]


async def use(call):
    content = await asyncio.to_thread(hold_room, **json.loads(call["function"]["arguments"]))
    return {"role": "tool", "tool_call_id": call["id"], "content": content}


async def finish(messages):
    messages += await asyncio.gather(*map(use, messages[-1]["tool_calls"]))
    stream = await litellm.acompletion("anthropic/claude-haiku-4-5", messages, tools=TOOLS, stream=True)
    chunks = [chunk async for chunk in stream]
    return litellm.stream_chunk_builder(chunks)


messages = [{"role": "user", "content": TASK}]
first = litellm.completion("openai/gpt-4.1-mini", messages, tools=TOOLS)
print(first.id, first.created)
last = asyncio.run(finish([*messages, first.choices[0].message.model_dump()]))
print(last.id, last.created, last.choices[0].message.content)
