"""Each example is recorded against the mock provider, then replayed with the provider stopped and no key."""

import asyncio
import json
import re
import runpy
import shutil
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import httpx2
import pytest
from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Route
from support.project import ROOT

from retape.server.loopback import LoopbackServer
from retape.server.mock import MockProvider

with_mock = runpy.run_path(str(ROOT / "examples" / "with_mock.py"))
model, variables = with_mock["model"], with_mock["variables"]

HOLD = r"(?:Lisbon|Porto): hold [0-9a-f-]{36} at \d{4}-[\d-]+T[\d:]+"
UUID = r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"


@pytest.fixture
def project(project):
    shutil.copytree(ROOT / "examples", project.folder, dirs_exist_ok=True, ignore=shutil.ignore_patterns(".*", "__*"))
    return project


def assert_shows_both_calls(project):
    shown = project.retape("show").stdout
    for city in ("Lisbon", "Porto"):
        assert f'→ hold_room(city="{city}")' in shown
        assert re.search(rf"hold_room(\(.*\))? ← .*{city}: hold {UUID}", shown), shown


@pytest.mark.parametrize(
    ("script", "own_id", "streamed"),
    [
        ("openai_agent.py", r"\[chatcmpl-\w+\]", [True, True]),
        ("anthropic_agent.py", r"\[msg_\w+\]", [True, True]),
        ("agents_sdk_agent.py", r"trace_[0-9a-f]{32}", [False, False, True, True]),
        ("pydantic_ai_agent.py", rf"response {UUID} \d{{4}}-", [False, False, True, True]),
        ("langgraph_agent.py", rf"(?s)human {UUID}.*ai lc_run--{UUID}.*checkpoint {UUID}", [False, False, True, True]),
        ("gemini_agent.py", r"^\w+ Both rooms", [False, False, True, True]),
        ("litellm_agent.py", rf"chatcmpl-{UUID} \d+ Both rooms", [False, True]),
        ("bedrock_agent.py", r"tooluse_\w+", [False, True]),
    ],
    ids=lambda value: value if str(value).endswith(".py") else "",
)
def test_an_agent_replays(project, script, own_id, streamed):
    with MockProvider(model) as provider:
        recorded = project.record(script=script, env=variables(provider))
    assert [seen.request.stream for seen in provider.requests] == streamed
    assert re.search(own_id, recorded.stdout), recorded.stdout
    assert len(re.findall(HOLD, recorded.stdout)) >= 2
    assert "cannot answer" not in recorded.stderr

    project.same_again(recorded)
    assert_shows_both_calls(project)


def test_the_mock_wrapper_runs_a_command(project):
    recorded = project.run("python", "with_mock.py", "retape", "record", "--", "python", "bedrock_agent.py")
    assert "Both rooms are held" in recorded.stdout


# MCP


@contextmanager
def serving(project, app, *flags, env=None):
    """Run an app under uvicorn, on a port that is already listening."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        command = ("uvicorn", app, "--fd", listener.fileno(), "--log-level", "warning", *flags)
        server = project.start(*command, env=env, pass_fds=[listener.fileno()], stdout=None, stderr=None)
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
    with server:
        try:
            yield url
        finally:
            server.kill()


def assert_has_mcp_calls(project, recorded):
    assert_shows_both_calls(project)
    events = project.events()
    calls = {e["correlation_id"]: e["payload"] for e in events if e["type"] == "tool:call"}
    results = {e["correlation_id"]: e["payload"] for e in events if e["type"] == "tool:result"}
    assert sorted(call["arguments"]["city"] for call in calls.values()) == ["Lisbon", "Porto"]
    for key, call in calls.items():
        assert call["name"] == results[key]["name"] == "hold_room"
        [printed] = re.findall(rf"{call['arguments']['city']}: .*", recorded.stdout)
        assert printed in json.dumps(results[key]["value"])


def test_mcp_over_stdio(project):
    project.edit("mcp_server.py", "import sys\n", "import sys\nopen('started', 'w')\n")
    recorded = project.record(script="mcp_client.py")
    (project.folder / "started").unlink()
    project.same_again(recorded)
    assert not (project.folder / "started").exists()
    assert_has_mcp_calls(project, recorded)


def test_mcp_over_streamable_http(project):
    project.write("app.py", "from mcp_server import server\napp = server.streamable_http_app()")
    project.copy("examples/mcp_client.py", "legacy.py")
    project.edit("legacy.py", "Client(server)", "Client(server, mode='legacy')")
    with serving(project, "app:app") as url:
        modern = project.record("--name", "modern", script="mcp_client.py", args=[f"{url}/mcp"])
        assert_has_mcp_calls(project, modern)
        legacy = project.record("--name", "legacy", script="legacy.py", args=[f"{url}/mcp"])
        assert_has_mcp_calls(project, legacy)
    # A connection that begins with a handshake also keeps a GET open, for the server's own messages.
    assert "GET" in [event["payload"]["method"] for event in project.events(type="http:request")]
    project.same_again(modern, "modern")
    project.same_again(legacy, "legacy")


def test_mcp_answers_on_a_get_stream_that_never_ends(project):
    project.write("app.py", "from mcp_server import server\napp = server.sse_app()")
    project.edit("mcp_client.py", "from mcp import", "from mcp.client.sse import sse_client\nfrom mcp import")
    project.edit("mcp_client.py", "Client(server)", "Client(sse_client(server), mode='legacy')")
    with serving(project, "app:app") as url:
        recorded = project.record(script="mcp_client.py", args=[f"{url}/sse"])
    project.same_again(recorded)
    assert_has_mcp_calls(project, recorded)


# Servers


IN_BLOCKS = """
import asyncio, sys, fastapi, retape
from web_service import on_loop, on_thread
app = fastapi.FastAPI()

@app.get("/async")
async def async_handler(task):
    async with retape.record(agent="on_loop", notes=task) as session:
        return {"session": session.id, "answer": await on_loop(task)}

@app.get("/threadpool")
def threadpool_handler(task):
    with retape.record(agent="on_thread", notes=task) as session:
        return {"session": session.id, "answer": on_thread(task)}

async def replay(name):
    async with retape.replay(name) as session:
        task = session.manifest.notes
        return await on_loop(task) if session.manifest.agent == "on_loop" else on_thread(task)

for name in sys.argv[1:] if __name__ == "__main__" else ():
    print(asyncio.run(replay(name)))
"""


@pytest.mark.parametrize("loop", ["asyncio", "uvloop"])
def test_a_service_keeps_one_session_for_each_request(project, loop):
    paths = ["async", "threadpool"] * 6
    everyone = asyncio.Barrier(len(paths))

    async def gather(request):
        await everyone.wait()
        return JSONResponse({})

    # Each request waits inside its block until all the others are inside theirs.
    with LoopbackServer(Starlette(routes=[Route("/", gather)])) as barrier, MockProvider(model) as provider:
        project.write("in_blocks.py", IN_BLOCKS)
        project.edit("web_service.py", "import json\n", f"import httpx2, json\nBARRIER = {barrier.url!r}\n")
        wait = "    await httpx2.AsyncClient().get(BARRIER, timeout=120)\n"
        project.edit("web_service.py", "def on_loop(task: str):\n", f"def on_loop(task: str):\n{wait}")
        wait = "    httpx2.get(BARRIER, timeout=120)\n"
        project.edit("web_service.py", "def on_thread(task: str):\n", f"def on_thread(task: str):\n{wait}")
        with serving(project, "in_blocks:app", "--loop", loop, env=provider.environ) as url:

            def ask(number):
                return httpx2.get(f"{url}/{paths[number]}", params={"task": f"Task {number}"}, timeout=120).json()

            with ThreadPoolExecutor(len(paths)) as pool:
                answers = list(pool.map(ask, range(len(paths))))

    sessions = project.sessions()
    assert sorted(session["id"] for session in sessions) == sorted(answer["session"] for answer in answers)
    assert {(session["state"], len(session["hazards"])) for session in sessions} == {("complete", 0)}
    replayed = project.run("python", "in_blocks.py", *(answer["session"] for answer in answers), env=provider.environ)
    assert replayed.stdout.splitlines() == [answer["answer"] for answer in answers]
    assert replayed.stderr == ""


# Exporters


@pytest.mark.parametrize("script", ["agents_sdk_agent.py", "langgraph_agent.py"])
def test_an_exporter_neither_breaks_a_replay_nor_escapes_it(project, script):
    received = []

    async def collect(request):
        await request.body()
        received.append(request.method)
        return JSONResponse({})

    app = Starlette(routes=[Route("/{path:path}", collect, methods=["GET", "POST", "PATCH"])])
    with LoopbackServer(app) as collector:
        if script == "agents_sdk_agent.py":
            tracing = {"OPENAI_AGENTS_DISABLE_TRACING": "0"}
            exporter = f"BatchTraceProcessor(BackendSpanExporter(endpoint={collector.url!r}), schedule_delay=0.05)"
            setup = "from agents import set_trace_processors\n"
            setup += "from agents.tracing.processors import BackendSpanExporter, BatchTraceProcessor\n"
            project.edit(script, "agent = Agent(", f"{setup}set_trace_processors([{exporter}])\nagent = Agent(")
        else:
            tracing = {"LANGSMITH_TRACING": "true", "LANGSMITH_ENDPOINT": collector.url}
        with MockProvider(model) as provider:
            keys = provider.environ | {"LANGSMITH_API_KEY": "mock-langsmith-key-0000"}
            recorded = project.record(script=script, env=keys | tracing)
        assert "POST" in received

        received.clear()
        project.same_again(recorded, env=tracing)
        # An exporter that has been switched off since is no divergence either.
        project.same_again(recorded)
        assert received == []
