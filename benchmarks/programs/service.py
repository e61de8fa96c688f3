"""Serves requests of three model calls each, 20 at a time, and prints its CPU seconds and its memory as it goes."""

import asyncio
import json
import resource
import sys
import time

from openai import AsyncOpenAI

client = AsyncOpenAI()


async def answer(question):
    messages = [{"role": "system", "content": "Answer as a careful travel agent would. " * 25}]
    for step in ("Plan", "Check", "Answer"):
        messages.append({"role": "user", "content": f"{step}: {question}"})
        reply = await client.chat.completions.create(model="m", messages=messages)
        messages.append({"role": "assistant", "content": reply.choices[0].message.content})
    return messages[-1]["content"]


async def serve(count):
    numbers = iter(range(count))

    async def worker():
        for number in numbers:
            await asyncio.create_task(answer(f"What does trip {number} cost?"))

    await asyncio.gather(*(worker() for _ in range(20)))
    # A recorder stores its last sessions meanwhile.
    await asyncio.sleep(0.5)


async def main(count, parts):
    await serve(40)
    began, memory = time.process_time(), []
    for _ in range(parts):
        await serve(count // parts)
        memory.append(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000)
    print(json.dumps({"cpu": time.process_time() - began, "memory": memory}))


if __name__ == "__main__":
    asyncio.run(main(*map(int, sys.argv[1:])))
