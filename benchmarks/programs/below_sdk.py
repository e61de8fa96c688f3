"""A growing conversation sent with httpx2 alone. It prints the CPU seconds of its calls and the bytes that it sent."""

import json
import os
import sys
import time
from pathlib import Path

import httpx2

import retape

url, questions = sys.argv[1], json.loads(Path(os.environ["SCRIPT"]).read_text())[0]
now = retape.tool(pass_through=True)(time.process_time)
client, body, sent = httpx2.Client(), b'{"model":"m","messages":[{"role":"system","content":"Be brief."}', 0
began = now()
for question in questions:
    body += b"," + json.dumps({"role": "user", "content": question}).encode()
    reply = client.post(url, content=body + b"]}", headers={"content-type": "application/json"})
    sent += len(body)
    body += b"," + json.dumps(reply.json()["choices"][0]["message"]).encode()
print(now() - began, sent)
