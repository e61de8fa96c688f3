"""Writes random concurrent programs. Run it to try many: `python tests/support/random_programs.py FIRST LAST`.

A program is a tree of tasks, threads, pools, races and timeouts, whose leaves are calls with random latencies. Every
step goes into one shared log, and every call sends a hash of that log, so a single step out of order changes every
later request as well as the output.
"""

import random
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

PRELUDE = """\
import asyncio, os, queue, random, threading, time, uuid, zlib
from concurrent import futures
import anyio, httpx2, retape

WEB, LOG = os.environ["WEB"], []
client = httpx2.Client(verify=False)

def log(*words):
    LOG.append(" ".join(map(str, words)))
    print(LOG[-1])

def state():
    return zlib.crc32("|".join(LOG).encode())

@retape.tool
def tool(state):
    time.sleep(random.random() * 0.02)
    return random.randrange(1000)

@retape.tool
async def atool(state):
    await asyncio.sleep(random.random() * 0.02)
    return random.randrange(1000)

def post(body):
    return client.post(WEB + "/echo?jitter=0.02", json=body).json()["n"]

async def apost(body):
    async with httpx2.AsyncClient(verify=False) as http:
        return (await http.post(WEB + "/echo?jitter=0.02", json=body)).json()["n"]

async def astream(name):
    async with httpx2.AsyncClient(verify=False) as http, http.stream("GET", WEB + "/ticks") as response:
        async for line in response.aiter_lines():
            log(name, "chunk", line)
"""

SYNC_LEAVES = [
    'log("{me}", post(state()))',
    'log("{me}", post("the same for everyone"))',
    'log("{me}", tool(state()))',
    'time.sleep(random.random() * 0.01); log("{me}", "slept")',
    'log("{me}", time.time(), time.perf_counter(), uuid.uuid4(), random.random())',
]
ASYNC_LEAVES = [
    'log("{me}", await apost(state()))',
    'log("{me}", await apost("the same for everyone"))',
    'log("{me}", await atool(state()))',
    'await astream("{me}")',
    'await asyncio.sleep(random.random() * 0.01); log("{me}", "slept")',
    'await asyncio.sleep(0); log("{me}", time.monotonic(), uuid.uuid4())',
    SYNC_LEAVES[0],
]

# `S` is a list of sync functions, and `A` a list of async ones.
SYNC_FORMS = [
    """\
threads = [threading.Thread(target=f) for f in S]
for thread in threads: thread.start()
threads[0].join({t}); log("{me}", threads[0].is_alive())
for thread in threads: thread.join()""",
    """\
with futures.ThreadPoolExecutor({n}) as pool:
    for done in futures.as_completed([pool.submit(f) for f in S]): log("{me}", done.result())""",
    """\
with futures.ThreadPoolExecutor({n}) as pool:
    for name in pool.map(lambda f: f(), S): log("{me}", name)""",
    """\
with futures.ThreadPoolExecutor({n}) as pool:
    done, rest = futures.wait([pool.submit(f) for f in S], {t}, futures.FIRST_COMPLETED)
    log("{me}", [f.result() for f in done], [f.cancel() for f in rest])""",
    """\
pool = futures.ThreadPoolExecutor({n})
jobs = [pool.submit(f) for f in S]
try: log("{me}", jobs[0].result({t}))
except TimeoutError: log("{me}", "timeout")
pool.shutdown(cancel_futures=True); log("{me}", [job.cancelled() for job in jobs])""",
    """\
jobs, results = queue.Queue(), queue.Queue()
def work(n):
    for f in iter(jobs.get, None): results.put((n, f()))
for n in range(2): threading.Thread(target=work, args=[n]).start()
for f in [*S, None, None]: jobs.put(f)
left = len(S)
while left:
    try: log("{me}", results.get(timeout={t})); left -= 1
    except queue.Empty: log("{me}", "empty")""",
    """\
lock = threading.{lock}
def guarded(f):
    f()
    with lock: log("{me}", post(state()))
threads = [threading.Thread(target=guarded, args=[f]) for f in S]
for thread in threads: thread.start()
for thread in threads: thread.join()""",
    'for f in A: log("{me}", asyncio.run(f()))',
]
ASYNC_FORMS = [
    'log("{me}", await asyncio.gather(*(f() for f in A)))',
    """\
async with asyncio.TaskGroup() as group:
    for f in A: group.create_task(f())""",
    'for done in asyncio.as_completed([f() for f in A]): log("{me}", await done)',
    """\
done, rest = await asyncio.wait([asyncio.create_task(f()) for f in A], timeout={t}, return_when="FIRST_COMPLETED")
log("{me}", [task.result() for task in done], [task.cancel() for task in rest])
log("{me}", await asyncio.gather(*rest, return_exceptions=True))""",
    """\
for f in A:
    try: log("{me}", await asyncio.wait_for(f(), {t}))
    except TimeoutError: log("{me}", "timeout")""",
    """\
try:
    async with asyncio.timeout({t}): await asyncio.gather(*(f() for f in A))
except TimeoutError: log("{me}", "timeout")""",
    """\
limit = asyncio.Semaphore({n})
async def limited(f):
    async with limit: log("{me}", await f())
await asyncio.gather(*map(limited, A))""",
    """\
jobs = asyncio.Queue()
async def work(n):
    while not jobs.empty(): log("{me}", n, await jobs.get_nowait()())
for f in A: jobs.put_nowait(f)
await asyncio.gather(work(0), work(1))""",
    'log("{me}", await asyncio.gather(*(asyncio.to_thread(f) for f in S)))',
    'log("{me}", await asyncio.gather(*(anyio.to_thread.run_sync(f) for f in S)))',
    """\
with anyio.move_on_after({t}) as scope:
    async with anyio.create_task_group() as group:
        for f in A: group.start_soon(f)
log("{me}", scope.cancelled_caught)""",
    """\
tasks, spins = [asyncio.create_task(f()) for f in A], 0
while not tasks[0].done() and spins < 2000: spins += 1; await asyncio.sleep(0)
log("{me}", "polled"); await asyncio.gather(*tasks)""",
]


def program(seed):
    chance, functions = random.Random(seed), []

    def function(is_async, depth):
        me = f"f{len(functions)}"
        functions.append(None)
        index, lines = len(functions) - 1, []
        for step in range(chance.randint(1, 2)):
            if depth and (step == 0 or chance.random() < 0.3):
                form = chance.choice(ASYNC_FORMS if is_async else SYNC_FORMS)
                kind = "A" if " A" in form else "S"
                children = [function(kind == "A", chance.randrange(depth)) for _ in range(chance.randint(2, 4))]
                lines.append(f"{kind} = [{', '.join(children)}]")
            else:
                form = chance.choice(ASYNC_LEAVES if is_async else SYNC_LEAVES)
            lock = chance.choice(["Lock()", "RLock()", "Semaphore(2)"])
            timeout = round(chance.uniform(0.005, 0.06), 4)
            lines += form.format(me=me, n=chance.randint(1, 3), t=timeout, lock=lock).split("\n")
        body = "".join(f"    {line}\n" for line in [*lines, f'return "{me}"'])
        functions[index] = f"{'async ' * is_async}def {me}():\n{body}"
        return me

    is_async = chance.random() < 0.6
    root = function(is_async, 3)
    return "\n".join([PRELUDE, *functions, f"asyncio.run({root}())" if is_async else f"{root}()", ""])


def check(project, web, seed):
    """Record one program and replay it in a new process. Returns how many lines it printed."""
    project.write("agent.py", program(seed))
    recorded = project.record(env=web.environ, timeout=120)
    project.same_again(recorded, timeout=120)
    return recorded.stdout.count("\n")


def main(first, last):
    from support.project import Project
    from support.web import Web

    def attempt(seed):
        project = Project(Path(tempfile.mkdtemp(prefix=f"program-{seed}-")) / "project")
        try:
            return check(project, web, seed)
        except Exception as error:
            print(f"seed {seed} failed, in {project.folder}: {repr(error)[-600:]}", flush=True)
            return None

    with Web() as web, ThreadPoolExecutor(2) as pool:
        lines = list(pool.map(attempt, range(first, last + 1)))
    print(f"{len(lines) - lines.count(None)} of {len(lines)} replayed exactly, {sum(filter(None, lines))} steps in all")
    return None in lines


if __name__ == "__main__":
    sys.path.insert(0, str(Path(__file__).parents[1]))
    sys.exit(main(*map(int, sys.argv[1:3])))
