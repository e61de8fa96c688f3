"""The pytest plugin, in a user's project. The provider runs only for the runs that record."""

import os
import shutil

import pytest
from support.plugin import APP, provider, run
from support.project import Project

from retape.seams.readings.environment import watching
from retape.store.bundle import read_bundle

TESTS = """
    import pytest, retape
    from app import Client, send

    pytestmark = pytest.mark.retape

    @pytest.fixture
    def client():
        client = Client()
        client.ask("open")
        yield client
        client.ask("close")

    def test_trip(client, retape_session, capsys):
        assert client.ask("the cheapest flight").startswith("re: the")
        send("ada")
        assert capsys.readouterr().out == "sending\\n"
        retape.assert_trajectory(retape_session, [("send", {"to": "ada"})])

    class TestCities:
        @pytest.mark.parametrize("city", ["a/b", "a:b", "Rome", "rome", "x" * 300])
        def test_one(self, city):
            assert Client().ask(city) == "re: " + city
"""
TRIP = "recordings/test_agent/test_trip.jsonl"


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("recorded") / "project")
    project.write("app.py", APP)
    project.write("test_agent.py", TESTS)
    with provider() as live:
        run(project, "--retape=record", env=live.environ, summary="6 passed")
    return project


@pytest.fixture
def recorded(original, project):
    """The recorded project in another folder, with no keys and no provider."""
    shutil.copytree(original.folder, project.folder, dirs_exist_ok=True, ignore=shutil.ignore_patterns("__pycache__"))
    return project


def test_bundles_replay_elsewhere_with_no_keys_and_no_side_effects(recorded):
    assert "orphan" not in run(recorded, summary="6 passed")
    assert (recorded.folder / "sent.log").read_text() == "ada\n"
    assert len({path.name.lower() for path in recorded.folder.glob("recordings/test_agent/*")}) == 6
    assert "sk-mock" not in (recorded.folder / TRIP).read_text()
    assert not recorded.store.parent.exists()


def test_workers_under_xdist_record_bundles_that_replay_without_it(recorded):
    shutil.rmtree(recorded.folder / "recordings")
    with provider() as live:
        run(recorded, "--retape=record", "-n2", env=live.environ, plugins=["xdist.plugin"], summary="6 passed")
        assert len(live.requests) == 8
    run(recorded, summary="6 passed")


def test_a_missing_bundle_fails_and_new_records_only_that(recorded):
    (recorded.folder / TRIP).unlink()
    with provider() as live:
        output = run(recorded, env=live.environ, summary="1 failed, 5 passed")
        assert "pytest --retape=record test_agent.py::test_trip" in output
        assert live.requests == []
        run(recorded, "--retape=new", env=live.environ, summary="6 passed")
        assert [seen.request.messages[0].text for seen in live.requests] == ["open", "the cheapest flight", "close"]
    assert read_bundle(recorded.folder / TRIP).manifest.state == "complete"


def test_a_divergence_is_one_failure_with_the_report_and_can_be_accepted(recorded):
    recorded.edit("test_agent.py", "cheapest", "fastest")
    output = run(recorded, summary="1 failed, 5 passed")
    for words in ("body.messages[0].content", "recorded  the cheapest flight", "test_agent.py:15", "--retape=accept"):
        assert words in output
    run(recorded, "--retape=accept", summary="6 passed")
    assert read_bundle(recorded.folder / TRIP).manifest.edited
    run(recorded, "-k", "trip", summary="1 passed, 5 deselected")


@pytest.mark.parametrize(
    ("old", "new", "summary", "words"),
    [
        ('"open"', '"begin"', "1 failed, 5 passed", "event_payload_mismatch"),
        ('"close"', '"end"', "6 passed, 1 error", "event_payload_mismatch"),
        ('    send("ada")', "    return", "1 failed, 5 passed", "event_missing"),
        ('    send("ada")', '    try: send("bob")\n    except BaseException: return', "1 failed, 5 passed", "bob"),
        ('    send("ada")', "    assert 1 == 2", "1 failed, 5 passed", "assert 1 == 2"),
    ],
    ids=["in setup", "in teardown", "a call left out", "swallowed", "its own failure"],
)
def test_wherever_a_test_parts_from_its_bundle(recorded, old, new, summary, words):
    recorded.edit("test_agent.py", old, new)
    assert words in run(recorded, summary=summary)


@pytest.mark.parametrize(
    ("old", "new", "mode", "summary"),
    [
        ('send("ada")', "assert False", "record", "1 failed"),
        ('send("ada")', "pytest.skip()", "record", "1 skipped"),
        ('client.ask("close")', "1 / 0", "record", "1 passed, 1 error"),
        ('"ada"', '"bob"', "off", "1 passed"),
    ],
)
def test_a_run_that_fails_or_is_live_keeps_the_good_bundle(recorded, old, new, mode, summary):
    before = (recorded.folder / TRIP).read_bytes()
    recorded.edit("test_agent.py", old, new)
    with provider() as live:
        run(recorded, f"--retape={mode}", "test_agent.py::test_trip", env=live.environ, summary=summary)
        assert live.requests
    assert (recorded.folder / TRIP).read_bytes() == before


def test_a_full_run_lists_the_bundles_of_deleted_tests_under_xdist_too(recorded):
    shutil.copytree(recorded.folder / "recordings/test_agent", recorded.folder / "recordings/test_gone")
    recorded.write("recordings/data/rows.jsonl", "{}")
    recorded.edit("test_agent.py", "def test_trip", "def trip")
    for output in (
        run(recorded, summary="5 passed"),
        run(recorded, "-n2", plugins=["xdist.plugin"], summary="5 passed"),
    ):
        listed = [line for line in output.splitlines() if line.startswith("recordings/")]
        assert [line for line in listed if "test_gone" not in line] == [TRIP]
        assert len(listed) == 7
    assert "recordings/" not in run(recorded, "test_agent.py::TestCities", summary="5 passed")
    recorded.edit("test_agent.py", "import pytest,", "import nothing,")
    assert "recordings/test_agent" not in run(recorded, summary="1 error")


def test_a_damaged_bundle_or_a_bad_marker_fails_with_the_cause(recorded):
    recorded.edit(TRIP, "cheapest", "dearest")
    recorded.edit("test_agent.py", "class TestCities", "@pytest.mark.retape(ignored=[])\nclass TestCities")
    output = run(recorded, summary="6 failed")
    assert "has been altered" in output
    assert "takes only the keywords ignore" in output


def test_clients_made_at_import_or_in_wide_fixtures_and_servers_in_fixtures(project):
    project.write("app.py", APP)
    project.write(
        "test_import.py",
        """
        import os, pytest, app
        client, everything = app.Client(), dict(os.environ)

        @pytest.mark.retape(ignore=["body.messages[0].content"])
        def test_it():
            assert client.ask(str(id(client))).startswith("re: ")
        """,
    )
    project.write(
        "test_wide.py",
        """
        import http.server, threading, urllib.request
        import pytest, app
        pytestmark = pytest.mark.retape

        @pytest.fixture(scope="module")
        def client():
            return app.Client()

        @pytest.fixture
        def url():
            with http.server.ThreadingHTTPServer(("127.0.0.1", 0), http.server.SimpleHTTPRequestHandler) as server:
                threading.Thread(target=server.serve_forever).start()
                yield f"http://127.0.0.1:{server.server_port}/app.py"
                server.shutdown()

        def test_first(client, url):
            assert client.ask("1") == "re: 1"
            assert b"class Client" in urllib.request.urlopen(url).read()

        def test_second(client):
            assert client.ask("2") == "re: 2"
        """,
    )
    with provider() as live:
        run(project, "--retape=record", env=live.environ | {"UNREAD_URL": "x"}, summary="3 passed")
    bundle = (project.folder / "recordings/test_import/test_it.jsonl").read_text()
    assert ("OPENAI_BASE_URL" in bundle, "UNREAD_URL" in bundle) == (True, False)
    run(project, summary="3 passed")
    run(project, "test_wide.py::test_second", summary="1 passed")


ASYNC = """
    import asyncio, unittest, uuid
    import openai, pytest, pytest_asyncio
    pytestmark = pytest.mark.retape

    async def ask(client, text):
        await asyncio.sleep(0.01)
        text = f"{text} {uuid.uuid4()}"
        reply = await client.chat.completions.create(model="m", messages=[{"role": "user", "content": text}])
        assert reply.choices[0].message.content == "re: " + text

    async def opened():
        async with openai.AsyncOpenAI() as client:
            await ask(client, "open")
            yield client
            await ask(client, "close")

    client = pytest_asyncio.fixture(opened, name="client")

    @pytest.mark.asyncio
    async def test_asyncio(client):
        await asyncio.gather(ask(client, "one"), ask(client, "two"))

    @pytest.mark.asyncio(loop_scope="module")
    @pytest.mark.parametrize("text", ["one", "two"])
    async def test_shared_loop(text):
        async with openai.AsyncOpenAI() as client:
            await asyncio.gather(ask(client, text), ask(client, "other"))

    @pytest.fixture(scope="module")
    def anyio_backend():
        return "asyncio"

    @pytest.fixture(scope="module")
    async def wide(anyio_backend):
        async with openai.AsyncOpenAI() as client:
            yield client

    @pytest.fixture
    async def greeted(wide):
        await ask(wide, "hello")

    @pytest.mark.anyio
    @pytest.mark.parametrize("text", ["one", "two"])
    async def test_anyio(wide, greeted, text):
        await asyncio.gather(ask(wide, text), ask(wide, "other"))

    class TestCase(unittest.IsolatedAsyncioTestCase):
        async def test_unittest(self):
            async with openai.AsyncOpenAI() as client:
                await ask(client, "one")
"""


def test_async_tests_with_the_real_sdk_beside_other_plugins(project):
    plugins = ["pytest_asyncio.plugin", "anyio.pytest_plugin", "pytest_recording.plugin"]
    project.write("test_async.py", ASYNC)
    with provider() as live:
        run(project, "--retape=record", env=live.environ, plugins=plugins, summary="6 passed")
    run(project, plugins=plugins, summary="6 passed")
    project.edit("test_async.py", 'text = f"{text} ', "text = f\"{text.replace('one', 'uno')} ")
    assert run(project, plugins=plugins, summary="4 failed, 2 passed").count("\nReplay diverged at event") == 4


def test_the_installed_plugin_loads_and_patches_nothing_for_unmarked_tests(project):
    project.write(
        "test_plain.py",
        """
        import os, sys, time

        def test_plain(pytestconfig):
            assert pytestconfig.getoption("retape") == "replay"
            assert type(time.sleep) is type(os.urandom) is type(len)
            light = ("retape.pytest_plugin", "retape.version", "retape.base.system")
            loaded = [name for name in sys.modules if name.startswith("retape.") and not name.startswith(light)]
            assert loaded == ["retape.base"]
        """,
    )
    project.run("pytest", "--strict-markers")


def test_a_subprocess_in_a_wide_fixture_gives_no_variable_a_name_in_bytes():
    with watching(names := set()):
        os.get_exec_path(os.environ)
    assert names == {"PATH"}
