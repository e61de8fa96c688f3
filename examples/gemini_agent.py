"""An agent on google-genai, which calls the tools by itself: once whole, and once streamed on asyncio."""

import asyncio

from google import genai
from hotels import TASK, hold_room

client = genai.Client()
options = {"model": "gemini-2.5-flash", "config": {"tools": [hold_room]}}


async def stream():
    async for chunk in await client.aio.chats.create(**options).send_message_stream(TASK):
        print(chunk.response_id, [part.text for part in chunk.parts or () if part.text])
    await client.aio.aclose()


response = client.chats.create(**options).send_message(TASK)
print(response.response_id, response.text)
asyncio.run(stream())
