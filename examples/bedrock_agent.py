"""An agent on Amazon Bedrock through boto3: the first reply whole, tools on threads, and the second streamed."""

from concurrent.futures import ThreadPoolExecutor

import boto3
from hotels import SCHEMA, TASK, hold_room

client = boto3.client("bedrock-runtime")
options = {
    "modelId": "us.amazon.nova-lite-v1:0",
    "toolConfig": {"tools": [{"toolSpec": {"name": "hold_room", "inputSchema": {"json": SCHEMA}}}]},
}


def use(call):
    return {"toolResult": {"toolUseId": call["toolUseId"], "content": [{"text": hold_room(**call["input"])}]}}


messages = [{"role": "user", "content": [{"text": TASK}]}]
reply = client.converse(messages=messages, **options)["output"]["message"]
calls = [block["toolUse"] for block in reply["content"] if "toolUse" in block]
print([call["toolUseId"] for call in calls])

with ThreadPoolExecutor() as pool:
    messages += [reply, {"role": "user", "content": list(pool.map(use, calls))}]
for event in client.converse_stream(messages=messages, **options)["stream"]:
    if "contentBlockDelta" in event:
        print(event["contentBlockDelta"]["delta"].get("text", ""), end="", flush=True)
print()
