"""Keeping a suite up to date: forks, grouped causes, reviews in git, and cassettes that become bundles."""

import json
import shutil

import pytest
from support.plugin import APP, provider, run
from support.project import Project

from retape.store.bundle import read_bundle

TESTS = """
    import pytest, retape
    from app import Client, send

    @pytest.fixture
    def client():
        client = Client()
        yield client
        client.ask("close")

    @pytest.mark.parametrize("city", ["rome", "oslo", "porto"])
    def test_trip(client, city):
        client.ask("hello")
        client.ask(f"the cheapest flight to {city}")

    def test_mail(client, retape_session):
        send("ada")
        send("bob")
        assert len(retape.tool_calls(retape_session)) == 2
"""
CONFTEST = """
    def pytest_collection_modifyitems(items):
        for item in items:
            item.add_marker("retape")
"""


def bundles(project):
    return {path.stem: path.read_bytes() for path in project.folder.glob("recordings/*/*")}


def asked(live):
    return [seen.request.messages[-1].text for seen in live.requests]


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("suite") / "project")
    for name, text in {"app.py": APP, "test_agent.py": TESTS, "conftest.py": CONFTEST}.items():
        project.write(name, text)
    with provider() as live:
        assert "4 bundles written" in run(project, "--retape=fork", env=live.environ, summary="4 passed")
    project.run("git", "init", "-q")
    project.run("git", "add", "recordings")
    project.run("git", "-c", "user.name=a", "-c", "user.email=a@example.com", "commit", "-qm", "a")
    return project


@pytest.fixture
def suite(original, project):
    shutil.copytree(original.folder, project.folder, dirs_exist_ok=True, ignore=shutil.ignore_patterns("__pycache__"))
    return project


def test_one_edit_is_one_cause_is_mended_by_a_fork_and_is_reviewed_as_a_conversation(suite):
    before = bundles(suite)
    suite.edit("test_agent.py", "cheapest", "fastest")
    output = run(suite, "-n2", plugins=["xdist.plugin"], summary="3 failed, 1 passed")
    ending = output.partition("retape: 3 tests diverged, from 1 cause")[2]
    assert "3 tests: test_agent.py::test_trip[oslo], " in ending
    assert (ending.count("the fastest flight"), "FAILED" in ending, "orphan" in output) == (1, False, False)

    with provider() as live:
        assert "3 bundles written" in run(suite, "--retape=fork", env=live.environ, summary="4 passed")
        assert asked(live)[:2] == ["the fastest flight to rome", "close"]
        assert len(live.requests) == 6
    assert bundles(suite)["test_mail"] == before["test_mail"]
    run(suite, summary="4 passed")

    suite.write("rows.jsonl", "{}")
    shown = suite.retape("diff", "--git", code=1).stdout
    suite.write(".gitattributes", "**/recordings/**/*.jsonl diff=retape\n")
    driven = suite.run("git", "-c", "diff.retape.textconv=retape diff --textconv", "diff", "--", "*rome*").stdout
    changed = [
        "-user      the cheapest flight to rome",
        "-assistant re: the cheapest flight to rome",
        "+user      the fastest flight to rome",
        "+assistant re: the fastest flight to rome",
    ]
    assert [line for line in driven.splitlines()[4:] if line[0] in "+-"] == changed
    assert "\n".join(changed) in shown
    assert [line for line in shown.splitlines() if line[:1].isalpha()] == [
        f"recordings/test_agent/test_trip[{city}].jsonl: changed" for city in ("oslo", "porto", "rome")
    ]


def test_a_fork_drops_the_calls_that_a_test_no_longer_makes_and_runs_no_tool_twice(suite):
    suite.edit("test_agent.py", '    send("bob")\n', "")
    suite.edit("test_agent.py", "== 2", "== 1")
    with provider() as live:
        run(suite, "--retape=fork", "-k", "mail", env=live.environ, summary="1 passed, 3 deselected")
    run(suite, summary="4 passed")
    suite.edit("test_agent.py", 'client.ask("close")', "")
    assert "4 bundles written" in run(suite, "--retape=fork", summary="4 passed")
    run(suite, summary="4 passed")
    assert (suite.folder / "sent.log").read_text() == "ada\nbob\n"


def test_accept_is_not_advised_for_a_renamed_tool_and_its_old_name_is(suite):
    suite.edit("app.py", "def send(", "def mail(")
    suite.edit("test_agent.py", "Client, send", "Client, mail as send")
    for mode in ("replay", "accept"):
        output = run(suite, f"--retape={mode}", summary="1 failed, 3 passed")
        assert ("--retape=accept" in output, '@retape.tool(name="send")' in output) == (False, True)
    suite.edit("app.py", "@retape.tool", '@retape.tool(name="send")')
    run(suite, summary="4 passed")


def test_each_kind_of_change_in_git_has_its_status(suite):
    assert "0 bundles changed" in suite.retape("diff", "--git").stderr
    assert "no revision" in suite.retape("diff", "--git", "nothing", code=2).stderr
    with provider() as live:
        run(suite, "--retape=record", env=live.environ, summary="4 passed")
    folder = suite.folder / "recordings/test_agent"
    (folder / "test_mail.jsonl").rename(folder / "new é.jsonl")
    suite.edit("recordings/test_agent/test_trip[oslo].jsonl", "cheapest", "dearest")
    found = json.loads(suite.retape("diff", "--git", "HEAD", "--json", code=2).stdout)["bundles"]
    assert [row["status"] for row in found] == ["added", "deleted", "unreadable", "same", "same"]
    assert '+call      send(to="ada")' in found[0]["lines"]
    assert "dearest" in suite.retape("diff", "--textconv", found[2]["path"]).stdout


VCR_TESTS = """
    import asyncio, http.client, json, os, urllib.parse, uuid
    import httpx, pytest, requests, retape
    from app import Client

    pytestmark = pytest.mark.vcr
    URL = os.environ["OPENAI_BASE_URL"] + "/chat/completions"

    @pytest.fixture(scope="module")
    def vcr_config():
        return {"filter_headers": ["authorization"], "filter_query_parameters": ["stamp"], "drop_unused_requests": True}

    def body(text, **more):
        return {"model": "m", "messages": [{"role": "user", "content": text}], **more}

    def test_stale():
        assert [Client().ask(text) for text in ("hello", "be brief")] == ["re: hello", "re: be" " brief"]

    def test_filtered():
        assert "re: a" in requests.post(URL, params={"stamp": uuid.uuid4().hex}, json=body("a")).text

    def test_parallel_streams():
        async def ask(text):
            async with httpx.AsyncClient() as client:
                assert text in (await client.post(URL, json=body(text, stream=True))).text
        async def both():
            await asyncio.gather(ask("alpha"), ask("beta"))
        asyncio.run(both())

    def test_raw():
        url = urllib.parse.urlsplit(URL)
        connection = http.client.HTTPConnection(url.netloc)
        connection.request("POST", url.path, json.dumps(body("raw")), {"content-type": "application/json"})
        assert b"re: raw" in connection.getresponse().read()

    def test_missing():
        Client().ask("once")

    def test_in_a_tool():
        retape.tool(lambda: Client().ask("inside"), name="ask")()
"""


def test_cassettes_become_bundles_with_no_live_call(project):
    project.write("app.py", APP)
    project.write("test_old.py", VCR_TESTS)
    with provider() as live:
        options = {"env": live.environ, "plugins": ["pytest_recording.plugin"]}
        run(project, "--record-mode=once", summary="6 passed", **options)
        cassettes = {path: path.read_bytes() for path in project.folder.glob("cassettes/*/*")}
        made = len(live.requests)
        project.edit("test_old.py", "be brief", "be short")
        project.edit("test_old.py", 'Client().ask("once")', 'Client().ask("once"), Client().ask("twice")')
        output = run(project, "--retape=migrate", "--record-mode=rewrite", summary="2 failed, 4 passed", **options)
        assert "test_stale.jsonl: marked as edited, since its cassette is stale at body.messages[0].content\n" in output
        assert "the cassette has no answer for llm:request" in output
        assert "no cassette can answer in a tool" in output
        assert {path: path.read_bytes() for path in project.folder.glob("cassettes/*/*")} == cassettes
        edited = {path.stem: read_bundle(path).manifest.edited for path in project.folder.glob("recordings/*/*")}
        assert edited == {"test_stale": True, "test_filtered": False, "test_parallel_streams": False, "test_raw": False}

        shutil.rmtree(project.folder / "cassettes")
        output = run(project, "-Werror::retape.RetapeWarning", summary="2 failed, 4 passed", **options)
        assert "orphan" not in output
        project.edit("test_old.py", "mark.vcr", "mark.retape")
        project.edit("test_old.py", "be short", "be quick")
        assert "be quick" in run(project, env=live.environ, summary="3 failed, 3 passed")
        assert len(live.requests) == made
