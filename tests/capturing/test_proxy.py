"""`retape record --proxy`, its replay, and `retape serve`, driven by Node's openai package and by plain HTTP."""

import asyncio
import gzip
import http.client
import json
import shlex
import shutil
import signal
import socket
import sys
import threading
from contextlib import closing, contextmanager
from uuid import uuid4

import httpx2
import openai
import pytest
import yaml
from starlette.applications import Starlette
from starlette.responses import PlainTextResponse, RedirectResponse, Response, StreamingResponse
from starlette.routing import Route
from support.project import ROOT

from retape.engine.replay.proxied import ProxiedComparer
from retape.model.errors import InvalidInput
from retape.server import proxy_routes
from retape.server.loopback import LoopbackServer
from retape.server.mock import MockProvider, Reply, ToolCall

ONE, OTHER = "3f0c2a9e-1b7d-4c58-9a10-6e2f8d4b7c31", "b81d5e47-90ac-4f23-8d6e-0c7a3f19e254"

NODE = ROOT / "tests" / "node"
HELLO = [{"role": "user", "content": "Hello"}]

# A program in another language, as far as retape can tell: it is never entered.
ASK = """
    import json, os, sys, urllib.request
    for text in sys.argv[1:]:
        body = json.dumps({"model": "m", "messages": [{"role": "user", "content": text}]}).encode()
        headers = {"authorization": "Bearer " + os.environ["OPENAI_API_KEY"]}
        request = urllib.request.Request(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body, headers)
        print(json.load(urllib.request.urlopen(request))["choices"][0]["message"]["content"])
"""


def trip(request):
    pace = request.messages[-1].text
    if pace in ("slow", "fast"):
        return Reply(f"A {pace} trip, number {uuid4()}.", delay=0.2 * (pace == "slow"), chunk_delay=0.002)
    return Reply(tool_calls=[ToolCall(name="weather", arguments={"city": "Lisbon"})])


@pytest.fixture
def node(project):
    if not shutil.which("node") or not (NODE / "node_modules" / "openai").exists():
        pytest.skip("needs node, and: npm install --prefix tests/node")
    (project.folder / "node_modules").symlink_to(NODE / "node_modules")
    project.copy("tests/node/package.json", "package.json")
    project.copy("tests/node/agent.js", "agent.js")

    def record(script):
        with MockProvider(script) as provider:
            return project.retape("record", "--proxy", "--", "node", "agent.js", env=provider.environ), provider

    return record


def record_asking(project, *texts, flags=("--proxy",)):
    project.write("agent.py", ASK)
    with MockProvider([Reply(f"answer {number}") for number in range(len(texts))]) as provider:
        return project.record(*flags, args=texts, env=provider.environ)


class Served:
    def __init__(self, process):
        self.process = process
        # Nothing else goes to stdout, and the variables come in one write.
        lines = process.stdout.buffer.read1().decode().splitlines()
        assert lines, process.stderr.read()
        self.env = dict(shlex.split(line)[1].split("=", 1) for line in lines)
        self.url = self.env["OPENAI_BASE_URL"].partition("/openai")[0]

    def stop(self, code=0):
        self.process.send_signal(signal.SIGINT)
        stderr = self.process.communicate(timeout=60)[1]
        assert self.process.returncode == code, stderr
        assert "Traceback" not in stderr
        return stderr


@contextmanager
def serve(project, *flags, env=None):
    with project.start("retape", "serve", *flags, env=env) as process:
        try:
            yield Served(process)
        finally:
            process.kill()


def ask(client):
    return client.chat.completions.create(model="m", messages=HELLO).choices[0].message.content


def test_a_node_agent_replays_with_no_provider_and_no_key(project, node):
    recorded, provider = node(trip)
    key = provider.environ["OPENAI_API_KEY"]
    assert {seen.headers["authorization"] for seen in provider.requests} == {f"Bearer {key}"}
    project.same_again(recorded)

    assert {event["payload"]["url"] for event in project.events(type="llm:request")} == {
        f"{provider.url}/v1/chat/completions"
    }
    assert '→ weather(city="Lisbon")' in project.retape("show").stdout
    assert key not in project.retape("show", "--json").stdout


def test_a_miss_is_reported_and_is_not_retried(project, node):
    node(trip)
    project.edit("agent.js", "cheapest", "fastest")
    project.edit("agent.js", "new OpenAI()", "new OpenAI({ fetch: (...a) => (console.log('sent'), fetch(...a)) })")
    [found], stderr = project.diverges()
    assert (found["code"], found["path"]) == ("event_payload_mismatch", "body.messages[0].content")
    assert "BadRequestError" in stderr
    assert project.replay(code=1).stdout == "sent\n"
    assert [found["path"] for found in project.diverges("--lenient")[0]] == ["body.messages[0].content"] * 3


def test_a_client_that_gives_up_does_so_again(project, node):
    project.write(
        "agent.js",
        """
        import OpenAI from "openai";
        const client = new OpenAI({ maxRetries: 0 });
        const ask = (content) => ({ model: "m", messages: [{ role: "user", content }], stream: true });
        for await (const chunk of await client.chat.completions.create(ask("long"))) {
          console.log(chunk.id);
          break;
        }
        await client.chat.completions.create(ask("late"), { timeout: 1000 }).catch((e) => console.log(e.message));
        """,
    )
    recorded, _ = node(
        lambda request: Reply("a b c", delay=600 * (request.messages[0].text == "late"), chunk_delay=600)
    )
    assert recorded.stdout.endswith("Request timed out.\n")
    project.same_again(recorded)

    project.edit("agent.js", "break;", "")
    [found], _ = project.diverges()
    assert "gave up on before" in found["detail"]


def test_a_timeout_that_ran_while_connecting_is_waited_for(project):
    script = """sleep $SLOW; curl -s -m $LEFT "$OPENAI_BASE_URL/responses" --json '{"model": "m"}'; echo $?"""
    with MockProvider(lambda _: Reply("late", delay=600)) as provider:
        env = provider.environ | {"SLOW": "3", "LEFT": "1"}
        recorded = project.retape("record", "--proxy", "--", "sh", "-c", script, env=env)
    assert recorded.stdout == "28\n"
    project.same_again(recorded, env={"SLOW": "0", "LEFT": "4"})


def test_calls_that_are_missing_or_used_up_fail_the_replay(project):
    record_asking(project, "one", "two")
    assert project.diverges("--", "python", "agent.py", "one")[0][0]["code"] == "event_missing"
    assert "used up" in project.diverges("--", "python", "agent.py", "one", "two", "two")[1]


def test_a_program_that_retries_for_ever_is_ended(project):
    record_asking(project, "one")
    [found], _ = project.diverges("--", "sh", "-c", "while :; do python agent.py other 2>&-; sleep 0.2; done")
    assert found["observed"] == "other"


def test_an_interrupted_recording_replays_up_to_its_end(project):
    project.write("agent.py", ASK)
    waiting = threading.Event()

    def script(request):
        if request.messages[0].text == "one":
            return Reply("first")
        waiting.set()
        return Reply("never", delay=600)

    with MockProvider(script) as provider:
        command = ("retape", "record", "--proxy", "--", "python", "-u", "agent.py", "one", "two")
        with project.start(*command, env=provider.environ) as process:
            assert waiting.wait(120)
            process.terminate()
            assert "interrupted" in process.communicate(timeout=120)[1]
    replayed = project.replay()
    assert replayed.stdout == "first\n"
    assert "has reached its end" in replayed.stderr


def test_only_the_keys_that_were_set_get_placeholders(project):
    project.write("agent.py", "import os; print([name for name in sorted(os.environ) if name.endswith('_KEY')])")
    recorded = project.record("--proxy", env={"ANTHROPIC_API_KEY": "fake-key-0001"})
    assert recorded.stdout == "['ANTHROPIC_API_KEY']\n"
    assert "no call came through the proxy" in recorded.stderr
    project.same_again(recorded)


def test_a_placeholder_is_of_the_keys_kind_and_is_redacted_as_the_key_was(project):
    project.write("agent.py", ASK + "    print(os.environ['OPENAI_API_KEY'].startswith('sk-ant-oat'))")
    with MockProvider([Reply("answer")]) as provider:
        env = provider.environ | {"OPENAI_API_KEY": "sk-ant-oat01-made-up-4711"}
        recorded = project.record("--proxy", args=["question"], env=env)
    assert recorded.stdout.endswith("True\n") and "made-up-4711" not in str(project.events())
    project.same_again(recorded, "--exact")


def test_a_programs_own_ids_give_a_notice(project):
    script = """
        id=$(python -c 'import uuid; print(uuid.uuid4())')
        curl -sS "$OPENAI_BASE_URL/responses" --json '{"model": "m", "input": "Hi", "prompt_cache_key": "'$id'"}'
    """
    with MockProvider([Reply("answer")]) as provider:
        recorded = project.retape("record", "--proxy", "--", "sh", "-c", script, env=provider.environ)
    assert "cannot replay, at body.prompt_cache_key." in project.same_again(recorded).stderr
    project.replay("--exact", code=1)
    project.replay("--exact", "--ignore", "body.prompt_cache_key")


@pytest.mark.parametrize(
    ("old", "new", "same"),
    [
        ({"metadata": {"user_id": f"session_{ONE}"}}, {"metadata": {"user_id": f"session_{OTHER}"}}, True),
        ({"metadata": {"plan": "free"}}, {"metadata": {"plan": "paid"}}, False),
        ({"input": [{"id": f"msg_{ONE}"}]}, {"input": [{"id": f"msg_{OTHER}"}]}, True),
        ({"input": f"Cancel order {ONE}"}, {"input": f"Cancel order {OTHER}"}, False),
        ({"client_metadata": {"turn": 1}}, {}, True),
        ({"input": "Wall time: 0.1 seconds\nOutput: 4"}, {"input": "Wall time: 2.5 seconds\nOutput: 4"}, True),
        ({"input": "Wall time: 0.1 seconds\nOutput: 4"}, {"input": "Wall time: 2.5 seconds\nOutput: 5"}, False),
        ({"input": "<current_date>2026-01-02"}, {"input": "<current_date>2026-01-03"}, True),
        ({"input": "Book it for 2026-01-02"}, {"input": "Book it for 2026-01-03"}, False),
    ],
)
def test_only_labels_and_an_agents_notes_on_its_run_may_differ(old, new, same):
    calls = ({"method": "POST", "url": "https://api.openai.com/v1/responses", "body": body} for body in (old, new))
    assert ProxiedComparer().same(*calls) is same


def test_labels_count_in_a_call_that_is_not_to_a_model():
    calls = ({"method": "POST", "url": "https://example.test/refund", "body": {"user": user}} for user in (ONE, OTHER))
    assert not ProxiedComparer().same(*calls)


def test_a_command_that_cannot_start_leaves_no_session(project):
    assert "cannot run" in project.retape("record", "--proxy", "--", "./absent", code=2).stderr
    assert project.sessions() == []


def test_a_host_that_is_passed_through_stays_live(project):
    project.write("agent.py", ASK)
    with MockProvider([Reply("first"), Reply("second")]) as provider:
        project.record("--proxy", "--pass-through", "127.0.0.1", args=["one"], env=provider.environ)
        assert project.replay(env=provider.environ).stdout == "second\n"


def test_a_named_upstream_streams_compresses_redirects_and_fails_as_it_did(project):
    confirmed = asyncio.Event()

    async def pieces(cut):
        yield b"one\n"
        await confirmed.wait()
        if cut:
            raise RuntimeError("the server cuts the stream")
        yield b"two\n"

    async def confirm(request):
        confirmed.set()
        return Response(status_code=204)

    routes = [
        Route("/api/stream", lambda request: StreamingResponse(pieces("cut" in request.query_params))),
        Route("/api/confirm", confirm),
        Route("/api/zipped", lambda _: Response(gzip.compress(b"plain"), headers={"content-encoding": "gzip"})),
        Route("/api/moved", lambda request: RedirectResponse(request.url.replace(path="/api/zipped"))),
    ]
    project.write(
        "agent.py",
        """
        import http.client, os, urllib.error, urllib.request
        get = lambda path: urllib.request.urlopen(os.environ["SEARCH_URL"] + path)
        stream = get("/stream")
        print(stream.readline(), get("/confirm").status, stream.read(), get("/moved").read())
        try:
            get("/stream?cut=1").read()
        except http.client.IncompleteRead as error:
            print("cut after", error.partial)
        try:
            urllib.request.urlopen(os.environ["DOWN_URL"])
        except urllib.error.HTTPError as error:
            print(error.code)
        """,
    )
    with LoopbackServer(Starlette(routes=routes)) as server, socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        flags = ("--upstream", "SEARCH_URL", "--upstream", f"DOWN_URL=http://127.0.0.1:{deaf.getsockname()[1]}")
        recorded = project.record("--proxy", *flags, env={"SEARCH_URL": f"{server.url}/api"})
    assert recorded.stdout == "b'one\\n' 204 b'two\\n' b'plain'\ncut after b'one\\n'\n502\n"
    assert "Traceback" not in recorded.stderr + project.same_again(recorded).stderr


def test_the_other_providers_sdks_go_through_it(project):
    project.write(
        "agent.py",
        """
        import anthropic
        from google import genai
        messages = [{"role": "user", "content": "Hello"}]
        with anthropic.Anthropic().messages.stream(model="m", max_tokens=9, messages=messages) as stream:
            print(stream.get_final_text())
        with genai.Client() as client:
            print(client.models.generate_content(model="m", contents="Hello").text)
        """,
    )
    with MockProvider([Reply("from one"), Reply("from another")]) as provider:
        gemini = {"GOOGLE_GEMINI_BASE_URL": provider.url, "GEMINI_API_KEY": "fake-key-0001"}
        recorded = project.record("--proxy", env=provider.environ | gemini)
    assert recorded.stdout == "from one\nfrom another\n"
    project.same_again(recorded)


def test_serve_records_and_each_client_has_its_own_cursor(project):
    with (
        MockProvider([Reply("first"), Reply("second")]) as provider,
        serve(project, "--record", "--name", "twice", env=provider.environ) as served,
    ):
        client = openai.OpenAI(base_url=served.env["OPENAI_BASE_URL"], api_key="fake-key-0001")
        assert [ask(client), ask(client)] == ["first", "second"]
        assert "(twice)" in served.stop()

    with serve(project, "twice") as served:
        by_key = [openai.OpenAI(base_url=served.env["OPENAI_BASE_URL"], api_key=key) for key in "ab"]
        by_name = [openai.OpenAI(base_url=f"{served.url}/@{name}/openai/v1", api_key="a") for name in "ab"]
        assert [ask(client) for client in [*by_key, *by_name] * 2] == ["first"] * 4 + ["second"] * 4
        assert served.stop().count("all 2 calls matched") == 4


def test_serve_tells_processes_apart_and_replays_an_in_process_recording(project):
    project.write("agent.py", ASK + "        input()\n")
    with MockProvider([Reply("first"), Reply("second")]) as provider:
        project.record(args=["same", "same"], env=provider.environ, input="\n\n")

    with serve(project, "--report", "report.json") as served:
        # Elsewhere, the system does not say which process is calling.
        envs = [served.env | ({} if sys.platform == "linux" else {"OPENAI_API_KEY": key}) for key in "abc"]
        start = ("python", "-u", "agent.py", "same", "same")
        with project.start(*start, env=envs[0]) as one, project.start(*start, env=envs[1]) as other:
            assert [client.stdout.readline() for client in (one, other)] == ["first\n"] * 2
            assert [client.communicate("\n\n")[0] for client in (one, other)] == ["second\n"] * 2
        project.run("python", "agent.py", "changed", env=envs[2], code=1)
        assert served.stop(code=1).count("all 2 calls matched") == 2
    [found] = json.loads((project.folder / "report.json").read_text())["divergences"]
    assert (found["expected"], found["observed"]) == ("same", "changed")


def test_serve_replays_streams_that_an_sdk_recorded_in_process(project):
    for name in ("openai_agent.py", "hotels.py"):
        project.copy(f"examples/{name}", name)
    with MockProvider([Reply("No rooms needed.")]) as provider:
        recorded = project.record(script="openai_agent.py", env=provider.environ)
    project.retape("export", "-o", "run.jsonl")
    with serve(project, "run.jsonl") as served:
        assert project.run("python", "openai_agent.py", env=served.env).stdout == recorded.stdout
        served.stop()


def test_serve_replays_an_imported_cassette_at_its_own_base_url(project):
    request = {"method": "POST", "uri": "https://gateway.test/ai/v1/chat/completions", "headers": {}}
    body = json.dumps({"choices": [{"message": {"role": "assistant", "content": "Kept"}}]})
    response = {"status": {"code": 200, "message": "OK"}, "headers": {"content-type": ["application/json"]}}
    exchange = {
        "request": request | {"body": json.dumps({"model": "m", "messages": HELLO})},
        "response": response | {"body": {"string": body}},
    }
    project.write("cassette.yaml", yaml.safe_dump({"interactions": [exchange], "version": 1}))
    project.retape("import", "cassette.yaml")
    with serve(project) as served:
        client = openai.OpenAI(base_url=served.env["OPENAI_BASE_URL"], api_key=served.env["OPENAI_API_KEY"])
        assert ask(client) == "Kept"
        with pytest.raises(openai.BadRequestError, match="used up"):
            ask(client)
        served.stop(code=1)


def test_it_forwards_only_to_its_upstreams_and_answers_no_web_page(project):
    seen = []

    def anything(request):
        seen.append(request.url.path)
        return PlainTextResponse("reached")

    with LoopbackServer(Starlette(routes=[Route("/{path:path}", anything, methods=["GET", "POST"])])) as server:
        upstreams = dict.fromkeys(
            ("OPENAI_BASE_URL", "ANTHROPIC_BASE_URL", "GOOGLE_GEMINI_BASE_URL"), f"{server.url}/v1"
        )
        with serve(project, "--record", env=upstreams) as served:

            def status(path, headers=None, body=None):
                with closing(http.client.HTTPConnection(served.url.removeprefix("http://"))) as connection:
                    connection.request("POST", path, body, headers or {})
                    return connection.getresponse().status

            outside = ("/other", "/openai/admin", "/openai/v1x", "/openai/v1/../a", "/openai/v1/%2e%2e/a", server.url)
            assert {status(path) for path in outside} == {404}
            pages = ({"host": "example.test"}, {"origin": "null"}, {"sec-fetch-site": "cross-site"})
            assert {status("/openai/v1/models", headers) for headers in pages} == {403}
            assert status("/openai/v1/files", {"content-length": str(2**30)}, b"x") == 413
            assert seen == []
            assert httpx2.get(f"{served.url}/openai/v1/models").text == "reached"
            port = served.url.rpartition(":")[2]
            assert "is in use" in project.retape("serve", "--record", "--port", port, code=2).stderr
            served.stop()
    assert seen == ["/v1/models"]


@pytest.mark.parametrize(
    "spec", ["UNSET", "https://example.test", "A=ftp://x", "A=http://x?k=1", "A=http://x:y", "OPENAI=http://x"]
)
def test_a_bad_upstream_is_refused(spec):
    with pytest.raises(InvalidInput):
        proxy_routes.configured({}, [spec])
