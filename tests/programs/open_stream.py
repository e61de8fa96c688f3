"""A GET that never ends carries the answers to POSTs."""

import asyncio
import os
import queue
import threading

import httpx2

WEB = os.environ["WEB"]


async def main():
    async with httpx2.AsyncClient() as client, client.stream("GET", WEB + "/forever") as response:
        lines = response.aiter_lines()
        for question in ("a", "b"):
            await client.post(WEB + "/post", content=question)
            print(await anext(lines))
        reader = asyncio.create_task(anext(lines))
        await asyncio.sleep(0.01)
        reader.cancel()


def listen(answers):
    with httpx2.stream("GET", WEB + "/forever?again") as response:
        for line in response.iter_lines():
            answers.put(line)


answers = queue.Queue()
if os.environ.get("THREADS"):
    threading.Thread(target=listen, args=[answers], daemon=True).start()
    for question in ("c", "d"):
        httpx2.post(WEB + "/post", content=question)
        print(answers.get())
else:
    asyncio.run(main())
