import asyncio
from asyncio.subprocess import PIPE

import anyio

RANDOM = "echo ran >> effects.log; od -An -N4 -tu4 /dev/urandom"


async def shell(number):
    process = await asyncio.create_subprocess_shell(
        f"cat; {RANDOM}; exit {number}", stdin=PIPE, stdout=PIPE, stderr=PIPE
    )
    print(await process.communicate(b"given"), process.returncode)


async def main():
    await asyncio.gather(*map(shell, range(4)))
    print(await (await asyncio.create_subprocess_shell(RANDOM)).wait(), flush=True)
    sleeper = await asyncio.create_subprocess_exec("sleep", "60")
    try:
        await asyncio.wait_for(sleeper.wait(), 0.05)
    except TimeoutError:
        sleeper.kill()
    print(await sleeper.wait())
    try:
        await asyncio.create_subprocess_exec("no-such-program")
    except FileNotFoundError as error:
        print(error)
    print((await anyio.run_process(RANDOM)).stdout)


asyncio.run(main())
