"""Concurrent programs replay in the recorded order, in a new process."""

import json
from textwrap import dedent

import pytest
from support import random_programs
from support.web import Web

HEAD = """
import asyncio, os, threading, time, httpx2, retape
from concurrent import futures
WEB = os.environ["WEB"]
"""


def record(project, body, *flags, **options):
    project.write("agent.py", HEAD + dedent(body))
    with Web() as web:
        return project.record(*flags, env=web.environ, **options), web


@pytest.mark.parametrize("seed", range(36))
def test_random_program(project, seed):
    with Web() as web:
        assert random_programs.check(project, web, seed) > 0


def test_64_identical_calls_on_8_threads(project):
    recorded, web = record(
        project,
        """
        client = httpx2.Client()
        with futures.ThreadPoolExecutor(8) as pool:
            print(list(pool.map(lambda _: client.post(WEB + "/echo?jitter=0.01").json()["n"], range(64))))
        """,
    )
    assert sorted(json.loads(recorded.stdout)) == list(range(64))
    assert len(project.events(type="http:response")) == len(web.seen) == 64
    project.same_again(recorded)


def test_recording_keeps_calls_concurrent(project):
    """No call can end until all have begun."""
    recorded, _ = record(
        project,
        """
        threads, tasks = threading.Barrier(16), asyncio.Barrier(16)
        meet = retape.tool(lambda: threads.wait(30))
        @retape.tool
        async def ameet():
            return await asyncio.wait_for(tasks.wait(), 30)
        async def main():
            return await asyncio.gather(*(ameet() for _ in range(16)))
        with futures.ThreadPoolExecutor(16) as pool:
            print(sorted(job.result() for job in [pool.submit(meet) for _ in range(16)]), sorted(asyncio.run(main())))
        """,
    )
    assert recorded.stdout == f"{list(range(16))} {list(range(16))}\n"
    project.same_again(recorded)


def test_a_slow_and_a_fast_tool_in_100_new_processes(project):
    recorded, _ = record(
        project,
        """
        @retape.tool
        async def work(name, seconds):
            await asyncio.sleep(seconds)
            return name
        async def chain(name, seconds):
            print(await work(name, seconds))
            print(await work(name + " again", 0.001))
            return name
        async def main():
            await asyncio.gather(chain("slow", 0.2), chain("fast", 0.001))
            done, rest = await asyncio.wait([asyncio.create_task(chain(n, s)) for n, s in [("a", 0.2), ("b", 0)]])
            print([task.result() for task in done])
            for task in asyncio.as_completed([chain("c", 0.2), chain("d", 0)]):
                print("completed", await task)
        asyncio.run(main())
        """,
    )
    assert recorded.stdout.startswith("fast\nfast again\nslow\nslow again\n")
    project.edit("agent.py", "httpx2, ", "")
    project.write(
        "again.py",
        """
        import os, random, runpy, retape, asyncio, sys
        for _ in range(100):
            if not os.fork():
                padding = [object() for _ in range(random.SystemRandom().randrange(5000))]
                with retape.replay():
                    runpy.run_path("agent.py", run_name="__main__")
                sys.stdout.flush()
                os._exit(0)
            assert os.wait()[1] == 0
        """,
    )
    assert project.run("python", "again.py", timeout=300).stdout == recorded.stdout * 100


def test_recorded_waits_are_not_waited_for(project):
    """Each is an hour long on replay, and the test would time out."""
    recorded, _ = record(
        project,
        """
        import queue, anyio
        LONG = float(os.environ.get("LONG", 0.2))
        async def main():
            await asyncio.sleep(LONG)
            try:
                await asyncio.wait_for(asyncio.Event().wait(), LONG)
            except TimeoutError:
                print("timed out")
            with anyio.move_on_after(LONG):
                await httpx2.AsyncClient().get(WEB + "/hang")
        time.sleep(LONG)
        print(threading.Event().wait(LONG))
        asyncio.run(main())
        """,
    )
    project.same_again(recorded, env={"LONG": "3600"})


HARMLESS = {
    "a new sleep": ("# 1", "await asyncio.sleep(3600)"),
    "a sleep removed": ("await asyncio.sleep(0.01)", "pass"),
    "a new timeout": ("await ask(name)", "await asyncio.wait_for(ask(name), 0.001)"),
    "a new thread": ("# 1", "await asyncio.to_thread(time.sleep, 3600)"),
    "a heartbeat": ("# 2", "beat = asyncio.create_task(heartbeat())"),
    "a renamed function": ("worker", "labourer"),
}


@pytest.mark.parametrize("change", HARMLESS)
def test_changes_that_make_the_same_calls_still_replay(project, change):
    recorded, _ = record(
        project,
        """
        async def ask(name):
            async with httpx2.AsyncClient(verify=False) as client:
                return (await client.post(WEB + "/echo?jitter=0.02", json=name)).json()
        async def heartbeat():
            while True:
                await asyncio.sleep(1)
        async def worker(name):
            # 1
            answer = await ask(name)
            await asyncio.sleep(0.01)
            return answer, await ask(name + "!")
        async def main():
            # 2
            print(await asyncio.gather(*map(worker, "abc")))
        asyncio.run(main())
        """,
    )
    project.edit("agent.py", *HARMLESS[change])
    project.same_again(recorded)


STUCK = {
    "calls made one by one": ("await asyncio.gather(ask(0.3), ask(0))", "await ask(0.3), await ask(0)"),
    "an event never set": ("ready.set()", "pass"),
    "a smaller pool": ("ThreadPoolExecutor(2)", "ThreadPoolExecutor(1)"),
    "a wait after the end": ("# end", "threading.Event().wait()"),
    "polling for ever": ("ready.set()", "while True: await asyncio.sleep(1)"),
}


@pytest.mark.parametrize("change", STUCK)
def test_changes_that_would_leave_the_replay_waiting_end_in_a_report(project, change):
    record(
        project,
        """
        async def ask(delay):
            async with httpx2.AsyncClient(verify=False) as client:
                return await client.get(f"{WEB}/echo?delay={delay}")
        async def main():
            ready = asyncio.Event()
            ready.set()
            await ready.wait()
            await asyncio.gather(ask(0.3), ask(0))
        asyncio.run(main())
        with futures.ThreadPoolExecutor(2) as pool:
            list(pool.map(httpx2.get, [WEB + "/echo?delay=0.5", WEB + "/echo?now"]))
        # end
        """,
    )
    project.edit("agent.py", *STUCK[change])
    [found], report = project.diverges(timeout=60)
    assert found["code"] == ("event_unexpected" if "after the end" in change else "event_missing")
    assert "waits" in report or "waiting" in report
    assert "Traceback" not in report


def test_a_divergence_in_one_of_many_lanes_stops_them_all_quietly(project):
    record(
        project,
        """
        def ask(name):
            return httpx2.post(WEB + "/echo?jitter=0.02", json={"name": name})
        async def main():
            async with asyncio.TaskGroup() as group:
                for name in ("a", "b", "c"):
                    group.create_task(asyncio.to_thread(ask, name))
                    group.create_task(httpx2.AsyncClient().post(WEB + "/echo", json=name))
                threading.Thread(target=ask, args=["d"]).start()
        asyncio.run(main())
        """,
    )
    project.edit("agent.py", '"b"', '"x"')
    [found], report = project.diverges()
    assert (found["code"], found["observed"] in ("x", '"x"')) == ("event_payload_mismatch", True)
    assert report.startswith("Replay diverged")


CHILD = """
import multiprocessing
def child(queue):
    try:
        queue.put(httpx2.get(WEB + "/echo").status_code if CALL else 0)
    except Exception:
        queue.put(200)
CALL = {call}
if __name__ == "__main__":
    print(httpx2.get(WEB + "/echo").json())
    context = multiprocessing.get_context("{method}")
    queue = context.Queue()
    process = context.Process(target=child, args=[queue])
    process.start()
    print(queue.get())
    process.join()
    with futures.ProcessPoolExecutor(2, context) as pool:
        print(list(pool.map(abs, [-1, -2])))
    print(httpx2.get(WEB + "/echo").json())
"""


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_a_child_process_that_only_computes_replays(project, method):
    recorded, _ = record(project, CHILD.format(method=method, call=False))
    assert "started a child Python process" in recorded.stderr
    project.same_again(recorded)


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_child_process_never_goes_live_unnoticed(project, method):
    project.write("agent.py", HEAD + CHILD.format(method=method, call=True))
    with Web() as web:
        recorded = project.record(env=web.environ)
        assert "agent.py:9 in child(): a child Python process reached outside" in recorded.stderr
        project.retape("verify")
        assert len(project.events(type="http:request")) == 2
        [found], _ = project.diverges()
    assert (found["location"], len(web.seen)) == ("agent.py:9", 3)


def test_a_process_pools_callbacks_are_part_of_the_session(project):
    recorded, _ = record(
        project,
        """
        with futures.ProcessPoolExecutor(1) as pool:
            job = pool.submit(time.sleep, 0.5)
            job.add_done_callback(lambda _: httpx2.get(WEB + "/echo"))
        """,
    )
    assert len(project.events(type="http:response")) == 1
    project.same_again(recorded)


def test_a_server_thread_that_polls_does_not_hold_the_program_up(project):
    recorded, _ = record(
        project,
        """
        import http.server
        with http.server.ThreadingHTTPServer(("127.0.0.1", 0), http.server.SimpleHTTPRequestHandler) as server:
            threading.Thread(target=server.serve_forever, args=[0.005]).start()
            print(httpx2.get(f"http://127.0.0.1:{server.server_port}/agent.py").status_code)
            server.shutdown()
        """,
        timeout=40,
    )
    assert project.replay(timeout=40).stdout == recorded.stdout == "200\n"


def test_a_forked_child_that_runs_to_the_end_leaves_the_session_whole(project):
    recorded, _ = record(
        project,
        """
        print(httpx2.get(WEB + "/echo").json(), flush=True)
        if os.fork():
            os.wait()
            print(httpx2.get(WEB + "/echo").json())
        """,
    )
    assert [session["state"] for session in project.sessions()] == ["complete"]
    project.same_again(recorded)
