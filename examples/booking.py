"""The agent of the README's first screen. It answers each of its arguments as a request, and has a bug to find."""

import json
import sys

from hotels import SCHEMA, TASK, hold_room
from openai import APIError, OpenAI

TOOLS = [{"type": "function", "function": {"name": "hold_room", "parameters": SCHEMA}}]


def converse(task):
    client = OpenAI(max_retries=0)
    messages = [{"role": "user", "content": task}]
    while True:
        reply = client.chat.completions.create(model="gpt-6.1-terra", messages=messages, tools=TOOLS).choices[0].message
        if not reply.tool_calls:
            return reply.content
        messages.append(reply)
        for call in reply.tool_calls:
            result = hold_room(**json.loads(call.function.arguments))
            messages.append({"role": "tool", "tool_call_id": call.id, "content": result})


def answer(task):
    try:
        return converse(task)
    except APIError:
        # The bug: starting again holds any rooms a second time.
        return converse(task)


if __name__ == "__main__":
    for task in sys.argv[1:] or [TASK]:
        print(answer(task))
