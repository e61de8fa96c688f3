"""64 calls at once, on tasks or on threads. It prints the seconds that they took."""

import asyncio
import gc
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import openai

import retape

ask = {"model": "m", "messages": [{"role": "user", "content": "wait"}]}
now = retape.tool(pass_through=True)(time.perf_counter)


async def tasks():
    client = openai.AsyncOpenAI()
    await client.chat.completions.create(**ask)
    gc.collect()
    began = now()
    await asyncio.gather(*(client.chat.completions.create(**ask) for _ in range(64)))
    return now() - began


def threads():
    client = openai.OpenAI()
    client.chat.completions.create(**ask)
    gc.collect()
    began = now()
    with ThreadPoolExecutor(64) as pool:
        list(pool.map(lambda _: client.chat.completions.create(**ask), range(64)))
    return now() - began


print(asyncio.run(tasks()) if sys.argv[1] == "tasks" else threads())
