"""What recording and replay cost. Each figure is a ratio of whole processes, run turn about in one sitting.

    python benchmarks/recording.py [ROUNDS]

CPU is user plus system time of the command and its children, so it includes the `retape` command itself. The provider
runs in this process and is not counted. Each figure is the least of the rounds.
"""

import compileall
import json
import os
import random
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import retape
from retape.server.mock import MockProvider, Reply

CALLS = 200
RETAPE = str(Path(sys.executable).with_name("retape"))

GROWING = """
import json, os, httpx2, openai
questions, answers = json.load(open("script.json"))
http = None
if os.environ.get("IN_MEMORY"):
    def answer(request, replies=iter(answers)):
        message = {"role": "assistant", "content": next(replies)}
        return httpx2.Response(200, json={"choices": [{"index": 0, "message": message, "finish_reason": "stop"}]})
    # The real transport is still made, as the SDK makes it, so that only the exchange differs.
    http = openai.DefaultHttpxClient(mounts={"all://": httpx2.MockTransport(answer)})
client, messages = openai.OpenAI(http_client=http), []
for question in questions:
    messages.append({"role": "user", "content": question})
    reply = client.chat.completions.create(model="m", messages=messages).choices[0].message.content
    messages.append({"role": "assistant", "content": reply})
peaks = [open(f"/proc/{process}/status").read().split("VmHWM:")[1].split()[0] for process in ("self", os.getppid())]
print(len(json.dumps(messages)), *peaks)
"""
PARALLEL = """
import asyncio, gc, sys, time, openai, retape
from concurrent.futures import ThreadPoolExecutor
ask = dict(model="m", messages=[{"role": "user", "content": "hi"}])
now = retape.tool(pass_through=True)(time.perf_counter)
async def tasks():
    client = openai.AsyncOpenAI()
    await client.chat.completions.create(**ask)
    gc.collect()
    began = now()
    await asyncio.gather(*(client.chat.completions.create(**ask) for _ in range(64)))
    return now() - began
def threads():
    client = openai.OpenAI()
    client.chat.completions.create(**ask)
    gc.collect()
    began = now()
    with ThreadPoolExecutor(64) as pool:
        list(pool.map(lambda _: client.chat.completions.create(**ask), range(64)))
    return now() - began
print(asyncio.run(tasks()) if sys.argv[1] == "tasks" else threads())
"""


class Cost(NamedTuple):
    cpu: float
    output: str


def run(folder, command, **variables):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, cwd=folder, env=os.environ | variables, text=True, **pipes) as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, command
    return Cost(usage.ru_utime + usage.ru_stime, output)


def prose(chance, words):
    """A kilobyte of words, as common or rare as a language's are."""
    return " ".join(chance.choices(words, [1 / rank for rank in range(1, len(words) + 1)], k=250))[:1000]


def growing(folder, rounds):
    chance = random.Random(0)
    words = ["".join(chance.choices("etaoinshrdlucmfwypvbgk", k=chance.randint(2, 9))) for _ in range(5000)]
    questions, answers = ([prose(chance, words) for _ in range(CALLS)] for _ in range(2))
    (folder / "script.json").write_text(json.dumps([questions, answers]))
    (folder / "agent.py").write_text(GROWING)
    agent, costs = [sys.executable, "agent.py"], {"bare": [], "record": [], "memory": [], "replay": []}
    for number in range(rounds):
        store = str(folder / f"{number}.db")
        with MockProvider([Reply(text) for text in answers] * 2) as provider:
            costs["bare"].append(run(folder, agent, **provider.environ))
            costs["record"].append(
                run(folder, [RETAPE, "record", "--", *agent], RETAPE_STORE=store, **provider.environ)
            )
        costs["memory"].append(run(folder, agent, IN_MEMORY="1", **provider.environ))
        costs["replay"].append(run(folder, [RETAPE, "replay"], RETAPE_STORE=store))
    bare, record, memory, replay = (min(found) for found in costs.values())
    sizes, peaks, parents = zip(
        *(map(int, cost.output.split()) for cost in (bare, record, memory, replay)), strict=True
    )
    [size] = set(sizes)
    run(folder, [RETAPE, "export", "-o", "run.jsonl"], RETAPE_STORE=store)
    stored, bundled = os.path.getsize(store), os.path.getsize(folder / "run.jsonl")
    yield "record, CPU against no recorder", f"{record.cpu / bare.cpu:.2f}x", f"{record.cpu:.2f} s, {bare.cpu:.2f} s"
    yield "replay, CPU against in memory", f"{replay.cpu / memory.cpu:.2f}x", f"{replay.cpu:.2f} s, {memory.cpu:.2f} s"
    yield "store against the conversation", f"{stored / size:.2f}x", f"{stored / 1e6:.2f} MB, {size / 1e6:.2f} MB"
    yield "bundle against the conversation", f"{bundled / size:.2f}x", f"{bundled / 1e6:.2f} MB"
    beside = f"replay {(peaks[3] - peaks[2]) / 1000:.0f} MB; the waiting command holds {parents[1] / 1000:.0f} MB"
    yield "extra memory in the program", f"{(peaks[1] - peaks[0]) / 1000:.0f} MB", beside


def parallel(folder, rounds):
    (folder / "parallel.py").write_text(PARALLEL)
    with MockProvider(lambda request: Reply("hello", delay=0.2)) as provider:
        for kind in ("tasks", "threads"):
            agent = [sys.executable, "parallel.py", kind]
            commands = [agent, [RETAPE, "record", "--", *agent]]
            costs = [[run(folder, command, **provider.environ) for command in commands] for _ in range(rounds)]
            bare, record = (min(float(pair[side].output) for pair in costs) for side in (0, 1))
            yield f"64 calls of 200 ms on {kind}", f"{record / bare:.2f}x", f"{record:.3f} s, {bare:.3f} s"


def main(rounds):
    # As an installer would have.
    compileall.compile_dir(Path(retape.__file__).parent, quiet=1)
    with tempfile.TemporaryDirectory() as folder:
        for work in (growing, parallel):
            for what, ratio, figures in work(Path(folder), rounds):
                print(f"{what:36}{ratio:>8}   {figures}", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 5)
