"""A recorded program behaves as it does bare."""

import asyncio
import random
import signal
import threading
import time
import uuid
import warnings
from concurrent.futures import ThreadPoolExecutor
from concurrent.futures.thread import BrokenThreadPool
from functools import partial
from unittest import mock

import anyio
import pytest
from support.web import Web

import retape
from retape.store.writer import SessionWriter

pytestmark = pytest.mark.filterwarnings("error::retape.RetapeWarning")


@pytest.fixture
def store():
    with retape.open_store(":memory:") as store:
        yield store


@pytest.fixture
def same_three_ways(store):
    def check(program):
        bare = program()
        with retape.record(store=store):
            assert program() == bare
        with retape.replay(store=store):
            assert program() == bare
        return bare

    return check


@retape.tool
def draw(seconds=0):
    time.sleep(seconds and random.random() * seconds)
    return uuid.uuid4()


# Signals


@pytest.fixture
def handler():
    def ring(*_):
        raise TimeoutError

    before = signal.signal(signal.SIGUSR1, ring)
    yield ring
    assert signal.signal(signal.SIGUSR1, before) is ring


@pytest.mark.parametrize(("number", "error"), [(signal.SIGUSR1, TimeoutError), (signal.SIGINT, KeyboardInterrupt)])
def test_a_signal_during_a_commit_reaches_the_program_and_the_recording_goes_on(store, handler, number, error):
    # Defined outside this file, so that it does not count as the user's code.
    names = {"real": SessionWriter.append, "ring": partial(signal.raise_signal, number)}
    append = eval("lambda *args: ring() or real(*args)", names)

    with warnings.catch_warnings(action="ignore"), retape.record(store=store) as block:
        signal.signal(signal.SIGUSR1, handler)
        assert signal.getsignal(signal.SIGUSR1) is handler
        with pytest.raises(error), mock.patch.object(SessionWriter, "append", append):
            draw()
        later = draw()
    assert block.manifest.state == "complete"
    assert str(later) in str(list(store.events(block.id, types=["tool:result"]))[-1].payload)
    assert ["signal handler" in hazard.what for hazard in block.manifest.hazards] == [True] * (error is TimeoutError)


def test_a_signal_during_a_call_is_its_error_on_replay_too(handler, same_three_ways):
    def program():
        signal.signal(signal.SIGUSR1, handler)
        with pytest.raises(TimeoutError):
            retape.tool(lambda: signal.raise_signal(signal.SIGUSR1))()

    same_three_ways(program)


# Async generator tools


@pytest.mark.parametrize("pass_through", [False, True])
def test_timeouts_and_scopes_work_across_the_steps_of_a_tool(same_three_ways, pass_through):
    tool = retape.tool(pass_through=pass_through)

    @tool
    async def timed():
        async with asyncio.timeout(0.05):
            yield 1
            await asyncio.sleep(30)

    @tool
    async def scoped():
        with anyio.move_on_after(0.05):
            yield 1
            await anyio.sleep(30)
        async with anyio.create_task_group() as group:
            group.start_soon(anyio.sleep, 0)
            yield 2
            yield 3

    @tool
    async def slow():
        yield 1
        await asyncio.sleep(30)

    async def read(items):
        return [item async for item in items]

    async def main():
        with pytest.raises(TimeoutError):
            await read(timed())
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(read(slow()), 0.05)
        return await read(scoped())

    assert same_three_ways(lambda: asyncio.run(main())) == [1, 2, 3]


def test_a_tools_timeout_that_expires_between_its_steps_is_not_lost(store):
    @retape.tool
    async def timed():
        async with asyncio.timeout(0.01):
            yield 1
            await asyncio.sleep(30)

    async def main():
        with pytest.raises(TimeoutError):
            async for _ in timed():
                await asyncio.sleep(0.05)

    for block in (retape.record, retape.replay):
        with block(store=store):
            asyncio.run(main())


# Pools


def test_a_job_gets_the_same_worker_on_replay(store):
    def program():
        local = threading.local()

        def job(_):
            if not hasattr(local, "client"):
                local.client = draw()
            return local.client, draw(0.01), threading.current_thread().name.rpartition("_")[2]

        with ThreadPoolExecutor(4) as pool:
            return [list(pool.map(job, range(size))) for size in (2, 3, 9, 1, 4)]

    with retape.record(store=store):
        recorded = program()
    for _ in range(10):
        with retape.replay(store=store):
            assert program() == recorded


def test_a_pool_reuses_cancels_and_breaks_as_it_does_bare(same_three_ways, caplog):
    def program():
        with ThreadPoolExecutor(4) as pool:
            used = {pool.submit(threading.get_ident).result() for _ in range(3)}
        began, go = threading.Event(), threading.Event()
        pool = ThreadPoolExecutor(1)
        futures = [pool.submit(lambda: (began.set(), go.wait())) for _ in range(3)]
        began.wait()
        pool.shutdown(wait=False, cancel_futures=True)
        go.set()
        pool.shutdown()
        with ThreadPoolExecutor(2, initializer=lambda: 1 / 0) as broken, pytest.raises(BrokenThreadPool):
            broken.submit(int).result()
        return len(used) < 4, [future.cancelled() for future in futures]

    assert same_three_ways(program) == (True, [False, True, True])


def test_mocks_as_jobs_and_huge_seeds(same_three_ways):
    same_three_ways(
        lambda: (asyncio.run(asyncio.to_thread(mock.Mock(return_value=1))), random.Random(1 << 20000).random())
    )


# Whole programs

GREENLETS = """
    PATCH
    import contextlib, os, queue, subprocess, sys, threading, time, urllib.request, retape
    from concurrent.futures import ThreadPoolExecutor

    def get(number):
        time.sleep(0.001)
        return urllib.request.urlopen(f"{os.environ['TARGET']}/echo?{number}").status

    with getattr(retape, sys.argv[1])() if sys.argv[1:] else contextlib.nullcontext():
        answers, lock = queue.Queue(), threading.Lock()
        def work():
            with lock:
                answers.put(get("thread"))
        threads = [threading.Thread(target=work) for _ in range(2)]
        for thread in threads:
            thread.start()
        print(answers.get(), answers.get(), [thread.join() for thread in threads])
        with ThreadPoolExecutor(2) as pool:
            print(list(pool.map(get, "abc")))
        print(list(Pool().imap(get, range(3))), flush=True)
        retape.tool(lambda: subprocess.run(["echo", "in a tool"]).returncode)()
        print(subprocess.run(["cat"], input=b"piped", capture_output=True).stdout, subprocess.call(["touch", "ran"]))
"""


@pytest.mark.parametrize(
    ("library", "patch"),
    [
        ("gevent", "from gevent import monkey; monkey.patch_all(); from gevent.pool import Pool"),
        ("eventlet", "import eventlet; eventlet.monkey_patch(); Pool = eventlet.GreenPool"),
    ],
    ids=["gevent", "eventlet"],
)
def test_greenlets_are_named_and_run_unharmed(project, library, patch):
    project.write("agent.py", GREENLETS.replace("PATCH", patch))
    with Web() as web:
        project.env |= {"TARGET": web.url, "EVENTLET_NO_GREENDNS": "yes"}
        bare = project.run("python", "agent.py")
        for recorded in (project.run("python", "agent.py", "record"), project.record()):
            assert recorded.stdout == bare.stdout
            assert f"{library}'s monkey patch" in recorded.stderr
            assert recorded.stderr.count("Traceback") == bare.stderr.count("Traceback")
        web.seen.clear()
        (project.folder / "ran").unlink()
        # The calls are answered, and the replay stops at the first child that is started outside a tool.
        replayed = project.replay(code=1)
        assert replayed.stdout.split("\n")[:3] == bare.stdout.split("\n")[:3]
        assert not web.seen and not (project.folder / "ran").exists()


class VirtualTimeLoop(asyncio.SelectorEventLoop):
    """Jumps to its next timer instead of waiting for it."""

    now = 0

    def time(self):
        return self.now

    def _run_once(self):
        if self._scheduled and not self._ready:
            self.now = self._scheduled[0].when()
        super()._run_once()


def test_a_loop_with_its_own_clock_keeps_its_timers_and_is_named(same_three_ways):
    async def main():
        async with asyncio.timeout(7200):
            await asyncio.sleep(3600)
        return asyncio.get_running_loop().time()

    def program():
        with asyncio.Runner(loop_factory=VirtualTimeLoop) as runner:
            return runner.run(main())

    with pytest.warns(retape.RetapeWarning, match="a clock of its own"):
        assert same_three_ways(program) == 3600


UNWINDING = """
    import _thread, asyncio, atexit, sys, threading, time, traceback, retape
    from concurrent.futures import ThreadPoolExecutor

    sys.excepthook = traceback.print_exception
    threading.excepthook = lambda args: traceback.print_exception(args.exc_value)
    ask = retape.tool(lambda text: text)

    def fail_in_cleanup():
        try:
            threading.Event().wait(0.2)
            ask("late")
        except BaseException as error:
            raise RuntimeError("wrapped") from error

    class Closing:
        def __del__(self):
            ask("finalizer")

    async def in_task():
        try:
            await asyncio.sleep(0.2)
        finally:
            ask("task")

    async def main():
        task = asyncio.create_task(in_task())
        closing = Closing()
        await asyncio.sleep(0.01)
        try:
            ask("first")
        finally:
            del closing
        await task

    atexit.register(ask, "exit")
    threading.Thread(target=fail_in_cleanup).start()
    _thread.start_new_thread(fail_in_cleanup, ())
    ThreadPoolExecutor().submit(fail_in_cleanup).add_done_callback(lambda future: future.result())
    asyncio.run(main())
    time.sleep(0.3)
"""


def test_unwinding_shows_no_traceback(project):
    project.write("agent.py", UNWINDING)
    project.record()
    project.edit("agent.py", '"first"', '"edited"')
    _, said = project.diverges()
    assert said.startswith("Replay diverged"), said


def test_recording_goes_on_wherever_a_handlers_exception_lands(project):
    program = """
    import retape, signal
    def ring(*_):
        raise TimeoutError
    signal.signal(signal.SIGALRM, ring)
    step = retape.tool(lambda number: number, name="step")
    for number in range(400):
        try:
            signal.setitimer(signal.ITIMER_REAL, 0.001 + number * 1e-6)
            while True:
                step(0)
        except TimeoutError:
            step(1)
    """
    project.write("agent.py", program)
    project.record()
    assert sum(event["payload"]["arguments"]["number"] for event in project.events(type="tool:call")) == 400
