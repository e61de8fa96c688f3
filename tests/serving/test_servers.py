"""Entries under real servers, and with a store that fails."""

import json
import signal
import socket
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import httpx2
import pytest
from support.web import Web

import retape
from retape.mock import MockProvider, Reply, ToolCall

APP = """
import asyncio, os, sys, threading, urllib.parse, urllib.request
import retape

WEB, shared = os.environ["WEB"], threading.Lock()

def answer(word):
    retape.tag(process=os.getpid())
    with shared:
        reply = urllib.request.urlopen(f"{WEB}/echo?word={word}").read().decode()
    if word == "broken":
        raise ValueError(reply)
    if word == "odd":
        retape.keep()
    return reply

def wsgi(environ, start):
    start("200 OK", [])
    return [answer(environ["QUERY_STRING"]).encode()]

async def asgi(scope, receive, send):
    body = await asyncio.to_thread(answer, scope["query_string"].decode())
    await send({"type": "http.response.start", "status": 200})
    await send({"type": "http.response.body", "body": body.encode()})

if __name__ == "__main__":
    for line in sys.stdin:
        try:
            print(answer(line.strip()), flush=True)
        except ValueError:
            print("failed", flush=True)
"""
UVICORN = ("uvicorn", "--fd", "{}", "--log-level", "warning")
SERVERS = {
    "uvicorn": ((*UVICORN, "--lifespan", "off", "app:asgi"), signal.SIGTERM),
    "uvicorn workers": ((*UVICORN, "--lifespan", "off", "--workers", "2", "app:asgi"), signal.SIGINT),
    "gunicorn threads": (("gunicorn", "--bind", "fd://{}", "--threads", "4", "app:wsgi"), signal.SIGINT),
    "gunicorn preload": (("gunicorn", "--bind", "fd://{}", "--workers", "2", "--preload", "app:wsgi"), signal.SIGTERM),
}


@pytest.fixture
def web(project):
    project.write("app.py", APP)
    with Web() as server:
        project.env |= server.environ
        yield server


@contextmanager
def serving(project, command, stop=signal.SIGTERM, env=None):
    """Gives a function that asks the server. Afterwards `project.said` is what it wrote to stderr."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        words = [word.format(listener.fileno()) for word in command]
        server = project.start(*words, env=env, pass_fds=[listener.fileno()])
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
    with server, httpx2.Client(base_url=url, timeout=120, headers={"connection": "close"}) as client:
        try:
            yield lambda path, method="GET", **more: client.request(method, path, **more).raise_for_status().text
            server.send_signal(stop)
            project.said = server.communicate(timeout=60)[1]
        finally:
            server.kill()


def stored(project, location=None):
    """The sessions by their entry's first argument."""
    with retape.open_store(location or project.store) as store:
        sessions = [store.load(manifest.id) for manifest in store.sessions()]
    calls = (next(event for event in events if event.type == "entry:call") for _, events in sessions)
    found = {next(iter(call.payload["arguments"].values())): one for call, one in zip(calls, sessions, strict=True)}
    assert len(found) == len(sessions)
    return found


def wait_until(condition):
    deadline = time.monotonic() + 90
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.mark.parametrize("server", SERVERS)
def test_a_server_stores_every_request_by_the_time_it_stops(project, web, server):
    command, stop = SERVERS[server]
    words = [f"word{letter}" for letter in "abcdefgh"]
    record = ("retape", "record", "--entry", "app:answer", "--tag", "release=1.4", "--")
    with serving(project, (*record, *command), stop) as ask, ThreadPoolExecutor(8) as pool:
        answers = dict(zip(words, pool.map(ask, (f"/?{word}" for word in words)), strict=True))
    assert "Recorded 8 sessions." in project.said
    sessions = stored(project)
    for word, (manifest, events) in sessions.items():
        assert (manifest.state, manifest.hazards, manifest.tags["release"]) == ("complete", (), "1.4")
        assert events[-1].payload == {"value": answers[word]}
        assert [other for other in words if other in repr(events)] == [word]
    # The longest has waited for the shared lock, if any has.
    longest = max(sessions.values(), key=lambda session: len(session.events))
    project.replay(longest.manifest.id, "--exact")


def test_the_decorator_stores_the_last_request_when_uvicorn_is_stopped(project, web):
    project.edit("app.py", "def answer", "@retape.entry\ndef answer")
    with serving(project, SERVERS["uvicorn"][0], env={"RETAPE_RECORD": "1"}) as ask:
        ask("/?last")
    assert list(stored(project)) == ["last"]


def test_a_handler_that_takes_a_request_replays_from_the_settings_alone(project):
    project.write("pyproject.toml", '[tool.retape]\nentries = ["web:handler"]')
    project.write(
        "web.py",
        """
        from starlette.applications import Starlette
        from starlette.responses import JSONResponse
        from starlette.routing import Route

        async def handler(request):
            given = [await request.json(), request.query_params["q"], request.path_params, request.headers["x-team"]]
            return JSONResponse([*given, request.app is app])

        app = Starlette(routes=[Route("/{id:int}", handler, methods=["POST"])])
        """,
    )
    headers = {"x-team": "blue", "authorization": "Bearer 0123456789abcdefXYZ"}
    with serving(project, ("retape", "record", "--", *UVICORN, "web:app")) as ask:
        answer = ask("/7?q=tea", method="POST", json={"pot": 1}, headers=headers)
    assert json.loads(answer) == [{"pot": 1}, "tea", {"id": 7}, "blue", True]
    assert "abcdefXYZ" not in repr(project.events())
    project.replay("--exact")
    project.edit("web.py", 'query_params["q"]', 'query_params["other"]')
    assert "KeyError: 'other'" in project.diverges()[1]


def test_a_celery_worker_stores_each_task(project, web):
    project.write(
        "tasks.py",
        """
        import app, celery
        folders = dict.fromkeys(("data_folder_in", "data_folder_out", "control_folder"), "queue")
        queue = celery.Celery(broker="filesystem://", broker_transport_options=folders | {"polling_interval": 0.05})

        @queue.task(bind=True)
        def ask(self, word):
            return self.name, app.answer(word)
        """,
    )
    (project.folder / "queue").mkdir()
    project.run("python", "-c", "import tasks; tasks.ask.delay('one'); tasks.ask.delay('broken')")
    worker = ("celery", "-A", "tasks", "worker", "-c", "1", "--max-tasks-per-child", "1", "--without-mingle")
    with serving(project, ("retape", "record", "--entry", "tasks:ask", "--", *worker)):
        wait_until(lambda: len(web.seen) == 2)
    assert {word: one.manifest.failed for word, one in stored(project).items()} == {"one": False, "broken": True}
    assert "2 passed" in project.replay("--all", "--exact").stderr


def test_failed_and_marked_calls_are_kept_besides_the_sample(project, web):
    def kept(*flags, lines="plain\nbroken\nodd\n"):
        project.record(
            "--entry", "app:answer", "--store", store := f"{len(web.seen)}.db", *flags, script="app.py", input=lines
        )
        return sorted(stored(project, project.folder / store))

    assert kept("--sample", "0", "--keep", "failed") == ["broken", "odd"]
    assert kept("--sample", "0") == ["odd"]
    project.edit("app.py", "retape.keep()", "pass")
    # The chance of a count outside these bounds is under one in a billion.
    assert 12 <= len(kept("--sample", "0.25", lines="".join(f"{n}\n" for n in range(200)))) <= 92
    assert "never defined the entry app:answr" in project.record("--entry", "app:answr", script="app.py").stderr


def test_a_locked_store_stalls_nothing_and_a_full_buffer_drops_whole_sessions(project, web):
    project.write("pyproject.toml", '[tool.retape]\nbuffer = "50KB"')
    retape.open_store(project.store).close()
    command = ("retape", "record", "--entry", "app:answer", "--", "python", "app.py")
    with closing(sqlite3.connect(project.store)) as other, project.start(*command) as program:
        other.execute("BEGIN IMMEDIATE")
        program.stdin.write("".join(f"{n}\n" for n in range(40)))
        program.stdin.flush()
        assert all(json.loads(program.stdout.readline()) for _ in range(40))
        other.rollback()
        said = program.communicate()[1]
    sessions = stored(project)
    assert 0 < len(sessions) < 40 and all(events[-1].type == "entry:result" for _, events in sessions.values())
    assert said.count("buffer is full") == 1
    assert f"Recorded {len(sessions)} sessions, and dropped {40 - len(sessions)}." in said


def test_a_store_that_cannot_be_opened_fails_no_call(project, web):
    ran = project.record("--entry", "app:answer", "--store", "app.py/x.db", script="app.py", input="a\nb\n")
    assert ran.stdout.count("size") == 2 and ran.stderr.count("cannot use the store") == 1
    assert "dropped 2" in ran.stderr


def test_calls_that_are_cancelled_or_cut_off_replay_as_far_as_they_got(project, web):
    project.write(
        "slow.py",
        """
        import asyncio, os, signal, httpx2, retape
        WEB = os.environ["WEB"]

        @retape.entry
        async def wait(name):
            async with httpx2.AsyncClient() as client:
                await client.get(f"{WEB}/echo")
                print(name, flush=True)
                await client.get(f"{WEB}/hang")

        async def main():
            tasks = [asyncio.create_task(wait(name)) for name in ("cancelled", "cut off")]
            await asyncio.to_thread(input)
            tasks[0].cancel()
            await asyncio.wait(tasks[:1])
            os.kill(os.getpid(), signal.SIGTERM)
            await tasks[1]

        if __name__ == "__main__":
            asyncio.run(main())
        """,
    )
    with project.start("python", "slow.py", env={"RETAPE_RECORD": "1"}) as program:
        wait_until(lambda: len(web.seen) == 4)
        program.communicate("\n")
    assert program.returncode == -signal.SIGTERM
    assert {(one.manifest.state, one.manifest.failed) for one in stored(project).values()} == {("interrupted", True)}
    assert "2 passed" in project.replay("--all", "--jobs", "2").stderr


def test_the_example_answers_every_request_while_postgresql_is_down(project, postgres, postgres_url):
    def model(request):
        results = [result.content for message in request.messages for result in message.tool_results]
        calls = [ToolCall(name="hold_room", arguments={"city": city}) for city in ("Lisbon", "Porto")]
        return Reply(" ".join([request.messages[0].text, *results])) if results else Reply(tool_calls=calls)

    for name in ("web_service.py", "hotels.py"):
        project.copy(f"examples/{name}", name)
    project.env["RETAPE_STORE"] = postgres_url
    entries = ("--entry", "web_service:on_loop", "--entry", "web_service:on_thread")
    command = ("retape", "record", *entries, "--", *UVICORN, "web_service:app")
    with MockProvider(model) as provider, serving(project, command, env=provider.environ) as ask:

        def load(phase):
            tasks = {f"{phase}{n}": path for n, path in enumerate(["async", "threadpool"] * 4)}
            with ThreadPoolExecutor(8) as pool:
                answers = pool.map(lambda task: ask(f"/{tasks[task]}?task={task}"), tasks)
                assert [json.loads(answer).split()[0] for answer in answers] == list(tasks)

        load("before")
        wait_until(lambda: len(stored(project, postgres_url)) == 8)
        postgres.stop(crash=True)
        try:
            load("during")
        finally:
            postgres.start()
        load("after")
        wait_until(lambda: len(stored(project, postgres_url)) == 24)
    sessions = stored(project, postgres_url)
    assert {(one.manifest.state, one.manifest.hazards) for one in sessions.values()} == {("complete", ())}
    for task in ("during2", "during3"):
        project.replay(sessions[task].manifest.id, "--exact")
