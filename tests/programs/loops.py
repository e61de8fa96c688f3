"""Loops on several threads, one of them uvloop's, with work handed between them."""

import asyncio
import os
import threading

import httpx2
import uvloop

URL = os.environ["WEB"] + "/echo?jitter=0.02"


async def ask(name):
    async with httpx2.AsyncClient(verify=False) as client:
        try:
            print(name, (await asyncio.wait_for(client.get(URL), 0.03)).json(), asyncio.get_running_loop().time())
        except TimeoutError:
            print(name, "timed out")
    return name


async def several(name):
    for done in asyncio.as_completed([ask(f"{name}{n}") for n in range(4)]):
        print(await done)
    await asyncio.to_thread(print, name, "done")


background = asyncio.new_event_loop()
server = threading.Thread(target=background.run_forever)
server.start()
threads = [threading.Thread(target=lambda run=run: run(several(run.__module__))) for run in (asyncio.run, uvloop.run)]
for thread in threads:
    thread.start()
print([job.result() for job in [asyncio.run_coroutine_threadsafe(ask(n), background) for n in range(3)]])
background.call_soon_threadsafe(background.stop)
for thread in [*threads, server]:
    thread.join()
threading.Timer(0.01, lambda: print("after the main thread", httpx2.get(URL).json())).start()
