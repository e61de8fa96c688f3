"""A web service that keeps one session for each request. web_replay.py runs any of them again.

uvicorn web_service:app
"""

import asyncio
import json
from concurrent.futures import ThreadPoolExecutor

from hotels import SCHEMA, hold_room
from openai import AsyncOpenAI, OpenAI
from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Route

import retape

TOOLS = [{"type": "function", "function": {"name": "hold_room", "parameters": SCHEMA}}]
OPTIONS = {"model": "gpt-6.1-terra", "tools": TOOLS}

# Every request shares these clients and their connections. Each call still lands in its own request's session.
client, async_client = OpenAI(), AsyncOpenAI()


def use(call):
    return {"role": "tool", "tool_call_id": call.id, "content": hold_room(**json.loads(call.function.arguments))}


async def on_loop(task):
    # The task is kept as a reading, so that a replay needs nothing but the session.
    messages = [{"role": "user", "content": retape.value("task", lambda: task)}]
    while True:
        message = (await async_client.chat.completions.create(messages=messages, **OPTIONS)).choices[0].message
        if not message.tool_calls:
            return message.content
        messages += [message, *await asyncio.gather(*(asyncio.to_thread(use, call) for call in message.tool_calls))]


def on_thread(task):
    messages = [{"role": "user", "content": retape.value("task", lambda: task)}]
    while True:
        message = client.chat.completions.create(messages=messages, **OPTIONS).choices[0].message
        if not message.tool_calls:
            return message.content
        with ThreadPoolExecutor() as pool:
            messages += [message, *pool.map(use, message.tool_calls)]


async def async_handler(request):
    async with retape.record(agent="on_loop") as session:
        answer = await on_loop(request.query_params["task"])
    return JSONResponse({"session": session.id, "answer": answer})


def threadpool_handler(request):
    with retape.record(agent="on_thread") as session:
        answer = on_thread(request.query_params["task"])
    return JSONResponse({"session": session.id, "answer": answer})


app = Starlette(routes=[Route("/async", async_handler), Route("/threadpool", threadpool_handler)])
