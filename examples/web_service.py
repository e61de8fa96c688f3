"""A web service that knows nothing of retape. Each request can be a session, which replays with no server.

retape record --entry web_service:on_loop --entry web_service:on_thread -- uvicorn web_service:app
"""

import asyncio
import json
from concurrent.futures import ThreadPoolExecutor

from fastapi import FastAPI
from hotels import SCHEMA, hold_room
from openai import AsyncOpenAI, OpenAI

TOOLS = [{"type": "function", "function": {"name": "hold_room", "parameters": SCHEMA}}]
OPTIONS = {"model": "gpt-6.1-terra", "tools": TOOLS}

app = FastAPI()
# Every request shares these clients and their connections. Each call still lands in its own request's session.
client, async_client = OpenAI(), AsyncOpenAI()


def use(call):
    return {"role": "tool", "tool_call_id": call.id, "content": hold_room(**json.loads(call.function.arguments))}


@app.get("/async")
async def on_loop(task: str):
    messages = [{"role": "user", "content": task}]
    while True:
        message = (await async_client.chat.completions.create(messages=messages, **OPTIONS)).choices[0].message
        if not message.tool_calls:
            return message.content
        messages += [message, *await asyncio.gather(*(asyncio.to_thread(use, call) for call in message.tool_calls))]


@app.get("/threadpool")
def on_thread(task: str):
    messages = [{"role": "user", "content": task}]
    while True:
        message = client.chat.completions.create(messages=messages, **OPTIONS).choices[0].message
        if not message.tool_calls:
            return message.content
        with ThreadPoolExecutor() as pool:
            messages += [message, *pool.map(use, message.tool_calls)]
