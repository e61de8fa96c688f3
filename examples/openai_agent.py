"""A tool loop on the plain OpenAI SDK. Replies are streamed, and tools run in parallel on threads."""

import json
from concurrent.futures import ThreadPoolExecutor, as_completed

from hotels import SCHEMA, TASK, hold_room
from openai import OpenAI

TOOLS = [{"type": "function", "function": {"name": "hold_room", "parameters": SCHEMA}}]
OPTIONS = {"model": "gpt-6.1-terra", "tools": TOOLS, "stream_options": {"include_usage": True}}

client = OpenAI()
messages = [{"role": "user", "content": TASK}]
while True:
    with client.chat.completions.stream(messages=messages, **OPTIONS) as stream:
        for event in stream:
            if event.type == "content.delta":
                print(event.delta, end="", flush=True)
        completion = stream.get_final_completion()
    print(f"[{completion.id}]")

    message = completion.choices[0].message
    if not message.tool_calls:
        break
    messages.append(message)
    with ThreadPoolExecutor() as pool:
        jobs = {pool.submit(hold_room, **json.loads(call.function.arguments)): call for call in message.tool_calls}
        for job in as_completed(jobs):
            messages.append({"role": "tool", "tool_call_id": jobs[job].id, "content": job.result()})
