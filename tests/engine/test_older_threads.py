"""Threads that were running before a block or a test began, and threads that `_thread` starts."""

import _thread
import asyncio
import queue
import threading
import time
import urllib.request
import uuid
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial

import pytest
from anyio.from_thread import start_blocking_portal
from support.web import Web

import retape
from retape.engine import opening

pytestmark = pytest.mark.filterwarnings("error::retape.RetapeWarning")


@pytest.fixture
def store():
    with retape.open_store(":memory:") as store:
        yield store


def get(url):
    with urllib.request.urlopen(url) as reply:
        return reply.read()


def settle(future, work):
    try:
        future.set_result(work())
    except BaseException as error:
        future.set_exception(error)


@contextmanager
def queue_worker(kind=queue.Queue, delay=0):
    jobs = kind()

    def serve():
        while job := jobs.get():
            time.sleep(delay)
            settle(*job)

    def run(work):
        jobs.put((future := Future(), work))
        return future.result(timeout=60)

    threading.Thread(target=serve).start()
    try:
        yield run
    finally:
        jobs.put(None)


@contextmanager
def pool():
    with ThreadPoolExecutor(1) as executor:
        executor.submit(int).result()
        yield lambda work: executor.submit(work).result()


@contextmanager
def background_loop():
    loop = asyncio.new_event_loop()
    thread = threading.Thread(target=loop.run_forever)
    thread.start()
    try:
        yield lambda work: asyncio.run_coroutine_threadsafe(asyncio.to_thread(work), loop).result()
    finally:
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()


@contextmanager
def portal():
    with start_blocking_portal() as opened:
        yield opened.call


@contextmanager
def low_level_thread():
    def run(work):
        _thread.start_new_thread(settle, (future := Future(), work))
        return future.result()

    yield run


slow_worker = partial(queue_worker, delay=0.3)
simple_queue_worker = partial(queue_worker, queue.SimpleQueue)


@pytest.mark.parametrize(
    "worker", [queue_worker, slow_worker, simple_queue_worker, pool, background_loop, portal, low_level_thread]
)
def test_their_calls_are_replayed_and_compared(store, worker):
    with Web() as web, worker() as run:
        with retape.record(store=store):
            recorded = run(partial(get, web.url)), run(partial(get, web.url))
        with retape.replay(store=store):
            assert (run(partial(get, web.url)), run(partial(get, web.url))) == recorded
        with pytest.raises(retape.ReplayDiverged, match="changed"), retape.replay(store=store):
            run(partial(get, f"{web.url}/changed"))
        assert len(web.seen) == 2
        # The divergence has not broken the worker.
        assert run(partial(get, web.url)) not in recorded


def test_a_low_level_threads_readings_are_replayed(store):
    with low_level_thread() as run:
        with retape.record(store=store):
            recorded = run(uuid.uuid4), _thread._count()
        with retape.replay(store=store):
            assert (run(uuid.uuid4), _thread._count()) == recorded


def test_what_a_worker_does_for_a_tool_is_part_of_the_tool(store):
    with Web() as web, queue_worker() as run:
        fetch = retape.tool(lambda: run(partial(get, web.url)))
        with retape.record(store=store):
            recorded = fetch()
        with retape.replay(store=store):
            assert fetch() == recorded
        assert not list(store.events(store.load(None).manifest.id, types=["http:request"]))


def test_a_block_in_a_servers_thread_or_task_leaves_other_threads_alone(store):
    def in_block():
        with retape.record(store=store) as block:
            run(partial(get, web.url))
        return block.manifest.counts.get("system", 0) and list(store.events(block.id, types=["http:request"]))

    async def handle():
        return in_block()

    async def serve():
        return await asyncio.create_task(handle())

    with Web() as web, queue_worker() as run, queue_worker() as on_another_thread:
        assert in_block()
        assert not on_another_thread(in_block)
        assert not asyncio.run(serve())


def test_the_replay_of_such_a_block_names_their_live_calls(store):
    def in_block(block):
        with block(store=store):
            run(partial(get, web.url))

    with Web() as web, queue_worker() as run, queue_worker() as on_another_thread:
        on_another_thread(partial(in_block, retape.record))
        with pytest.raises(retape.ReplayDiverged, match=r"outside the block made a live call, at .*older_threads\.py"):
            on_another_thread(partial(in_block, partial(retape.replay, exact=True)))


def test_under_a_format_1_session_their_calls_stay_live_with_a_notice(store, monkeypatch):
    real = opening.new_manifest
    monkeypatch.setattr(opening, "new_manifest", lambda *args, **kw: real(*args, **kw).with_(format_version=1))
    with Web() as web, queue_worker() as run:
        with retape.record(store=store):
            run(partial(get, web.url))
        with pytest.warns(retape.RetapeWarning, match="running before the block"), retape.replay(store=store):
            run(partial(get, web.url))
        assert len(web.seen) == 2


WIDE = """
    import contextlib, http.server, os, threading, urllib.request, uuid
    import pytest
    from starlette.applications import Starlette
    from starlette.responses import Response
    from starlette.routing import Route
    from starlette.testclient import TestClient

    pytestmark = pytest.mark.retape

    def get(path):
        return urllib.request.urlopen(os.environ["TARGET"] + path).read()

    async def on_loop(request):
        return Response(get(f"/echo?loop={uuid.uuid4()}"))

    def on_worker(request):
        return Response(get(f"/echo?worker={uuid.uuid4()}"))

    @contextlib.asynccontextmanager
    async def lifespan(app):
        get("/startup")
        yield
        get("/shutdown")

    @pytest.fixture(scope="module")
    def client():
        with TestClient(Starlette(routes=[Route("/a", on_loop), Route("/b", on_worker)], lifespan=lifespan)) as client:
            yield client

    class Relay(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            get("/relayed")
            self.send_response(200)
            self.end_headers()

    @pytest.fixture(scope="module")
    def server():
        with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Relay) as server:
            threading.Thread(target=server.serve_forever, args=[0.01]).start()
            yield f"http://127.0.0.1:{server.server_port}"
            server.shutdown()

    def test_server(server):
        assert urllib.request.urlopen(server).status == 200

    @pytest.mark.parametrize("path", ["a", "b"])
    def test_client(client, path):
        assert client.get(path).status_code == 200
"""


def test_a_wide_fixtures_test_client_replays_and_its_own_work_stays_out(project):
    project.write("test_wide.py", WIDE)
    with Web() as web:
        env = {"TARGET": web.url, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
        run = partial(project.run, "python", "-m", "pytest", "-p", "retape.pytest_plugin", "-q", env=env)
        run("--retape=record")
        bundles = "".join(path.read_text() for path in project.folder.glob("recordings/*/*"))
        assert not any(word in bundles for word in ("/startup", "/shutdown", "/relayed"))
        web.seen.clear()
        assert "3 passed" in run().stdout
        project.edit("test_wide.py", "?loop=", "?edited=")
        assert "1 failed, 2 passed" in run(code=1).stdout
        assert [path for _, path, *_ in web.seen] == ["/startup", "/shutdown"] * 2
