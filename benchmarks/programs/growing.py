"""A conversation in which each request repeats all before it. It prints its size, and its parent's memory in kB."""

import json
import os
from pathlib import Path

import httpx2
import openai

questions, answers = json.loads(Path(os.environ["SCRIPT"]).read_text())
replies, http = iter(answers), None


def answer(request):
    message = {"role": "assistant", "content": next(replies)}
    return httpx2.Response(200, json={"choices": [{"index": 0, "message": message, "finish_reason": "stop"}]})


if os.environ.get("IN_MEMORY"):
    # The real transport is still made, as the SDK makes it, so that only the exchange differs.
    http = openai.DefaultHttpxClient(mounts={"all://": httpx2.MockTransport(answer)})
client, messages = openai.OpenAI(http_client=http, max_retries=0), []
for question in questions:
    messages.append({"role": "user", "content": question})
    reply = client.chat.completions.create(model="m", messages=messages).choices[0].message.content
    messages.append({"role": "assistant", "content": reply})
assert [message["content"] for message in messages[1::2]] == answers
print(len(json.dumps(messages)), Path(f"/proc/{os.getppid()}/status").read_text().split("VmRSS:")[1].split()[0])
