"""Replay requests that web_service.py recorded, with no server, and print their answers.

python web_replay.py SESSION...
"""

import asyncio
import os
import sys

import retape

# The service makes its clients outside any session, where retape supplies no key. This one is never sent.
os.environ.setdefault("OPENAI_API_KEY", "unused")
from web_service import on_loop, on_thread


async def replay(name):
    async with retape.replay(name) as session:
        return await on_loop(None) if session.manifest.agent == "on_loop" else on_thread(None)


for name in sys.argv[1:]:
    print(asyncio.run(replay(name)))
